//! A follower that its leader does not serve calls elections. They open with a pre-vote, which takes an unserved majority.
//!
//! A leader fails a follower in one of two ways. It can be stuck, so that nothing of the follower's gets done. Or it can be
//! late again and again, while the other voters would be quick.

use std::sync::Arc;
use std::time::Duration;

use zabra_host::entropy::random;
use zabra_host::time::{Instant, sleep_until};

use crate::election::loyalty::{self, Loyalty};
use crate::election::succession;
use crate::health::backlog::TICK;
use crate::health::disk::DiskWatch;
use crate::health::read_barrier::ReadBarrier;
use crate::raft::node::RaftNode;
use crate::transport::peers::Peers;
use crate::{ProposalQueue, Role};

/// An idle member has its leader confirm it at least this often.
const RENEWAL_ALLOWANCE: Duration = Duration::from_millis(600);

/// The answers of a leader are late beyond this rate, once [`Config::promptness`](crate::Config::promptness) is used up.
const PROMPT_BYTES_PER_SECOND: u32 = 64 << 10;

/// A write may wait for so many syncs: one that is under way and its own, with one to spare.
const SYNCS_PER_WRITE: u32 = 3;

/// A leader is too slow once its answers have been late for so many times its promptness, with no longer break than this.
const TOLERATED_SPELL: u32 = 14;
const END_OF_SPELL: Duration = Duration::from_secs(3);

/// A time of late answers.
#[derive(Clone, Copy, Debug, Default)]
struct Spell(Option<(Instant, Instant)>);

impl Spell {
    /// Says how long it has lasted, from its first late answer to its last.
    fn observe(&mut self, is_late: bool, now: Instant) -> Duration {
        self.0.take_if(|(_, last)| now - *last > END_OF_SPELL);
        if is_late {
            self.0.get_or_insert((now, now)).1 = now;
        }
        self.0.map_or(Duration::ZERO, |(first, last)| last - first)
    }
}

/// What a follower judges its leader by.
pub(crate) struct Discontent {
    pub(crate) node: Arc<RaftNode>,
    pub(crate) peers: Arc<Peers>,
    pub(crate) barrier: Arc<ReadBarrier>,
    pub(crate) proposals: Arc<ProposalQueue>,
    pub(crate) disk: Arc<DiskWatch>,
    pub(crate) loyalty: Arc<Loyalty>,
}

impl Discontent {
    pub(crate) async fn run(self) {
        let Self { node, disk, loyalty, .. } = &self;
        let mut term = 0;
        let mut committed = None;
        let mut excused_until = Instant::now();
        let mut spell = Spell::default();
        loop {
            // Members that were let down at the same moment must not all stand at the same moment.
            let due = Instant::now() + TICK / 2 + TICK / 100 * (random() % 100) as u32;
            sleep_until(due).await;
            let view = node.view();
            let is_new_term = std::mem::replace(&mut term, view.term) != view.term;
            // Neither a pause of this member nor its own slowness is the leader's fault.
            let was_paused = due.elapsed() > TICK;
            let due_applied = std::mem::replace(&mut committed, node.log.committed());
            let is_behind = due_applied.is_some_and(|id| id.index >= node.applied_end());
            let is_at_fault = was_paused || is_behind || disk.is_slow();
            if is_new_term || is_at_fault || view.role != Role::Follower || view.leader.is_none() {
                excused_until = Instant::now();
                spell = Spell::default();
            }
            let is_stuck = self.is_leader_stuck(excused_until);
            let late_bytes = self.late_bytes();
            // A new leader must be known to do better at every moment at which this one is late.
            if let Some(bytes) = late_bytes
                && !succession::is_known_to_be_quick(node, &self.peers, bytes).await
            {
                spell = Spell::default();
            }
            let is_slow = spell.observe(late_bytes.is_some(), Instant::now())
                > TOLERATED_SPELL * node.config.promptness();
            let is_unserved = is_stuck || is_slow;
            if !loyalty.set_unserved(is_unserved) && is_unserved {
                let how = if is_stuck { "does not serve" } else { "is too slow for" };
                tracing::warn!("the leader {how} this member, which will help to elect another");
            }
            if is_unserved {
                loyalty::end_lease(node).await;
                node.stand_for_election().await;
            }
        }
    }

    /// Whether it has for too long applied none of this member's writes, or not confirmed this member.
    fn is_leader_stuck(&self, excused_until: Instant) -> bool {
        let unapplied = self.proposals.unapplied();
        let contact = self.barrier.contact();
        let last_renewal = contact.confirmed_at.unwrap_or(self.node.started_at);
        let waiting_since = unapplied.stalled_since.map_or(last_renewal, |since| since.min(last_renewal));
        let patience = self.node.config.patience_for(unapplied.bytes + contact.leaders_backlog_bytes);
        waiting_since.max(excused_until).elapsed() > RENEWAL_ALLOWANCE + patience
    }

    /// If a write is overdue, or a read barrier has been since the last call, the length of all that waits.
    fn late_bytes(&self) -> Option<u64> {
        let unapplied = self.proposals.unapplied();
        let longest_write = unapplied.oldest_sealed_at.map_or(Duration::ZERO, Instant::elapsed);
        let bytes = unapplied.bytes + self.barrier.contact().leaders_backlog_bytes;
        // Under any other leader, this member's own disk would be no faster.
        let syncs = SYNCS_PER_WRITE * self.node.signals.longest_sync.read(Instant::now());
        let allowance =
            self.node.config.promptness() + syncs + Duration::from_secs(bytes) / PROMPT_BYTES_PER_SECOND;
        (longest_write.max(self.barrier.take_longest_wait()) > allowance).then_some(bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spell_lasts_from_one_late_answer_to_another_unless_there_is_a_long_break() {
        // One observation a second, of which `x` is late.
        for (observations, seconds) in
            [("....", 0), ("x...", 0), ("xxxx", 3), ("x..x..x.", 6), ("xx...xx", 1), ("xx....", 0)]
        {
            let start = Instant::now();
            let mut spell = Spell::default();
            let observe = |(second, mark)| spell.observe(mark == 'x', start + Duration::from_secs(second));
            let lengths: Vec<Duration> = (0..).zip(observations.chars()).map(observe).collect();
            assert_eq!(lengths.last(), Some(&Duration::from_secs(seconds)), "{observations}");
        }
    }
}

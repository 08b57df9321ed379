//! Decides when a follower stands by its leader, and when it helps to elect another.
//!
//! Raft's own rule is that a follower which has heard from its leader lately supports no candidate. That is too loyal
//! where the leader has no quorum, or its followers cannot call it. The rule can be switched off, but then it stays off
//! for the whole term. So a follower that has switched it off keeps to the rule here, whenever it is content.

use std::sync::Arc;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::raft::TransferLeaderRequest;
use parking_lot::Mutex;
use zabra_host::entropy::random;
use zabra_host::time::{Instant, sleep_until};

use crate::election::backlog::TICK;
use crate::{Consensus, Role};

/// An idle member has its leader confirm it at least this often.
const RENEWAL_ALLOWANCE: Duration = Duration::from_millis(600);

#[derive(Default)]
pub(crate) struct Loyalty(Mutex<Standing>);

#[derive(Clone, Copy, Debug, Default)]
struct Standing {
    /// When the leader was last heard from, unless it has been seen to be gone since.
    heard_at: Option<Instant>,
    /// Whether the leader has for some time not taken this member's writes or confirmed its sessions.
    is_unserved: bool,
    /// What the leader last said that it had yet to commit. Writes of this member may be waiting behind that.
    leaders_backlog_bytes: u64,
}

impl Standing {
    fn stands_by_leader(self, lease: Duration, now: Instant) -> bool {
        !self.is_unserved && self.heard_at.is_some_and(|heard_at| now - heard_at < lease)
    }
}

impl Loyalty {
    pub(crate) fn hear_leader(&self) {
        self.0.lock().heard_at = Some(Instant::now());
    }

    pub(crate) fn note_leaders_backlog(&self, bytes: u64) {
        self.0.lock().leaders_backlog_bytes = bytes;
    }

    /// The leader is gone or leaving, unless it is heard from again.
    pub(crate) fn forget_leader(&self) {
        self.0.lock().heard_at = None;
    }

    /// Whether this member refuses pre-votes.
    pub(crate) fn stands_by_leader(&self, lease: Duration) -> bool {
        self.0.lock().stands_by_leader(lease, Instant::now())
    }
}

/// Switches Raft's own rule off, so that this module alone decides.
pub(crate) async fn end_lease(consensus: &Consensus) {
    let metrics = consensus.raft.server_metrics().borrow_watched().clone();
    if let Some(leader) = metrics.current_leader.filter(|&leader| leader != metrics.id) {
        // A transfer from the leader to itself does nothing else on a follower.
        _ = consensus
            .raft
            .handle_transfer_leader(TransferLeaderRequest::new(metrics.vote, leader, None))
            .await;
    }
}

/// Calls elections for as long as this member is unserved. They open with a pre-vote, which takes an unserved majority.
pub(crate) async fn run(consensus: Arc<Consensus>) {
    let (mut term, mut committed, mut excused_until) = (0, None, Instant::now());
    loop {
        // Members that were let down at the same moment must not all stand at the same moment.
        let due = Instant::now() + TICK / 2 + TICK / 100 * (random() % 100) as u32;
        sleep_until(due).await;
        let view = consensus.view().borrow().clone();
        let is_new_term = std::mem::replace(&mut term, view.term) != view.term;
        // Neither a pause of this member nor its own slowness is the leader's fault.
        let was_paused = due.elapsed() > TICK;
        let due_applied = std::mem::replace(&mut committed, consensus.log.committed());
        let is_behind = due_applied.is_some_and(|id| id.index >= *consensus.signals.applied_end.borrow());
        let is_at_fault = was_paused || is_behind || consensus.disk.is_slow();
        if is_new_term || is_at_fault || view.role != Role::Follower || view.leader.is_none() {
            excused_until = Instant::now();
        }
        let (stalled_since, own_bytes) = consensus.proposals.backlog();
        let last_renewal = consensus.last_renewal.lock().unwrap_or(consensus.started_at);
        let waiting_since = stalled_since.map_or(last_renewal, |since| since.min(last_renewal));
        let leaders_bytes = consensus.loyalty.0.lock().leaders_backlog_bytes;
        let patience = RENEWAL_ALLOWANCE + consensus.config.patience_for(own_bytes + leaders_bytes);
        let is_unserved = waiting_since.max(excused_until).elapsed() > patience;
        let was_unserved = std::mem::replace(&mut consensus.loyalty.0.lock().is_unserved, is_unserved);
        if is_unserved && !was_unserved {
            tracing::warn!("the leader does not serve this member, which will help to elect another");
        }
        if is_unserved {
            end_lease(&consensus).await;
            _ = consensus.raft.trigger().elect(true).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_follower_stands_by_a_leader_that_it_hears_and_that_serves_it() {
        let (heard_at, lease) = (Instant::now(), Duration::from_millis(360));
        for (heard_at, is_unserved, after_ms, expected) in [
            (Some(heard_at), false, 359, true),
            (Some(heard_at), false, 360, false),
            (Some(heard_at), true, 0, false),
            (None, false, 0, false),
        ] {
            let now = heard_at.unwrap_or_else(Instant::now) + Duration::from_millis(after_ms);
            assert_eq!(
                Standing { heard_at, is_unserved, ..Standing::default() }.stands_by_leader(lease, now),
                expected
            );
        }
    }
}

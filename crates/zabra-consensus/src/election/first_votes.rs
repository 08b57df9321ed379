//! Keeps a member that has just started from voting as though it were sure of its log.
//!
//! Raft elects a leader that has every committed entry because each voter refuses candidates whose log is behind its
//! own. A voter that has lost entries breaks that. So until a member has caught up with a leader, it lets the other
//! voters' logs stand in for its own: it supports only candidates, itself included, that are behind none of them.
//!
//! A member that has no reason to doubt its log goes by the voters that answer, and only for a few election timeouts.
//! A member that had to drop a [doubtful](zabra_store::Notes::doubt) tail waits until it has heard from enough voters
//! to include one from every majority that it can have been part of.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::join_all;
use zabra_host::time::{Instant, sleep, timeout};
use zabra_proto::PeerInfo;
use zabra_store::Note;

use crate::Failure;
use crate::health::read_barrier::ReadBarrier;
use crate::health::rollback::RollbackCheck;
use crate::raft::convert::Convert;
use crate::raft::log_store::until_synced;
use crate::raft::node::RaftNode;
use crate::raft::types::{LogId, RaftId, current_members};
use crate::raft::vote_gate::Support;
use crate::transport::peers::Peers;

/// The pause between two rounds of asking the other members.
const ROUND_INTERVAL: Duration = Duration::from_millis(50);

/// For how many election timeouts a member without doubts is careful. Any longer, and a voter that has the best log
/// but cannot be elected would keep the others from electing anyone.
const CAREFUL_TIMEOUTS: u32 = 5;

/// `voters` is one set, or two while the voters are being changed. `heard` has the last entry of each other voter
/// that has answered.
fn support(
    own: RaftId,
    voters: &[BTreeSet<RaftId>],
    heard: &BTreeMap<RaftId, Option<LogId>>,
    is_in_doubt: bool,
) -> Support {
    // A majority made of this member and silent voters could have committed what no voter that answers has.
    let covers_every_majority = |set: &BTreeSet<RaftId>| {
        let silent = set.iter().filter(|&voter| *voter != own && !heard.contains_key(voter)).count();
        let majority = set.len() / 2 + 1;
        silent == 0 || !set.contains(&own) || 1 + silent < majority
    };
    if is_in_doubt && !voters.iter().all(covers_every_majority) {
        return Support::Nobody;
    }
    Support::From(heard.values().copied().max().flatten())
}

pub(crate) struct FirstVotes {
    pub(crate) node: Arc<RaftNode>,
    pub(crate) peers: Arc<Peers>,
    pub(crate) barrier: Arc<ReadBarrier>,
    pub(crate) rollback: Arc<RollbackCheck>,
    pub(crate) doubt: Note,
}

impl FirstVotes {
    /// Runs from the member's start until it votes as any other does.
    pub(crate) async fn run(self) {
        if let Err(failure) = self.guard_votes().await {
            self.node.signals.vote_gate.set(Support::Nobody);
            self.node.signals.alarm.raise(failure);
        }
    }

    async fn guard_votes(&self) -> Result<(), Failure> {
        let Self { node, barrier, rollback, doubt, .. } = self;
        let signals = &node.signals;
        let is_in_doubt = doubt.read()?.is_some();
        let is_unsure = is_in_doubt || rollback.is_catching_up();
        signals.is_unsure_of_log.store(is_unsure, Ordering::Relaxed);
        signals.abstains.store(rollback.must_abstain(), Ordering::Relaxed);
        if node.is_sole_voter() && !rollback.is_catching_up() {
            // If these files are from before the ensemble grew, only a claim can show it.
            sleep(node.config.claim_patience).await;
        }
        let careful_until = Instant::now() + CAREFUL_TIMEOUTS * node.config.election_timeout;
        loop {
            let support = self.ask_the_others(is_in_doubt).await?;
            let abstains = rollback.must_abstain();
            let did_abstain = signals.abstains.swap(abstains, Ordering::Relaxed);
            if signals.vote_gate.set(support) == Support::Undecided || did_abstain != abstains {
                node.raft.runtime_config().elect(!abstains);
                // A member that finds no leader need not wait to be sure.
                node.stand_for_election().await;
            }
            let is_blank = node.ensemble() == 0;
            if is_blank || barrier.is_in_touch() || (!is_unsure && Instant::now() > careful_until) {
                break;
            }
            sleep(ROUND_INTERVAL).await;
        }
        if is_in_doubt {
            // The entries that end the doubt must be on disk before the note is gone.
            until_synced(&node.log).await?;
            doubt.remove()?;
        }
        if signals.abstains.swap(false, Ordering::Relaxed) {
            node.raft.runtime_config().elect(true);
        }
        signals.is_unsure_of_log.store(false, Ordering::Relaxed);
        signals.vote_gate.set(Support::From(None));
        Ok(())
    }

    /// One round. It fails if an answer shows that this member's data is an older copy.
    async fn ask_the_others(&self, is_in_doubt: bool) -> Result<Support, Failure> {
        let Self { node, peers, rollback, .. } = self;
        let membership = node.view().membership;
        let own = node.identity.raft_id;
        let mut others = current_members(membership.membership());
        others.retain(|(raft_id, _)| *raft_id != own);
        let greet = async |record| timeout(node.config.election_timeout, peers.greet(record)).await;
        let answers = join_all(others.iter().map(|(_, record)| greet(record))).await;
        let peer_infos: Vec<PeerInfo> = answers.into_iter().flatten().flatten().collect();

        let mut heard = BTreeMap::new();
        for peer_info in peer_infos {
            let is_of_this_ensemble = peer_info.ensemble == node.ensemble();
            if is_of_this_ensemble {
                rollback.check_peer_info(&peer_info)?;
            }
            // The first release does not say how far its log reaches.
            if is_in_doubt && peer_info.supported_version == 0 {
                continue;
            }
            // A voter whose directory has been replaced counts as heard, since what it held is gone for good.
            let is_its = |voter: &RaftId| {
                membership.get_node(voter).is_some_and(|record| record.id == peer_info.member_id)
            };
            let last_log_id =
                |voter| peer_info.last_log_id.filter(|_| is_of_this_ensemble && peer_info.raft_id == voter);
            heard.extend(
                membership
                    .voter_ids()
                    .filter(is_its)
                    .map(|voter| (voter, Convert::from_proto(last_log_id(voter)))),
            );
        }
        Ok(support(own, membership.get_joint_config(), &heard, is_in_doubt))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_in_doubt_needs_to_hear_from_every_majority_that_it_was_part_of() {
        let entry = |index| Some(LogId::new_term_index(1, index));
        // The voters, those heard from, and whether that is enough. Voter n's log ends at entry n.
        for (voters, heard, is_enough) in [
            (&[&[1][..]][..], &[][..], true),
            (&[&[1, 2]], &[], false),
            (&[&[1, 2]], &[2], true),
            (&[&[1, 2, 3]], &[2], false),
            (&[&[1, 2, 3]], &[2, 3], true),
            (&[&[1, 2, 3, 4]], &[2, 4], true),
            (&[&[1, 2, 3, 4, 5]], &[2, 3], false),
            (&[&[1, 2, 3, 4, 5]], &[2, 3, 5], true),
            (&[&[1, 2, 3], &[1, 2, 4]], &[2, 3], false),
        ] {
            let sets: Vec<BTreeSet<RaftId>> =
                voters.iter().map(|set| set.iter().copied().collect()).collect();
            let logs = heard.iter().map(|&voter| (voter, entry(voter))).collect();
            let best = Support::From(heard.last().and_then(|&voter| entry(voter)));
            assert_eq!(support(1, &sets, &logs, false), best, "{voters:?}, {heard:?}");
            let expected = if is_enough { best } else { Support::Nobody };
            assert_eq!(support(1, &sets, &logs, true), expected, "{voters:?}, {heard:?}");
        }
    }
}

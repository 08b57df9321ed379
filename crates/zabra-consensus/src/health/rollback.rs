//! Notices a data directory that has been replaced by an older copy of itself.
//!
//! Such a directory is intact, so only the other members can tell. A leader remembers what each member has
//! acknowledged, and says so when it opens a stream to that member and when that member greets it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use openraft::async_runtime::WatchReceiver;
use zabra_host::time::sleep;
use zabra_proto::{ClaimRequest, LogId, PeerInfo};
use zabra_store::{Note, StoreError};

use crate::health::backlog::TICK;
use crate::health::read_barrier::ReadBarrier;
use crate::raft::convert::or_default;
use crate::raft::log_store::until_synced;
use crate::raft::node::RaftNode;
use crate::raft::types::ensemble_of;
use crate::{Failure, Role};

pub(crate) struct RollbackCheck {
    node: Arc<RaftNode>,
    older_copy: Note,
    /// Whether this member knows that it is an older copy, and has been allowed to catch up from there.
    is_catching_up: AtomicBool,
    entry_to_reach: Option<(u64, u64)>,
}

impl RollbackCheck {
    pub(crate) fn new(
        node: Arc<RaftNode>,
        older_copy: Note,
        entry_to_reach: Option<(u64, u64)>,
    ) -> Result<Self, StoreError> {
        let is_catching_up = AtomicBool::new(older_copy.read()?.is_some());
        Ok(Self { node, older_copy, is_catching_up, entry_to_reach })
    }

    pub(crate) fn is_catching_up(&self) -> bool {
        self.is_catching_up.load(Ordering::Relaxed)
    }

    /// Whether it must stand for no election: by the members that an older copy remembers, it might be a majority by itself.
    /// Once its log is as good as the others', it may be the only one that can be elected.
    pub(crate) fn must_abstain(&self) -> bool {
        let last_log = self.node.raft.data_metrics().borrow_watched().last_log;
        last_log.map(|id| (id.leader_id.term, id.index)) < self.entry_to_reach
    }

    /// Waits until an older copy has caught up, and then treats it as any other member.
    pub(crate) async fn run(self: Arc<Self>, barrier: Arc<ReadBarrier>) {
        if !self.is_catching_up() {
            return;
        }
        while !barrier.is_in_touch() {
            sleep(TICK).await;
        }
        match until_synced(&self.node.log).await.and_then(|()| self.older_copy.remove()) {
            Ok(()) => self.is_catching_up.store(false, Ordering::Relaxed),
            Err(error) => drop(self.node.signals.alarm.raise(error)),
        }
    }

    /// The index after the last entry that this member holds, in its log or in its checkpoint.
    fn end_of_data(&self) -> u64 {
        self.node.log.next_index().max(self.node.applied_end())
    }

    fn report_lack(&self, what: String) -> Result<(), Failure> {
        if self.is_catching_up() {
            return Ok(());
        }
        // What it has committed by itself since is in no other member's log, so it could never catch up.
        let has_led_alone = self.node.is_sole_voter() && self.node.view().role == Role::Leader;
        Err(if has_led_alone {
            Failure::Distrusted(format!("it is an older copy that lacks {what}, and has led by itself since"))
        } else {
            Failure::OlderCopy(what)
        })
    }

    /// Fails if this member takes itself for the only voter, and a member of its ensemble has seen a later change of members
    /// committed. No change can be committed without the only voter.
    pub(crate) fn check_claim(&self, claim: &ClaimRequest) -> Result<(), Failure> {
        let own_index = self.node.view().membership.log_id().map(|id| id.index);
        let is_of_this_ensemble = ensemble_of(&or_default(claim.membership.clone())) == self.node.ensemble();
        if is_of_this_ensemble && self.node.is_sole_voter() && claim.committed_membership_index > own_index {
            return self.report_lack(format!("a change of members that member {} knows of", claim.claimant));
        }
        Ok(())
    }

    /// Fails if this member has forgotten an entry that it acknowledged. Only a leader of a later term can have made it
    /// drop one.
    pub(crate) fn check_acknowledged(&self, acknowledged: Option<LogId>) -> Result<(), Failure> {
        let Some(LogId { term, index }) = acknowledged else { return Ok(()) };
        // The end is read before the term, so that a cut by a new leader never shows without that leader's term.
        let end = self.end_of_data();
        let own_term = self.node.log.vote().map_or(0, |vote| vote.term);
        if (own_term, end) <= (term, index) {
            return self.report_lack(format!("entry {index} of term {term}, which it had acknowledged"));
        }
        Ok(())
    }

    /// Fails if a peer info from a member of the same ensemble shows that this member has forgotten something.
    pub(crate) fn check_peer_info(&self, peer_info: &PeerInfo) -> Result<(), Failure> {
        let own = self.node.identity.raft_id;
        self.check_acknowledged(peer_info.acknowledged.get(&own).copied())?;
        // With one or two voters, nothing is committed without each of them. But one of two can change the voters by itself.
        let membership = self.node.view().membership;
        let is_in_every_quorum = match &membership.get_joint_config()[..] {
            [voters] if voters.len() == 2 => {
                voters.contains(&own) && voters.iter().eq(&peer_info.settled_voters)
            }
            _ => self.node.is_sole_voter(),
        };
        match peer_info.applied {
            Some(applied) if is_in_every_quorum && applied.index >= self.end_of_data() => self.report_lack(
                format!("entry {}, which member {} has applied", applied.index, peer_info.member_id),
            ),
            _ => Ok(()),
        }
    }
}

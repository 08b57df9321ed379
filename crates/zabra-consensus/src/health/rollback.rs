//! Notices a data directory that has been replaced by an older copy of itself.
//!
//! Such a directory is intact, so only the other members can tell. A leader remembers what each member has
//! acknowledged, and says so when it opens a stream to that member and when that member greets it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use zabra_host::time::sleep;
use zabra_proto::{LogId, PeerInfo};
use zabra_store::{Note, StoreError};

use crate::Failure;
use crate::health::backlog::TICK;
use crate::health::read_barrier::ReadBarrier;
use crate::raft::log_store::until_synced;
use crate::raft::node::RaftNode;

pub(crate) struct RollbackCheck {
    node: Arc<RaftNode>,
    older_copy: Note,
    /// Whether this member knows that it is an older copy, and has been allowed to catch up from there.
    is_catching_up: AtomicBool,
}

impl RollbackCheck {
    pub(crate) fn new(node: Arc<RaftNode>, older_copy: Note) -> Result<Self, StoreError> {
        let is_catching_up = AtomicBool::new(older_copy.read()?.is_some());
        Ok(Self { node, older_copy, is_catching_up })
    }

    pub(crate) fn is_catching_up(&self) -> bool {
        self.is_catching_up.load(Ordering::Relaxed)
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
        if self.is_catching_up() { Ok(()) } else { Err(Failure::OlderCopy(what)) }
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
        // With one or two voters, nothing is committed without each of them.
        let membership = self.node.view().membership;
        let is_in_every_quorum = matches!(&membership.get_joint_config()[..], [voters] if voters.len() <= 2 && voters.contains(&own));
        match peer_info.applied {
            Some(applied) if is_in_every_quorum && applied.index >= self.end_of_data() => self.report_lack(
                format!("entry {}, which member {} has applied", applied.index, peer_info.member_id),
            ),
            _ => Ok(()),
        }
    }
}

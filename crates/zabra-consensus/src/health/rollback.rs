//! Notices a data directory that has been replaced by an older copy of itself.
//!
//! Such a directory is intact, so only the other members can tell. A leader remembers what each member has
//! acknowledged, and says so when it opens a stream to that member and when that member greets it.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use zabra_proto::{LogId, PeerInfo};

use crate::raft::RaftId;
use crate::{Consensus, Failure};

/// For each member, the last entry that it has acknowledged to this one.
#[derive(Default)]
pub(crate) struct Acknowledgements(Mutex<BTreeMap<RaftId, LogId>>);

impl Acknowledgements {
    /// `entry` must be of the term in which it was acknowledged. A member may drop an older one again, on its way
    /// to installing a snapshot.
    pub(crate) fn record(&self, raft_id: RaftId, entry: LogId) {
        let mut acknowledged = self.0.lock();
        let last = acknowledged.entry(raft_id).or_insert(entry);
        if (entry.term, entry.index) > (last.term, last.index) {
            *last = entry;
        }
    }

    pub(crate) fn of(&self, raft_id: RaftId) -> Option<LogId> {
        self.0.lock().get(&raft_id).copied()
    }

    pub(crate) fn all(&self) -> BTreeMap<RaftId, LogId> {
        self.0.lock().clone()
    }
}

/// The reason for distrusting a directory that lacks `what`.
pub(crate) fn older_copy(what: &str) -> Failure {
    Failure::Distrusted(format!("it is an older copy of this member's data, and lacks {what}"))
}

/// The index after the last entry that this member holds, in its log or in its checkpoint.
fn end_of_data(consensus: &Consensus) -> u64 {
    consensus.log.next_index().max(*consensus.signals.applied_end.borrow())
}

/// Fails if this member has forgotten an entry that it acknowledged. Only a leader of a later term can have made it
/// drop one.
pub(crate) fn check_acknowledged(consensus: &Consensus, acknowledged: Option<LogId>) -> Result<(), Failure> {
    let Some(LogId { term, index }) = acknowledged else { return Ok(()) };
    // The end is read before the term, so that a cut by a new leader never shows without that leader's term.
    let end = end_of_data(consensus);
    let own_term = consensus.log.vote().map_or(0, |vote| vote.term);
    if (own_term, end) <= (term, index) {
        return Err(older_copy(&format!("entry {index} of term {term}, which it had acknowledged")));
    }
    Ok(())
}

/// Fails if a peer info from a member of the same ensemble shows that this member has forgotten something.
pub(crate) fn check_peer_info(consensus: &Consensus, peer_info: &PeerInfo) -> Result<(), Failure> {
    let own = consensus.identity.raft_id;
    check_acknowledged(consensus, peer_info.acknowledged.get(&own).copied())?;
    // With one or two voters, nothing is committed without each of them.
    let membership = consensus.view().borrow().membership.clone();
    let is_in_every_quorum =
        matches!(&membership.get_joint_config()[..], [voters] if voters.len() <= 2 && voters.contains(&own));
    match peer_info.applied {
        Some(applied) if is_in_every_quorum && applied.index >= end_of_data(consensus) => Err(older_copy(
            &format!("entry {}, which member {} has applied", applied.index, peer_info.member_id),
        )),
        _ => Ok(()),
    }
}

//! Notices a data directory that has been replaced by an older copy of itself.
//!
//! Such a directory is intact, so only the other members can tell. A leader remembers what each member has
//! acknowledged, and says so when it opens a stream to that member and when that member greets it.

use zabra_proto::{LogId, PeerInfo};

use crate::Failure;
use crate::raft::node::RaftNode;

/// The index after the last entry that this member holds, in its log or in its checkpoint.
fn end_of_data(node: &RaftNode) -> u64 {
    node.log.next_index().max(node.applied_end())
}

/// Fails if this member has forgotten an entry that it acknowledged. Only a leader of a later term can have made it
/// drop one.
pub(crate) fn check_acknowledged(node: &RaftNode, acknowledged: Option<LogId>) -> Result<(), Failure> {
    let Some(LogId { term, index }) = acknowledged else { return Ok(()) };
    // The end is read before the term, so that a cut by a new leader never shows without that leader's term.
    let end = end_of_data(node);
    let own_term = node.log.vote().map_or(0, |vote| vote.term);
    if (own_term, end) <= (term, index) {
        return Err(Failure::older_copy(&format!("entry {index} of term {term}, which it had acknowledged")));
    }
    Ok(())
}

/// Fails if a peer info from a member of the same ensemble shows that this member has forgotten something.
pub(crate) fn check_peer_info(node: &RaftNode, peer_info: &PeerInfo) -> Result<(), Failure> {
    let own = node.identity.raft_id;
    check_acknowledged(node, peer_info.acknowledged.get(&own).copied())?;
    // With one or two voters, nothing is committed without each of them.
    let membership = node.view().membership;
    let is_in_every_quorum =
        matches!(&membership.get_joint_config()[..], [voters] if voters.len() <= 2 && voters.contains(&own));
    match peer_info.applied {
        Some(applied) if is_in_every_quorum && applied.index >= end_of_data(node) => {
            Err(Failure::older_copy(&format!(
                "entry {}, which member {} has applied",
                applied.index, peer_info.member_id
            )))
        }
        _ => Ok(()),
    }
}

//! What the member does that `founding.rs` has chosen to found an ensemble.

use std::collections::BTreeMap;

use bytes::Bytes;
use zabra_host::time::sleep;
use zabra_proto::{self as proto, PeerInfo};
use zabra_store::records::move_tree_to_epoch;

use crate::Failure;
use crate::config::is_wildcard;
use crate::membership::{epoch, founding};
use crate::raft::convert::Convert;
use crate::raft::node::RaftNode;
use crate::raft::snapshot::Image;
use crate::raft::types::{Membership, RaftId, Vote};

/// The members of a new ensemble: everyone who has sent a peer info.
fn first_membership(ensemble: u64, peer_infos: &[PeerInfo]) -> Result<Membership, Failure> {
    let record_of = |id: u64| {
        let spellings =
            peer_infos.iter().flat_map(|peer_info| &peer_info.configured).filter(|member| member.id == id);
        let best = spellings.min_by_key(|member| is_wildcard(&member.address)).cloned().unwrap_or_default();
        proto::Member { id, ensemble, generation: 1, ..best }
    };
    let members: BTreeMap<RaftId, _> =
        peer_infos.iter().map(|peer_info| (peer_info.raft_id, record_of(peer_info.member_id))).collect();
    let voters = members.iter().filter(|(_, member)| !member.observer).map(|(&raft_id, _)| raft_id).collect();
    Membership::new(vec![voters], members).map_err(Failure::internal)
}

/// Founds an ensemble with an empty tree.
pub(crate) async fn found_empty(
    node: &RaftNode,
    ensemble: u64,
    peer_infos: &[PeerInfo],
) -> Result<(), Failure> {
    node.raft.initialize(first_membership(ensemble, peer_infos)?).await.map_err(Failure::internal)
}

/// Founds an ensemble whose first state is `seed`.
pub(crate) async fn found_from(
    node: &RaftNode,
    ensemble: u64,
    peer_infos: &[PeerInfo],
    seed: Image,
) -> Result<(), Failure> {
    let membership = first_membership(ensemble, peer_infos)?;
    let Image { head, pages } = seed;
    let machine =
        if head.needs_epoch { move_to_new_epoch(head.machine, peer_infos).await? } else { head.machine };
    // The seed arrives as if from a leader of term 1 that has since vanished. The log then begins after it,
    // so every other member is sent it as a snapshot.
    let position = Some(proto::LogId { term: 1, index: 1 });
    let head = proto::Head {
        applied: position,
        membership_id: position,
        membership: Some(membership.into_proto()),
        machine,
        zxid: head.zxid,
        ..proto::Head::default()
    };
    let snapshot = Image { head, pages }.into_snapshot();
    let installed = node.raft.install_full_snapshot(Vote::new_committed(1, 0), snapshot).await;
    installed.map_err(Failure::internal)?;
    // Raft would wait for that leader first.
    node.raft.trigger().elect(true).await.map_err(Failure::internal)
}

/// Gives a state machine's head an epoch above that of any earlier ensemble.
async fn move_to_new_epoch(head: Bytes, peer_infos: &[PeerInfo]) -> Result<Bytes, Failure> {
    let voters = peer_infos.iter().filter(|peer_info| founding::votes(peer_info));
    let clocks_ms = voters.filter_map(|peer_info| peer_info.clock_ms).collect();
    let highest_zxid = peer_infos.iter().filter_map(|peer_info| peer_info.seed).max().unwrap_or(0);
    let epoch::Choice { epoch, wait } = epoch::choose(clocks_ms, highest_zxid);
    sleep(wait).await;
    Ok(move_tree_to_epoch(head, epoch)?)
}

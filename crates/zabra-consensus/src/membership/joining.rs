//! How a data directory gets a place in an ensemble that exists: its request, and the leader's answer.

use openraft::ChangeMembers;
use zabra_proto::{self as proto, JoinRequest, PeerInfo};

use crate::CallError;
use crate::raft::node::RaftNode;
use crate::raft::types::current_members;
use crate::transport::peers::{Lane, Peers};

/// Asks each of `members` that has greeted from within an ensemble, in turn. The error is the last refusal, if there
/// was anyone to ask.
pub(crate) async fn join(
    node: &RaftNode,
    peers: &Peers,
    members: &[proto::Member],
    peer_infos: &[PeerInfo],
) -> Result<(), Option<CallError>> {
    let request =
        JoinRequest { member_id: node.identity.member_id, raft_id: node.identity.raft_id, relayed: false };
    let mut refusal = None;
    for peer_info in peer_infos.iter().filter(|peer_info| peer_info.ensemble != 0) {
        let Some(record) = members.iter().find(|member| member.id == peer_info.member_id) else { continue };
        let Err(error) = peers.connect(peer_info.raft_id, record, Lane::Control).join(request).await else {
            return Ok(());
        };
        refusal = refusal.filter(|first| matches!(first, CallError::NotAMember(_))).or(Some(error));
    }
    Err(refusal)
}

/// Gives a data directory a place as a learner. The reconciler lets it take over from its member's earlier
/// directory once it has caught up.
pub(crate) async fn admit(node: &RaftNode, peers: &Peers, request: JoinRequest) -> Result<(), CallError> {
    let view = node.view();
    let leader = view.leader.ok_or_else(|| CallError::refused("it has no leader"))?;
    if leader.raft_id != node.identity.raft_id && !request.relayed {
        let leader = peers.connect(leader.raft_id, &leader.record, Lane::Control);
        return leader.join(JoinRequest { relayed: true, ..request }).await;
    }
    let members = current_members(view.membership.membership());
    let (raft_id, record) = members
        .into_iter()
        .find(|(_, record)| record.id == request.member_id && !record.leaving)
        .ok_or_else(|| {
            CallError::NotAMember(format!(
                "{} is not a member; `zabra member add` makes it one",
                request.member_id
            ))
        })?;
    if raft_id == request.raft_id {
        return node.renew_as_leader(&[]).await.map(drop);
    }
    let peer_info = peers.greet(record).await;
    let peer_info =
        peer_info.map_err(|cause| CallError::refused(format!("the leader cannot reach it: {cause}")))?;
    // Or a machine that was replaced could come back and push its replacement out.
    if peer_info.raft_id != request.raft_id {
        return Err(CallError::NotAMember(format!("another node is member {} now", record.id)));
    }
    let version = node.machine.summary().version;
    if !peer_info.supports(version) {
        return Err(CallError::NotAMember(format!(
            "the ensemble is at version {version}; upgrade member {}",
            record.id
        )));
    }
    tracing::info!("member {} is joining with a new data directory", record.id);
    let successor = proto::Member { generation: record.generation + 1, ..record.clone() };
    let change = ChangeMembers::SetNodes([(request.raft_id, successor)].into());
    node.raft.change_membership(change, true).await.map(drop).map_err(CallError::refused)
}

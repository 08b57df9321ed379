//! How a data directory gets a place in an ensemble that exists: its request, and the leader's answer.

use zabra_host::time::timeout;
use zabra_proto::{self as proto, JoinRequest, PeerInfo};

use crate::CallError;
use crate::config::{is_wildcard, port_of, second_port};
use crate::membership::roll::MAX_REPLICAS;
use crate::membership::rules::records_of;
use crate::raft::node::RaftNode;
use crate::raft::types::RaftId;
use crate::transport::peers::{CALL_TIMEOUT, Lane, Peers};

pub(crate) fn request_of(node: &RaftNode) -> JoinRequest {
    JoinRequest {
        member_id: node.identity.member_id,
        raft_id: node.identity.raft_id,
        ..JoinRequest::default()
    }
}

pub(crate) fn explain_refusal(refusal: CallError) -> String {
    format!("cannot join the ensemble: {refusal}")
}

/// Asks each of `members` that has greeted from within an ensemble, in turn. The error is the last refusal, if there
/// was anyone to ask.
pub(crate) async fn join(
    node: &RaftNode,
    peers: &Peers,
    members: &[proto::Member],
    peer_infos: &[PeerInfo],
) -> Result<(), Option<CallError>> {
    let mut refusal = None;
    for peer_info in peer_infos.iter().filter(|peer_info| peer_info.ensemble != 0) {
        let Some(record) = members.iter().find(|member| member.id == peer_info.member_id) else { continue };
        let Err(error) = peers.connect(peer_info.raft_id, record, Lane::Control).join(request_of(node)).await
        else {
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
    let records = records_of(view.membership.membership());
    let current = records.get(&request.member_id);
    let is_discovered = !request.address.is_empty() && node.config.listing.is_some();
    let is_as_recorded =
        |record: &proto::Member| (&record.address, &record.zone) == (&request.address, &request.zone);
    let (record, peer_info) = match current {
        Some((_, record)) if record.leaving && is_discovered => {
            return Err(CallError::try_again("it is being removed"));
        }
        Some((raft_id, record))
            if *raft_id == request.raft_id
                && !record.leaving
                && (!is_discovered || is_as_recorded(record)) =>
        {
            return node.renew_as_leader(&[]).await.map(drop);
        }
        None if is_discovered && records.len() >= MAX_REPLICAS => {
            return Err(CallError::NotAMember(format!("the ensemble has {MAX_REPLICAS} members already")));
        }
        _ if is_discovered => find_replica(peers, &request, current).await?,
        Some((_, record)) if !record.leaving => (record.clone(), find_member(peers, record).await?),
        _ => {
            let id = request.member_id;
            return Err(CallError::NotAMember(format!(
                "{id} is not a member; `zabra member add` makes it one"
            )));
        }
    };
    // Or a machine that was replaced could come back and push its replacement out.
    if peer_info.raft_id != request.raft_id {
        return Err(taken(record.id));
    }
    let version = node.machine.summary().version;
    if !peer_info.supports(version) {
        return Err(CallError::NotAMember(format!(
            "the ensemble is at version {version}; upgrade member {}",
            record.id
        )));
    }
    let is_new = current.is_none_or(|(raft_id, _)| *raft_id != request.raft_id);
    let generation = record.generation + u64::from(is_new);
    let successor = proto::Member { generation, ensemble: node.ensemble(), ..record };
    node.set_records(&view.membership, [(request.raft_id, successor.clone())].into()).await?;
    match is_new {
        true => tracing::info!("member {} is joining with a new data directory", successor.id),
        false => tracing::info!("member {} is now at {}", successor.id, successor.address),
    }
    Ok(())
}

fn taken(member_id: u64) -> CallError {
    CallError::NotAMember(format!("another node is member {member_id} now"))
}

fn unreachable(cause: impl std::fmt::Display) -> CallError {
    CallError::refused(format!("the leader cannot reach it: {cause}"))
}

/// Whoever answers at exactly this address, soon enough that the one who asks to join is still waiting.
async fn glance_at(peers: &Peers, address: &str) -> Option<PeerInfo> {
    timeout(CALL_TIMEOUT / 4, peers.greet_at(address)).await.ok()?.ok()
}

/// Whoever has the right to a listed member's place.
async fn find_member(peers: &Peers, record: &proto::Member) -> Result<PeerInfo, CallError> {
    let may_have_moved = peers.routes.lock().addresses(record).len() > 1;
    if may_have_moved
        && let Some(found) = glance_at(peers, &record.address).await.filter(|it| it.member_id == record.id)
    {
        return Ok(found);
    }
    let found = peers.greet(record).await.map_err(unreachable)?;
    // Once the right machine has had the place, a blank node is its replacement, in whatever spelling it is reached.
    let is_replacement = record.generation > 0 && found.ensemble == 0;
    if may_have_moved && !is_replacement && !could_be_at(&found, &record.address) {
        return Err(CallError::NotAMember(format!("member {} is now at {}", record.id, record.address)));
    }
    Ok(found)
}

/// Whether a node that was reached under another spelling may be the one at `address`, going by its own server line. A wildcard
/// says too little to trust a node that has been a member before.
fn could_be_at(peer_info: &PeerInfo, address: &str) -> bool {
    peer_info.configured.iter().filter(|own| own.id == peer_info.member_id).any(|own| {
        match is_wildcard(&own.address) {
            true => peer_info.ensemble == 0 && port_of(&own.address) == port_of(address),
            false => own.address == address,
        }
    })
}

/// The record that a replica is to have, and whoever is at the address that it gives.
async fn find_replica(
    peers: &Peers,
    request: &JoinRequest,
    current: Option<&(RaftId, proto::Member)>,
) -> Result<(proto::Member, PeerInfo), CallError> {
    let found = peers.greet_at(&request.address).await.map_err(unreachable)?;
    if let Some((raft_id, record)) = current.filter(|(_, record)| record.address != request.address)
        && glance_at(peers, &record.address).await.is_some_and(|there| there.raft_id == *raft_id)
    {
        return Err(taken(record.id));
    }
    let newcomer = proto::Member { id: request.member_id, observer: true, ..proto::Member::default() };
    let record = proto::Member {
        address: request.address.clone(),
        details: second_port(&request.address),
        zone: request.zone.clone(),
        ..current.map_or(newcomer, |(_, record)| record.clone())
    };
    Ok((record, found))
}

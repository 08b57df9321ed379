//! How a blank data directory becomes a member: by founding an ensemble, or by joining one.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use openraft::ChangeMembers;
use openraft::async_runtime::WatchReceiver;
use tonic::Status;
use zabra_proto::{self as proto, Greeting, JoinRequest};
use zabra_store::records::LATEST_VERSION;
use zabra_store::snapshot;

use crate::config::is_wildcard;
use crate::convert::Convert;
use crate::peers::{Lane, answer, cause_of};
use crate::raft::{Membership, RaftId, Vote, current_members};
use crate::secret::random_id;
use crate::service::failed;
use crate::state_machine::Image;
use crate::{Consensus, Failure, Member};

const FIRST_RETRY_DELAY: Duration = Duration::from_millis(5);
const LONGEST_RETRY_DELAY: Duration = Duration::from_millis(250);

/// How often a member that has a place checks that it still has.
const WATCH_INTERVAL: Duration = Duration::from_secs(1);

/// Old data that this member could found a new ensemble with.
#[derive(Clone, Debug)]
pub(crate) struct Seed {
    path: PathBuf,
    zxid: i64,
}

impl Seed {
    pub(crate) fn find(path: PathBuf) -> Result<Option<Self>, Failure> {
        let head = path.exists().then(|| snapshot::open(&path)).transpose()?.map(|(head, _)| head);
        Ok(head.map(|head| Self { path, zxid: head.zxid }))
    }
}

pub(crate) fn greeting(consensus: &Consensus) -> Greeting {
    Greeting {
        member_id: consensus.nameplate.member_id,
        raft_id: consensus.nameplate.raft_id,
        ensemble: consensus.ensemble(),
        healing: consensus.nameplate.healing,
        seed: consensus.seed.lock().as_ref().map(|seed| seed.zxid),
        configured: consensus.peers.configured.iter().map(Member::to_record).collect(),
        supported_version: LATEST_VERSION,
        allowed_version: consensus.config.max_version,
    }
}

/// Tries until this data directory has a place in an ensemble.
pub(crate) async fn run(consensus: Arc<Consensus>) {
    let mut delay = FIRST_RETRY_DELAY;
    while !has_a_place(&consensus) {
        match find_a_place(&consensus).await {
            Ok(()) => break,
            Err(obstacle) => *consensus.obstacle.lock() = Some(obstacle),
        }
        tokio::time::sleep(delay).await;
        delay = LONGEST_RETRY_DELAY.min(delay * 3 / 2);
    }
    *consensus.obstacle.lock() = None;
    // Only with the tree safely applied here is the seed of no more use.
    _ = consensus.signals.applied_end.subscribe().wait_for(|&end| end > 0).await;
    if let Some(seed) = consensus.seed.lock().take() {
        _ = std::fs::remove_file(seed.path);
    }
    loop {
        tokio::time::sleep(WATCH_INTERVAL).await;
        let removal = if consensus.is_in_touch() { None } else { rejoin(&consensus).await };
        *consensus.obstacle.lock() = removal;
    }
}

/// A member that was removed may never have been told, and may have been added again. Says so if it is out.
async fn rejoin(consensus: &Consensus) -> Option<String> {
    let (mut greetings, _) = roll_call(consensus, greeting(consensus).configured).await;
    greetings.retain(|greeting| greeting.ensemble == consensus.ensemble());
    let refusal = join(consensus, &greetings).await.err()??;
    (refusal.code() == tonic::Code::NotFound).then(|| refusal.message().to_owned())
}

/// An uncommitted entry that adds a learner may be lost with its leader, so that is not yet a place.
fn has_a_place(consensus: &Consensus) -> bool {
    let (metrics, own) = (consensus.raft.server_metrics(), consensus.nameplate.raft_id);
    let metrics = metrics.borrow_watched();
    metrics.membership_config.voter_ids().any(|voter| voter == own)
        || metrics.committed_membership_config.get_node(&own).is_some()
}

/// Greets `members`, other than this one. Returns the answers, and in words who gave none.
pub(crate) async fn roll_call(
    consensus: &Consensus,
    members: Vec<proto::Member>,
) -> (Vec<Greeting>, Option<String>) {
    let others: Vec<_> =
        members.into_iter().filter(|member| member.id != consensus.nameplate.member_id).collect();
    let answers = join_all(others.iter().map(|member| consensus.peers.greet(member))).await;
    let (mut greetings, mut ids, mut causes) = (Vec::new(), Vec::new(), Vec::new());
    for (member, answer) in others.iter().zip(answers) {
        match answer {
            Ok(greeting) => greetings.push(greeting),
            Err(cause) => {
                ids.push(member.id.to_string());
                causes.push(format!("{}: {cause}", member.address));
            }
        }
    }
    let absent = ids.split_last().map(|(last, earlier)| match earlier {
        [] => format!("member {last} unreachable ({})", causes.join("; ")),
        _ => format!("members {} and {last} unreachable ({})", earlier.join(", "), causes.join("; ")),
    });
    (greetings, absent)
}

/// One attempt. The error says what is in the way.
async fn find_a_place(consensus: &Consensus) -> Result<(), String> {
    let own = greeting(consensus);
    let (mut greetings, absent) = roll_call(consensus, own.configured.clone()).await;
    let ensembles: BTreeSet<u64> =
        greetings.iter().chain([&own]).map(|g| g.ensemble).filter(|&id| id != 0).collect();
    if ensembles.len() > 1 {
        return Err("the configured members belong to different ensembles".to_owned());
    }
    if !ensembles.is_empty() {
        // A founding member is sent the tree unasked. Any other would be throwing its seed away.
        if let Some(Seed { path, .. }) = consensus.seed.lock().as_ref() {
            return Err(format!(
                "the others already have an ensemble; empty them to start from {}, or delete it to join them",
                path.display()
            ));
        }
        let explain = |refusal: Status| format!("cannot join the ensemble: {}", cause_of(&refusal));
        return join(consensus, &greetings)
            .await
            .map_err(|refusal| refusal.map(explain).or(absent).unwrap_or_default());
    }
    // Any member that does not answer may hold the data of an ensemble that already exists.
    if let Some(absent) = absent {
        return Err(format!("{absent}; a new ensemble forms once all its members are up"));
    }
    greetings.insert(0, own);
    let has_seed = greetings.iter().any(|greeting| greeting.seed.is_some());
    if !has_seed && greetings.iter().any(|greeting| greeting.healing) {
        return Err("a member has lost its data and no other has any; restore a backup".to_owned());
    }
    let roles =
        |g: &Greeting| g.configured.iter().map(|m| (m.id, m.observer)).collect::<BTreeMap<u64, bool>>();
    let own_roles = roles(&greetings[0]);
    if let Some(other) = greetings.iter().find(|greeting| roles(greeting) != own_roles) {
        return Err(format!("member {} is configured with different members", other.member_id));
    }
    let voters = greetings.iter().filter(|greeting| own_roles.get(&greeting.member_id) != Some(&true));
    match voters.max_by_key(|greeting| (greeting.seed, std::cmp::Reverse(greeting.member_id))) {
        Some(founder) if has_seed && founder.seed.is_none() => {
            Err("only an observer has data to start from, and a voter must".to_owned())
        }
        Some(founder) if founder.member_id != consensus.nameplate.member_id => {
            Err(format!("member {} has yet to form the ensemble", founder.member_id))
        }
        _ => found(consensus, &greetings).await.map_err(|failure| failure.to_string()),
    }
}

async fn found(consensus: &Consensus, greetings: &[Greeting]) -> Result<(), Failure> {
    let ensemble = random_id()?;
    let record_of = |id: u64| {
        let spellings =
            greetings.iter().flat_map(|greeting| &greeting.configured).filter(|member| member.id == id);
        let best = spellings.min_by_key(|member| is_wildcard(&member.address)).cloned().unwrap_or_default();
        proto::Member { id, ensemble, generation: 1, ..best }
    };
    let members: BTreeMap<RaftId, _> =
        greetings.iter().map(|g| (g.raft_id, record_of(g.member_id))).collect();
    let voters = members.iter().filter(|(_, member)| !member.observer).map(|(&raft_id, _)| raft_id).collect();
    let membership = Membership::new(vec![voters], members).map_err(Failure::internal)?;
    let Some(Seed { path, zxid }) = consensus.seed.lock().clone() else {
        tracing::info!("forming a new ensemble");
        return consensus.raft.initialize(membership).await.map_err(Failure::internal);
    };
    tracing::info!("forming a new ensemble from the data up to zxid {zxid:#x}");
    // The seed arrives as if from a leader of term 1 that has since vanished. The log then begins after it,
    // so every other member is sent it as a snapshot.
    let (head, pages) = snapshot::open(&path)?;
    let position = Some(proto::LogId { term: 1, index: 1 });
    let head = proto::Head {
        applied: position,
        membership_id: position,
        membership: Some(membership.into_proto()),
        ..head
    };
    let installed = consensus
        .raft
        .install_full_snapshot(Vote::new_committed(1, 0), Image { head, pages }.into_snapshot());
    installed.await.map(drop).map_err(Failure::internal)
}

/// Asks each member of the ensemble in turn. The error is the last refusal, if there was anyone to ask.
async fn join(consensus: &Consensus, greetings: &[Greeting]) -> Result<(), Option<Status>> {
    let request = JoinRequest {
        member_id: consensus.nameplate.member_id,
        raft_id: consensus.nameplate.raft_id,
        relayed: false,
    };
    let mut refusal = None;
    for greeting in greetings.iter().filter(|greeting| greeting.ensemble != 0) {
        let record = proto::Member { id: greeting.member_id, ..proto::Member::default() };
        match answer(consensus.peers.connect(greeting.raft_id, &record, Lane::Control).client.join(request))
            .await
        {
            Ok(_) => return Ok(()),
            Err(status) => {
                refusal =
                    refusal.filter(|first: &Status| first.code() == tonic::Code::NotFound).or(Some(status))
            }
        }
    }
    Err(refusal)
}

/// Gives a data directory a place as a learner. The steward lets it take over from its member's earlier
/// directory once it has caught up.
pub(crate) async fn admit(consensus: &Consensus, request: JoinRequest) -> Result<(), Status> {
    let view = consensus.view().borrow().clone();
    let leader = view.leader.ok_or_else(|| failed("it has no leader"))?;
    if leader.raft_id != consensus.nameplate.raft_id && !request.relayed {
        let mut peer = consensus.peers.connect(leader.raft_id, &leader.record, Lane::Control);
        return answer(peer.client.join(JoinRequest { relayed: true, ..request })).await.map(drop);
    }
    let members = current_members(view.membership.membership());
    let (raft_id, record) = members
        .into_iter()
        .find(|(_, record)| record.id == request.member_id && !record.leaving)
        .ok_or_else(|| {
            Status::not_found(format!(
                "{} is not a member; `zabra member add` makes it one",
                request.member_id
            ))
        })?;
    if raft_id == request.raft_id {
        return consensus
            .raft
            .ensure_linearizable(openraft::ReadPolicy::ReadIndex)
            .await
            .map(drop)
            .map_err(failed);
    }
    let greeting = consensus.peers.greet(record).await;
    let greeting = greeting.map_err(|cause| failed(format!("the leader cannot reach it: {cause}")))?;
    // Or a machine that was replaced could come back and push its replacement out.
    if greeting.raft_id != request.raft_id {
        return Err(Status::not_found(format!("another node is member {} now", record.id)));
    }
    let version = consensus.machine.summary().version;
    if !greeting.supports(version) {
        return Err(Status::not_found(format!(
            "the ensemble is at version {version}; upgrade member {}",
            record.id
        )));
    }
    tracing::info!("member {} is joining with a new data directory", record.id);
    let successor = proto::Member { generation: record.generation + 1, ..record.clone() };
    let change = ChangeMembers::SetNodes([(request.raft_id, successor)].into());
    consensus.raft.change_membership(change, true).await.map(drop).map_err(failed)
}

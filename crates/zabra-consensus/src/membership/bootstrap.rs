//! How a blank data directory becomes a member: by founding an ensemble, or by joining one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use openraft::ChangeMembers;
use openraft::async_runtime::WatchReceiver;
use zabra_host::entropy::random_id;
use zabra_host::fs::disk;
use zabra_host::time::{sleep, wall_clock_ms};
use zabra_proto::{self as proto, JoinRequest, PeerInfo};
use zabra_store::records::{LATEST_VERSION, move_tree_to_epoch};

use crate::call_error::CallError;
use crate::config::is_wildcard;
use crate::membership::bootstrap_snapshot::BootstrapSnapshot;
use crate::membership::epoch;
use crate::membership::founding::{self, Source};
use crate::raft::convert::Convert;
use crate::raft::state_machine::Image;
use crate::raft::{Membership, RaftId, Vote, current_members};
use crate::transport::peers::Lane;
use crate::transport::snapshot_stream;
use crate::{Consensus, Failure, Member};

const FIRST_RETRY_DELAY: Duration = Duration::from_millis(5);
const LONGEST_RETRY_DELAY: Duration = Duration::from_millis(250);

/// How often a member that has a place checks that it still has.
const WATCH_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) fn peer_info(consensus: &Consensus) -> PeerInfo {
    let seed = consensus.seed.lock().clone();
    let metrics = consensus.raft.data_metrics().borrow_watched().clone();
    let quiet_since = consensus.claims.last_with_quorum.lock().unwrap_or(consensus.started_at);
    PeerInfo {
        member_id: consensus.identity.member_id,
        raft_id: consensus.identity.raft_id,
        ensemble: consensus.ensemble(),
        healing: consensus.identity.healing || consensus.claims.claimants.lock().is_some(),
        seed: seed.as_ref().map(|seed| seed.zxid),
        seed_info: seed.map(|seed| seed.info),
        configured: consensus.peers.configured.iter().map(Member::to_record).collect(),
        supported_version: LATEST_VERSION,
        allowed_version: consensus.config.max_version,
        clock_ms: Some(wall_clock_ms()),
        awaits_claim: quiet_since.elapsed() < consensus.config.claim_patience,
        last_log_id: metrics.last_log.into_proto(),
        applied: metrics.last_applied.into_proto(),
        has_slow_disk: consensus.disk.is_slow(),
        acknowledged: consensus.acknowledgements.all(),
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
        sleep(delay).await;
        delay = LONGEST_RETRY_DELAY.min(delay * 3 / 2);
    }
    *consensus.obstacle.lock() = None;
    // Only with the tree safely applied here is the seed of no more use.
    _ = consensus.signals.applied_end.subscribe().wait_for(|&end| end > 0).await;
    if let Some(seed) = consensus.seed.lock().take() {
        _ = disk().remove_file(&seed.path);
    }
    loop {
        sleep(WATCH_INTERVAL).await;
        let removal = if consensus.is_in_touch() { None } else { rejoin(&consensus).await };
        *consensus.obstacle.lock() = removal;
    }
}

/// A member that was removed may never have been told, and may have been added again. Says so if it is out.
async fn rejoin(consensus: &Consensus) -> Option<String> {
    let configured = peer_info(consensus).configured;
    let (mut peer_infos, _) = discover_peers(consensus, configured.clone()).await;
    peer_infos.retain(|peer_info| peer_info.ensemble == consensus.ensemble());
    let Err(Some(CallError::NotAMember(cause))) = join(consensus, &configured, &peer_infos).await else {
        return None;
    };
    Some(cause)
}

/// An uncommitted entry that adds a learner may be lost with its leader, so that is not yet a place.
fn has_a_place(consensus: &Consensus) -> bool {
    let (metrics, own) = (consensus.raft.server_metrics(), consensus.identity.raft_id);
    let metrics = metrics.borrow_watched();
    metrics.membership_config.voter_ids().any(|voter| voter == own)
        || metrics.committed_membership_config.get_node(&own).is_some()
}

/// Greets `members`, other than this one. Returns the answers, and in words who gave none.
pub(crate) async fn discover_peers(
    consensus: &Consensus,
    members: Vec<proto::Member>,
) -> (Vec<PeerInfo>, Option<String>) {
    let others: Vec<_> =
        members.into_iter().filter(|member| member.id != consensus.identity.member_id).collect();
    let answers = join_all(others.iter().map(|member| consensus.peers.greet(member))).await;
    let (mut peer_infos, mut ids, mut causes) = (Vec::new(), Vec::new(), Vec::new());
    for (member, answer) in others.iter().zip(answers) {
        match answer {
            Ok(peer_info) => peer_infos.push(peer_info),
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
    (peer_infos, absent)
}

/// One attempt. The error says what is in the way.
async fn find_a_place(consensus: &Consensus) -> Result<(), String> {
    let claimed = join_claimants(consensus).await;
    if claimed == Some(Ok(())) {
        return Ok(());
    }
    let (mut peer_infos, absent) = discover_peers(consensus, peer_info(consensus).configured).await;
    // Taken last, so that it tells of a claim that came meanwhile.
    let own = peer_info(consensus);
    let ensembles: BTreeSet<u64> =
        peer_infos.iter().chain([&own]).map(|g| g.ensemble).filter(|&id| id != 0).collect();
    if ensembles.len() > 1 {
        return Err("the configured members belong to different ensembles".to_owned());
    }
    if !ensembles.is_empty() {
        // A founding member is sent the tree unasked. Any other would be throwing its seed away.
        if let Some(BootstrapSnapshot { path, .. }) = consensus.seed.lock().as_ref() {
            return Err(format!(
                "the others already have an ensemble; empty them to start from {}, or delete it to join them",
                path.display()
            ));
        }
        let joined = join(consensus, &own.configured, &peer_infos).await;
        return joined.map_err(|refusal| refusal.map(explain_refusal).or(absent).unwrap_or_default());
    }
    // Any member that does not answer may hold the data of an ensemble that already exists.
    if let Some(absent) = absent {
        return Err(format!("{absent}; a new ensemble forms once all its members are up"));
    }
    peer_infos.insert(0, own.clone());
    match founding::decide(&own, &peer_infos) {
        Ok(source) => found(consensus, &peer_infos, source).await.map_err(|failure| failure.to_string()),
        Err(obstacle) => Err(claimed.and_then(Result::err).unwrap_or(obstacle)),
    }
}

async fn found(consensus: &Consensus, peer_infos: &[PeerInfo], source: Source<'_>) -> Result<(), Failure> {
    let ensemble = random_id();
    let record_of = |id: u64| {
        let spellings =
            peer_infos.iter().flat_map(|peer_info| &peer_info.configured).filter(|member| member.id == id);
        let best = spellings.min_by_key(|member| is_wildcard(&member.address)).cloned().unwrap_or_default();
        proto::Member { id, ensemble, generation: 1, ..best }
    };
    let members: BTreeMap<RaftId, _> =
        peer_infos.iter().map(|g| (g.raft_id, record_of(g.member_id))).collect();
    let voters = members.iter().filter(|(_, member)| !member.observer).map(|(&raft_id, _)| raft_id).collect();
    let membership = Membership::new(vec![voters], members).map_err(Failure::internal)?;
    let Source::SeedOf(holder) = source else {
        tracing::info!("forming a new ensemble");
        if let [_] = peer_infos {
            consensus.notes.founded_alone.write("")?;
        }
        return consensus.raft.initialize(membership).await.map_err(Failure::internal);
    };
    let Image { head, pages } = open_seed(consensus, holder).await?;
    tracing::info!(
        "forming a new ensemble from member {}'s data, up to zxid {:#x}",
        holder.member_id,
        head.zxid
    );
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
    let installed = consensus.raft.install_full_snapshot(Vote::new_committed(1, 0), snapshot).await;
    installed.map_err(Failure::internal)?;
    // Raft would wait for that leader first.
    consensus.raft.trigger().elect(true).await.map_err(Failure::internal)
}

/// The seed of the member that sent `holder`, which is this member or an observer.
async fn open_seed(consensus: &Consensus, holder: &PeerInfo) -> Result<Image, Failure> {
    if holder.member_id == consensus.identity.member_id {
        return consensus.seed.lock().as_ref().ok_or_else(|| Failure::internal("the seed is gone"))?.open();
    }
    let record = proto::Member { id: holder.member_id, ..proto::Member::default() };
    let unfetched =
        |error| Failure::Internal(format!("cannot fetch member {}'s data: {error}", holder.member_id));
    let chunks =
        consensus.peers.connect(holder.raft_id, &record, Lane::Bulk).fetch_seed().await.map_err(unfetched)?;
    snapshot_stream::receive(&consensus.spool_path, chunks).await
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

fn explain_refusal(refusal: CallError) -> String {
    format!("cannot join the ensemble: {refusal}")
}

/// Tries to join the ensemble that has claimed this member, if one has and this member has no seed to lose.
async fn join_claimants(consensus: &Consensus) -> Option<Result<(), String>> {
    let claimants = consensus.claims.claimants.lock().clone()?;
    if consensus.seed.lock().is_some() {
        return None;
    }
    let (peer_infos, _) = discover_peers(consensus, claimants.clone()).await;
    let gone = || {
        "an ensemble that has this member no longer answers; to found a new one, start it again".to_owned()
    };
    let joined = join(consensus, &claimants, &peer_infos).await;
    Some(joined.map_err(|refusal| refusal.map_or_else(gone, explain_refusal)))
}

/// Asks each of `members` that has greeted from within an ensemble, in turn. The error is the last refusal, if there
/// was anyone to ask.
async fn join(
    consensus: &Consensus,
    members: &[proto::Member],
    peer_infos: &[PeerInfo],
) -> Result<(), Option<CallError>> {
    let request = JoinRequest {
        member_id: consensus.identity.member_id,
        raft_id: consensus.identity.raft_id,
        relayed: false,
    };
    let mut refusal = None;
    for peer_info in peer_infos.iter().filter(|peer_info| peer_info.ensemble != 0) {
        let Some(record) = members.iter().find(|member| member.id == peer_info.member_id) else { continue };
        let Err(error) =
            consensus.peers.connect(peer_info.raft_id, record, Lane::Control).join(request).await
        else {
            return Ok(());
        };
        refusal = refusal.filter(|first| matches!(first, CallError::NotAMember(_))).or(Some(error));
    }
    Err(refusal)
}

/// Gives a data directory a place as a learner. The reconciler lets it take over from its member's earlier
/// directory once it has caught up.
pub(crate) async fn admit(consensus: &Consensus, request: JoinRequest) -> Result<(), CallError> {
    let view = consensus.view().borrow().clone();
    let leader = view.leader.ok_or_else(|| CallError::refused("it has no leader"))?;
    if leader.raft_id != consensus.identity.raft_id && !request.relayed {
        let leader = consensus.peers.connect(leader.raft_id, &leader.record, Lane::Control);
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
        return consensus
            .raft
            .ensure_linearizable(openraft::ReadPolicy::ReadIndex)
            .await
            .map(drop)
            .map_err(CallError::refused);
    }
    let peer_info = consensus.peers.greet(record).await;
    let peer_info =
        peer_info.map_err(|cause| CallError::refused(format!("the leader cannot reach it: {cause}")))?;
    // Or a machine that was replaced could come back and push its replacement out.
    if peer_info.raft_id != request.raft_id {
        return Err(CallError::NotAMember(format!("another node is member {} now", record.id)));
    }
    let version = consensus.machine.summary().version;
    if !peer_info.supports(version) {
        return Err(CallError::NotAMember(format!(
            "the ensemble is at version {version}; upgrade member {}",
            record.id
        )));
    }
    tracing::info!("member {} is joining with a new data directory", record.id);
    let successor = proto::Member { generation: record.generation + 1, ..record.clone() };
    let change = ChangeMembers::SetNodes([(request.raft_id, successor)].into());
    consensus.raft.change_membership(change, true).await.map(drop).map_err(CallError::refused)
}

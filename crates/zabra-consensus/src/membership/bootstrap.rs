//! How a blank data directory becomes a member: by founding an ensemble, or by joining one.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use parking_lot::Mutex;
use zabra_host::entropy::random_id;
use zabra_host::time::{sleep, wall_clock_ms};
use zabra_proto::{self as proto, PeerInfo};
use zabra_store::records::LATEST_VERSION;
use zabra_store::{DataDirectory, Note};

use crate::health::disk::DiskWatch;
use crate::health::read_barrier::ReadBarrier;
use crate::membership::bootstrap_snapshot::BootstrapSnapshot;
use crate::membership::claims::Claims;
use crate::membership::founder;
use crate::membership::founding::{self, Source};
use crate::membership::joining::{explain_refusal, join};
use crate::membership::own_lines::OwnLines;
use crate::membership::replicas::Replicas;
use crate::membership::roll::Course;
use crate::raft::convert::Convert;
use crate::raft::node::RaftNode;
use crate::raft::snapshot::Image;
use crate::raft::types::ensemble_of;
use crate::transport::peers::{Greetings, Lane, Peers};
use crate::transport::snapshot_stream;
use crate::{CallError, Failure, Member};

const FIRST_RETRY_DELAY: Duration = Duration::from_millis(5);
const LONGEST_RETRY_DELAY: Duration = Duration::from_millis(250);

/// How often a member that has a place checks that it still has.
const WATCH_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct Bootstrap {
    pub(crate) node: Arc<RaftNode>,
    pub(crate) peers: Arc<Peers>,
    pub(crate) barrier: Arc<ReadBarrier>,
    pub(crate) claims: Claims,
    pub(crate) lines: Arc<OwnLines>,
    pub(crate) replicas: Option<Replicas>,
    pub(crate) disk: Arc<DiskWatch>,
    pub(crate) founded_alone: Note,
    pub(crate) directory: Arc<DataDirectory>,
    pub(crate) snapshots: Arc<snapshot_stream::Receiver>,
    pub(crate) seed: Mutex<Option<BootstrapSnapshot>>,
    /// What keeps this data directory from having a place in an ensemble.
    pub(crate) obstacle: Mutex<Option<String>>,
}

impl Bootstrap {
    fn configured(&self) -> Vec<proto::Member> {
        self.node.config.members.iter().map(Member::to_record).collect()
    }

    /// What this member answers to a greeting.
    pub(crate) fn peer_info(&self) -> PeerInfo {
        let node = &self.node;
        let seed = self.seed.lock().clone();
        let metrics = node.raft.data_metrics().borrow_watched().clone();
        let server = node.raft.server_metrics().borrow_watched().clone();
        let committed = &server.committed_membership_config;
        let settled_voters = match &server.membership_config.get_joint_config()[..] {
            // Other voters could still undo a change that is not committed, unless there were no others.
            [voters]
                if committed.voter_ids().eq(voters.iter().copied()) || committed.voter_ids().count() == 1 =>
            {
                voters.iter().copied().collect()
            }
            _ => Vec::new(),
        };
        PeerInfo {
            term: server.vote.leader_id.term,
            settled_voters,
            snapshot_progress: node.signals.snapshot_progress.load(Ordering::Relaxed),
            is_unreliable: node.signals.alarm.first().is_some()
                || node.signals.is_unsure_of_log.load(Ordering::Relaxed),
            member_id: node.identity.member_id,
            raft_id: node.identity.raft_id,
            ensemble: node.ensemble(),
            healing: node.identity.healing || self.claims.claimants().is_some(),
            seed: seed.as_ref().map(|seed| seed.zxid),
            seed_info: seed.map(|seed| seed.info),
            configured: self.configured(),
            supported_version: LATEST_VERSION,
            allowed_version: node.config.max_version,
            clock_ms: Some(wall_clock_ms()),
            awaits_claim: self.claims.are_awaited(),
            last_log_id: metrics.last_log.into_proto(),
            applied: metrics.last_applied.into_proto(),
            has_slow_disk: self.disk.is_slow(),
            acknowledged: node.signals.acknowledgements.all(),
            is_in_touch: self.barrier.is_in_touch(),
            zone: node.config.zone.clone(),
            listed: self.replicas.as_ref().map(Replicas::listed).unwrap_or_default(),
            lines: self.lines.get(),
        }
    }

    /// Tries until this data directory has a place in an ensemble, and then watches that it keeps it.
    pub(crate) async fn run(self: Arc<Self>) {
        let keep_a_place = async {
            match &self.replicas {
                Some(replicas) => self.keep_a_place_among(replicas).await,
                None => self.keep_a_place().await,
            }
        };
        tokio::join!(keep_a_place, self.remove_used_seed());
    }

    async fn remove_used_seed(&self) {
        // Only with the tree safely applied here is the seed of no more use.
        _ = self.node.signals.applied_end.subscribe().wait_for(|&end| end > 0).await;
        if !self.node.config.is_single() {
            let view = self.node.view_where(|view| view.membership.nodes().next().is_some()).await;
            tracing::info!("this member is in the ensemble {:x}", ensemble_of(view.membership.membership()));
        }
        if self.seed.lock().take().is_some()
            && let Err(error) = self.directory.remove_seed()
        {
            self.node.signals.alarm.raise(error);
        }
    }

    async fn keep_a_place(&self) {
        let mut delay = FIRST_RETRY_DELAY;
        while !self.has_a_place() {
            match self.find_a_place().await {
                Ok(()) => break,
                Err(obstacle) => *self.obstacle.lock() = Some(obstacle),
            }
            sleep(delay).await;
            delay = LONGEST_RETRY_DELAY.min(delay * 3 / 2);
        }
        *self.obstacle.lock() = None;
        _ = self.node.signals.applied_end.subscribe().wait_for(|&end| end > 0).await;
        loop {
            sleep(WATCH_INTERVAL).await;
            let removal = if self.barrier.is_in_touch() { None } else { self.rejoin().await };
            *self.obstacle.lock() = removal;
        }
    }

    /// The same for a member that discovers its peers. It asks again whenever it is out of touch, since it may have been
    /// forgotten, and any address may have changed.
    async fn keep_a_place_among(&self, replicas: &Replicas) {
        let mut delay = FIRST_RETRY_DELAY;
        while !self.node.signals.is_leaving.load(Ordering::Relaxed) {
            let is_settled = self.barrier.is_in_touch() && replicas.is_record_current();
            let outcome = if is_settled { Ok(()) } else { self.find_a_place_among(replicas).await };
            let is_new = outcome.is_err() && self.node.ensemble() == 0;
            *self.obstacle.lock() = outcome.err();
            sleep(if is_new { delay } else { WATCH_INTERVAL }).await;
            delay = LONGEST_RETRY_DELAY.min(delay * 3 / 2);
        }
    }

    /// One attempt. The error says what is in the way.
    async fn find_a_place_among(&self, replicas: &Replicas) -> Result<(), String> {
        let roll = replicas.call_roll().await?;
        if self.node.signals.is_leaving.load(Ordering::Relaxed) {
            return Ok(());
        }
        if let ensemble @ 1.. = self.node.ensemble() {
            replicas.check_for_stillbirth(&roll);
            return replicas.join(&roll, ensemble).await;
        }
        match roll.course(replicas.policy)? {
            Course::Join(ensemble) => {
                // A founding member is sent the tree unasked, if it has pledged itself.
                if ensemble != replicas.expected_ensemble() {
                    self.require_no_seed()?;
                }
                replicas.join(&roll, ensemble).await
            }
            Course::Found(peer_infos) => {
                let own = peer_infos.iter().find(|peer_info| peer_info.raft_id == self.node.identity.raft_id);
                let source = founding::decide(own.ok_or("this replica is not listed")?, &peer_infos)?;
                let ensemble = replicas.collect_pledges(&roll).await?;
                self.found(ensemble, &peer_infos, source).await.map_err(|failure| failure.to_string())
            }
        }
    }

    /// A member that joins would be throwing its seed away.
    fn require_no_seed(&self) -> Result<(), String> {
        let Some(BootstrapSnapshot { path, .. }) = &*self.seed.lock() else { return Ok(()) };
        Err(format!(
            "the others already have an ensemble; empty them to start from {}, or delete it to join them",
            path.display()
        ))
    }

    /// A member that was removed may never have been told, and may have been added again. Says so if it is out.
    async fn rejoin(&self) -> Option<String> {
        if self.node.signals.is_leaving.load(Ordering::Relaxed) {
            return None;
        }
        let configured = self.configured();
        let mut peer_infos = self.peers.greet_all(&configured).await.peer_infos;
        peer_infos.retain(|peer_info| peer_info.ensemble == self.node.ensemble());
        match join(&self.node, &self.peers, &configured, &peer_infos).await {
            Err(Some(CallError::NotAMember(cause))) => Some(cause),
            _ => None,
        }
    }

    /// An uncommitted entry that adds a learner may be lost with its leader, so that is not yet a place.
    fn has_a_place(&self) -> bool {
        let own = self.node.identity.raft_id;
        let metrics = self.node.raft.server_metrics().borrow_watched().clone();
        metrics.membership_config.voter_ids().any(|voter| voter == own)
            || metrics.committed_membership_config.get_node(&own).is_some()
    }

    /// One attempt. The error says what is in the way.
    async fn find_a_place(&self) -> Result<(), String> {
        let claimed = self.join_claimants().await;
        if claimed == Some(Ok(())) {
            return Ok(());
        }
        let Greetings { mut peer_infos, absent } = self.peers.greet_all(&self.configured()).await;
        // Taken last, so that it tells of a claim that came meanwhile.
        let own = self.peer_info();
        if founding::has_an_ensemble(&own, &peer_infos)? {
            // A founding member is sent the tree unasked.
            self.require_no_seed()?;
            let joined = join(&self.node, &self.peers, &own.configured, &peer_infos).await;
            return joined.map_err(|refusal| refusal.map(explain_refusal).or(absent).unwrap_or_default());
        }
        // Any member that does not answer may hold the data of an ensemble that already exists.
        if let Some(absent) = absent {
            return Err(format!("{absent}; a new ensemble forms once all its members are up"));
        }
        peer_infos.insert(0, own.clone());
        match founding::decide(&own, &peer_infos) {
            Ok(source) => {
                self.found(random_id(), &peer_infos, source).await.map_err(|failure| failure.to_string())
            }
            Err(obstacle) => Err(claimed.and_then(Result::err).unwrap_or(obstacle)),
        }
    }

    async fn found(&self, ensemble: u64, peer_infos: &[PeerInfo], source: Source<'_>) -> Result<(), Failure> {
        let Source::SeedOf(holder) = source else {
            tracing::info!("forming a new ensemble");
            if let ([_], None) = (peer_infos, &self.replicas) {
                self.founded_alone.write("")?;
            }
            return founder::found_empty(&self.node, ensemble, peer_infos).await;
        };
        let is_own = holder.member_id == self.node.identity.member_id;
        let seed = if is_own { self.open_seed()? } else { self.fetch_seed(holder, ensemble).await? };
        tracing::info!(
            "forming a new ensemble from member {}'s data, up to zxid {:#x}",
            holder.member_id,
            seed.head.zxid
        );
        founder::found_from(&self.node, ensemble, peer_infos, seed).await
    }

    pub(crate) fn open_seed(&self) -> Result<Image, Failure> {
        self.seed.lock().as_ref().ok_or_else(|| Failure::internal("it has no seed"))?.open()
    }

    /// The seed of the observer that sent `holder`.
    async fn fetch_seed(&self, holder: &PeerInfo, ensemble: u64) -> Result<Image, Failure> {
        let own_line = holder.configured.iter().find(|member| member.id == holder.member_id);
        let record = proto::Member { ensemble, ..own_line.cloned().unwrap_or_default() };
        let unfetched =
            |error| Failure::Internal(format!("cannot fetch member {}'s data: {error}", holder.member_id));
        let chunks =
            self.peers.connect(holder.raft_id, &record, Lane::Bulk).fetch_seed().await.map_err(unfetched)?;
        self.snapshots.clone().receive(chunks).await
    }

    /// Tries to join the ensemble that has claimed this member, if one has and this member has no seed to lose.
    async fn join_claimants(&self) -> Option<Result<(), String>> {
        let claimants = self.claims.claimants().filter(|_| self.seed.lock().is_none())?;
        let peer_infos = self.peers.greet_all(&claimants).await.peer_infos;
        let gone = || {
            "an ensemble that has this member no longer answers; to found a new one, start it again"
                .to_owned()
        };
        let joined = join(&self.node, &self.peers, &claimants, &peer_infos).await;
        Some(joined.map_err(|refusal| refusal.map_or_else(gone, explain_refusal)))
    }
}

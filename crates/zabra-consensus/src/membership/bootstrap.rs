//! How a blank data directory becomes a member: by founding an ensemble, or by joining one.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use parking_lot::Mutex;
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
use crate::membership::joining::join;
use crate::raft::convert::Convert;
use crate::raft::node::RaftNode;
use crate::raft::snapshot::Image;
use crate::transport::peers::{Discovery, Lane, Peers};
use crate::transport::snapshot_stream;
use crate::{CallError, Failure, Member};

const FIRST_RETRY_DELAY: Duration = Duration::from_millis(5);
const LONGEST_RETRY_DELAY: Duration = Duration::from_millis(250);

/// How often a member that has a place checks that it still has.
const WATCH_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct Bootstrap {
    pub(crate) node: Arc<RaftNode>,
    pub(crate) peers: Arc<Peers>,
    pub(crate) claims: Claims,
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
        }
    }

    /// Tries until this data directory has a place in an ensemble, and then watches that it keeps it.
    pub(crate) async fn run(self: Arc<Self>, barrier: Arc<ReadBarrier>) {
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
        // Only with the tree safely applied here is the seed of no more use.
        _ = self.node.signals.applied_end.subscribe().wait_for(|&end| end > 0).await;
        if self.seed.lock().take().is_some()
            && let Err(error) = self.directory.remove_seed()
        {
            self.node.signals.alarm.raise(error);
        }
        loop {
            sleep(WATCH_INTERVAL).await;
            let removal = if barrier.is_in_touch() { None } else { self.rejoin().await };
            *self.obstacle.lock() = removal;
        }
    }

    /// A member that was removed may never have been told, and may have been added again. Says so if it is out.
    async fn rejoin(&self) -> Option<String> {
        let configured = self.configured();
        let mut peer_infos = self.peers.discover(&configured).await.peer_infos;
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
        let Discovery { mut peer_infos, absent } = self.peers.discover(&self.configured()).await;
        // Taken last, so that it tells of a claim that came meanwhile.
        let own = self.peer_info();
        if founding::has_an_ensemble(&own, &peer_infos)? {
            // A founding member is sent the tree unasked. Any other would be throwing its seed away.
            if let Some(BootstrapSnapshot { path, .. }) = self.seed.lock().as_ref() {
                return Err(format!(
                    "the others already have an ensemble; empty them to start from {}, or delete it to join them",
                    path.display()
                ));
            }
            let joined = join(&self.node, &self.peers, &own.configured, &peer_infos).await;
            return joined.map_err(|refusal| refusal.map(explain_refusal).or(absent).unwrap_or_default());
        }
        // Any member that does not answer may hold the data of an ensemble that already exists.
        if let Some(absent) = absent {
            return Err(format!("{absent}; a new ensemble forms once all its members are up"));
        }
        peer_infos.insert(0, own.clone());
        match founding::decide(&own, &peer_infos) {
            Ok(source) => self.found(&peer_infos, source).await.map_err(|failure| failure.to_string()),
            Err(obstacle) => Err(claimed.and_then(Result::err).unwrap_or(obstacle)),
        }
    }

    async fn found(&self, peer_infos: &[PeerInfo], source: Source<'_>) -> Result<(), Failure> {
        let Source::SeedOf(holder) = source else {
            tracing::info!("forming a new ensemble");
            if let [_] = peer_infos {
                self.founded_alone.write("")?;
            }
            return founder::found_empty(&self.node, peer_infos).await;
        };
        let is_own = holder.member_id == self.node.identity.member_id;
        let seed = if is_own { self.open_seed()? } else { self.fetch_seed(holder).await? };
        tracing::info!(
            "forming a new ensemble from member {}'s data, up to zxid {:#x}",
            holder.member_id,
            seed.head.zxid
        );
        founder::found_from(&self.node, peer_infos, seed).await
    }

    pub(crate) fn open_seed(&self) -> Result<Image, Failure> {
        self.seed.lock().as_ref().ok_or_else(|| Failure::internal("it has no seed"))?.open()
    }

    /// The seed of the observer that sent `holder`.
    async fn fetch_seed(&self, holder: &PeerInfo) -> Result<Image, Failure> {
        let record = proto::Member { id: holder.member_id, ..proto::Member::default() };
        let unfetched =
            |error| Failure::Internal(format!("cannot fetch member {}'s data: {error}", holder.member_id));
        let chunks =
            self.peers.connect(holder.raft_id, &record, Lane::Bulk).fetch_seed().await.map_err(unfetched)?;
        self.snapshots.clone().receive(chunks).await
    }

    /// Tries to join the ensemble that has claimed this member, if one has and this member has no seed to lose.
    async fn join_claimants(&self) -> Option<Result<(), String>> {
        let claimants = self.claims.claimants().filter(|_| self.seed.lock().is_none())?;
        let peer_infos = self.peers.discover(&claimants).await.peer_infos;
        let gone = || {
            "an ensemble that has this member no longer answers; to found a new one, start it again"
                .to_owned()
        };
        let joined = join(&self.node, &self.peers, &claimants, &peer_infos).await;
        Some(joined.map_err(|refusal| refusal.map_or_else(gone, explain_refusal)))
    }
}

fn explain_refusal(refusal: CallError) -> String {
    format!("cannot join the ensemble: {refusal}")
}

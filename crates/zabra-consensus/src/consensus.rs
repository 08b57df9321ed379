//! One running member.

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use openraft::ReadPolicy;
use openraft::async_runtime::WatchReceiver;
use openraft::impls::ProgressResponder;
use parking_lot::Mutex;
use tokio::sync::watch;
use zabra_host::net::Listener;
use zabra_host::task::{self, Tasks};
use zabra_host::time::{Instant, sleep, timeout, wall_clock_ms};
use zabra_proto::{Batch, MemberIdentity, RenewRequest, RenewResponse};
use zabra_store::{Log, Notes};

use crate::call_error::CallError;
use crate::election::abdication;
use crate::election::backlog::DiskWatch;
use crate::election::failover;
use crate::election::loyalty::{self, Loyalty};
use crate::election::vote_gate;
use crate::election::vote_gate::VoteGate;
use crate::health::divergence;
use crate::health::rollback::Acknowledgements;
use crate::health::view;
use crate::health::view::Leader;
use crate::membership::address_book::{self, AddressBook};
use crate::membership::bootstrap;
use crate::membership::bootstrap_snapshot::BootstrapSnapshot;
use crate::membership::claims;
use crate::membership::claims::Claims;
use crate::membership::reconcile;
use crate::membership::upgrade;
use crate::proposals::flow_control::{FlowControl, REPORT_INTERVAL, TOLERATED_LAG};
use crate::proposals::forwarding;
use crate::raft::compaction;
use crate::raft::compaction::StreamCuts;
use crate::raft::log_store::RaftLog;
use crate::raft::state_machine::{Signals, StateMachine};
use crate::raft::{self, Raft, current_members, ensemble_of};
use crate::transport::peers::{CALL_TIMEOUT, Lane, Peers};
use crate::transport::raft_client::Network;
use crate::transport::secret::Tls;
use crate::transport::service;
use crate::{Config, Failure, Latencies, Machine, MemberFiles, ProposalQueue, Unavailable, View};

/// One running member.
pub struct Consensus {
    pub(crate) config: Config,
    pub(crate) started_at: Instant,
    pub(crate) raft: Raft,
    pub(crate) identity: MemberIdentity,
    pub(crate) log: Arc<Log>,
    pub(crate) notes: Notes,
    pub(crate) address_book: AddressBook,
    pub(crate) peers: Arc<Peers>,
    pub(crate) acknowledgements: Arc<Acknowledgements>,
    pub(crate) vote_gate: Arc<VoteGate>,
    pub(crate) stream_cuts: Arc<StreamCuts>,
    pub(crate) loyalty: Loyalty,
    pub(crate) disk: Arc<DiskWatch>,
    pub(crate) claims: Claims,
    pub(crate) proposals: Arc<ProposalQueue>,
    pub(crate) flow_control: FlowControl,
    pub(crate) signals: Arc<Signals>,
    pub(crate) spool_path: PathBuf,
    /// What keeps this data directory from having a place in an ensemble.
    pub(crate) obstacle: Mutex<Option<String>>,
    pub(crate) seed: Mutex<Option<BootstrapSnapshot>>,
    pub(crate) machine: Arc<dyn Machine>,
    pub(crate) last_renewal: Mutex<Option<Instant>>,
    lag_reporter: tokio::sync::Mutex<()>,
    /// On the leader, held from reading the members until a change of them is committed.
    pub(crate) member_changes: tokio::sync::Mutex<()>,
    /// It outlives the task that updates it, so that no wait for a change ends at once when Raft has stopped.
    pub(crate) view: watch::Sender<View>,
}

/// A leader's word, backed by a quorum, that sessions live.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Renewal {
    /// The sessions that it did not renew.
    pub refused: Vec<i64>,
}

/// How far a member has come.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    /// Log entries that it holds or knows to be committed, and has not applied.
    pub unapplied_entries: u64,
    /// From an entry's arrival at the log to its being synced.
    pub syncs: Latencies,
    /// From sealing a batch of this member's writes to seeing it applied.
    pub commits: Latencies,
    /// Writing a checkpoint.
    pub checkpoints: Latencies,
    /// How often it has learned of a new leader.
    pub leader_changes: u64,
    /// How often its digest has differed from another member's.
    pub digest_mismatches: u64,
    /// Snapshots taken from a leader since it started.
    pub snapshots_installed: u64,
    /// On a leader: the ids of the other members that answer, keep up and, unless they are observers, vote.
    pub in_step: Vec<u64>,
}

impl Consensus {
    /// Starts replicating, for as long as `tasks` run. `listener` is the peer port, which a single node does without.
    pub async fn start(
        config: &Config,
        storage: &MemberFiles,
        listener: Option<Listener>,
        machine: Arc<dyn Machine>,
        proposals: Arc<ProposalQueue>,
        tasks: &mut Tasks,
    ) -> Result<Arc<Self>, Failure> {
        let tls = config.secret.as_ref().map(Tls::new).transpose()?;
        let signals = Arc::new(Signals::default());
        let network = Network {
            signals: signals.clone(),
            peers: Arc::new(Peers::new(tls.clone(), config.members.clone())),
            acknowledgements: Arc::default(),
            vote_gate: Arc::default(),
            stream_cuts: Arc::default(),
        };
        let log = RaftLog { log: storage.log.clone(), signals: signals.clone() };
        let state = StateMachine::new(
            storage,
            machine.clone(),
            proposals.clone(),
            signals.clone(),
            config.checkpoint_bytes,
        );
        let raft =
            Raft::new(storage.identity.raft_id, raft::settings(config)?, network.clone(), log, state).await;
        let raft = raft.map_err(|error| signals.alarm.first().unwrap_or_else(|| Failure::internal(error)))?;
        // Raft publishes its membership only once it runs, and until then this member would look blank.
        raft.is_initialized().await.map_err(Failure::internal)?;
        let view = watch::Sender::new(View::of(&raft.server_metrics().borrow_watched()));
        let consensus = Arc::new(Self {
            config: config.clone(),
            started_at: Instant::now(),
            raft,
            identity: storage.identity,
            log: storage.log.clone(),
            notes: storage.notes.clone(),
            address_book: AddressBook::new(storage.directory.addresses()),
            peers: network.peers,
            acknowledgements: network.acknowledgements,
            vote_gate: network.vote_gate,
            stream_cuts: network.stream_cuts,
            loyalty: Loyalty::default(),
            disk: Arc::default(),
            claims: Claims::default(),
            proposals,
            flow_control: FlowControl::new(Instant::now()),
            signals,
            spool_path: storage.directory.spool_path(),
            obstacle: Mutex::new(None),
            seed: Mutex::new(BootstrapSnapshot::find(&storage.directory)?),
            machine,
            last_renewal: Mutex::new(None),
            lag_reporter: tokio::sync::Mutex::default(),
            member_changes: tokio::sync::Mutex::default(),
            view,
        });

        if let Some((listener, tls)) = listener.zip(tls) {
            tasks.spawn(service::listen(consensus.clone(), listener, tls));
            tasks.spawn(claims::run(consensus.clone()));
            tasks.spawn(address_book::run(consensus.clone()));
        }
        tasks.spawn(view::run(consensus.clone()));
        tasks.spawn(vote_gate::run(consensus.clone()));
        tasks.spawn(bootstrap::run(consensus.clone()));
        tasks.spawn(forwarding::run(consensus.clone()));
        tasks.spawn(reconcile::run(consensus.clone()));
        tasks.spawn(upgrade::run(consensus.clone()));
        tasks.spawn(divergence::run(consensus.clone()));
        tasks.spawn(consensus.disk.clone().run(storage.log.clone()));
        tasks.spawn(loyalty::run(consensus.clone()));
        tasks.spawn(abdication::run(consensus.clone()));
        tasks.spawn(compaction::request_checkpoints(consensus.clone()));
        tasks.spawn(compaction::purge_log(consensus.clone()));
        Ok(consensus)
    }

    /// Goes on counting digest mismatches from where `earlier` stopped, so that healing does not hide its cause.
    pub fn inherit_mismatches(&self, earlier: &Self) {
        let mismatches = earlier.signals.digests.mismatches.load(Ordering::Relaxed);
        self.signals.digests.mismatches.fetch_add(mismatches, Ordering::Relaxed);
    }

    /// The ensemble as this member sees it, and every change to that.
    pub fn view(&self) -> watch::Receiver<View> {
        self.view.subscribe()
    }

    pub(crate) fn ensemble(&self) -> u64 {
        ensemble_of(self.raft.server_metrics().borrow_watched().membership_config.membership())
    }

    pub(crate) fn is_member(&self) -> bool {
        self.view.borrow().membership.get_node(&self.identity.raft_id).is_some()
    }

    /// Whether a leader with a quorum has lately confirmed this member.
    pub(crate) fn is_in_touch(&self) -> bool {
        self.last_renewal.lock().is_some_and(|renewal| renewal.elapsed() < CALL_TIMEOUT)
    }

    /// Why this member must serve nothing from its tree, not even without a quorum, if there is a reason.
    pub fn objection(&self) -> Option<String> {
        let failure = self.signals.alarm.first().map(|failure| failure.to_string());
        failure.or_else(|| self.claims.rival.lock().clone()).or_else(|| divergence::objection(self))
    }

    /// Waits until this member has applied all that a leader with a quorum had committed when it was called.
    pub async fn read_barrier(&self) -> Result<(), Unavailable> {
        self.renew(Vec::new()).await.map(drop)
    }

    /// Has a leader with a quorum renew `sessions`. It is a [read barrier](Self::read_barrier) too.
    pub async fn renew(&self, sessions: Vec<i64>) -> Result<Renewal, Unavailable> {
        let mut view = self.view();
        let leader = view.borrow_and_update().leader.clone().filter(|_| self.is_member());
        let leader = leader.ok_or_else(|| Unavailable("none is known".to_owned()))?;
        let confirmed = async {
            let RenewResponse { refused, committed_index, mark, backlog_bytes } =
                self.ask_to_renew(&leader, sessions).await?;
            self.loyalty.note_leaders_backlog(backlog_bytes);
            let needed_index = mark.map_or(committed_index, |mark| mark.index.max(committed_index));
            let mut applied_end = self.signals.applied_end.subscribe();
            tokio::select! {
                biased;
                _ = applied_end.wait_for(|&end| end > needed_index) => {}
                never = self.report_lag(&leader) => match never {},
            }
            if let Some(mark) = mark {
                self.signals.digests.compare(mark);
            }
            self.signals.digests.undisputed().await;
            if let Some(objection) = self.objection() {
                return Err(CallError::Refused(objection));
            }
            *self.last_renewal.lock() = Some(Instant::now());
            Ok(Renewal { refused })
        };
        tokio::select! {
            outcome = timeout(CALL_TIMEOUT, confirmed) => match outcome {
                Ok(answered) => answered.map_err(|error: CallError| Unavailable(error.to_string())),
                Err(_) => Err(Unavailable("it was not confirmed in time".to_owned())),
            },
            _ = view.wait_for(|view| view.leader.as_ref() != Some(&leader)) => Err(Unavailable("it changed".to_owned())),
        }
    }

    /// Once the wait for applying has grown long, keeps telling the leader so. Only a voter with clients to keep may
    /// slow the others down, and the leader cannot get ahead of itself.
    async fn report_lag(&self, leader: &Leader) -> Infallible {
        let own = self.identity.raft_id;
        let mut applied_end = self.signals.applied_end.subscribe();
        sleep(TOLERATED_LAG).await;
        let is_voter = self.view.borrow().membership.voter_ids().any(|voter| voter == own);
        let has_clients = || self.is_in_touch() && self.machine.summary().local_sessions > 0;
        let _sole_reporter = self.lag_reporter.lock().await;
        // A member that applies nothing at all would gain nothing from a slower leader.
        while applied_end.changed().await.is_ok() && is_voter && leader.raft_id != own && has_clients() {
            let report = self
                .peers
                .connect(leader.raft_id, &leader.record, Lane::Control)
                .renew(RenewRequest { is_behind: true, ..RenewRequest::default() });
            // The answer takes a quorum, and nothing depends on it.
            task::detach(report);
            sleep(REPORT_INTERVAL).await;
        }
        std::future::pending().await
    }

    async fn ask_to_renew(&self, leader: &Leader, sessions: Vec<i64>) -> Result<RenewResponse, CallError> {
        if leader.raft_id == self.identity.raft_id {
            return self.renew_as_leader(&sessions).await;
        }
        let request = RenewRequest { sessions, is_behind: false, mark: self.signals.digests.latest() };
        self.peers.connect(leader.raft_id, &leader.record, Lane::Control).renew(request).await
    }

    pub(crate) async fn renew_as_leader(&self, sessions: &[i64]) -> Result<RenewResponse, CallError> {
        let confirmed =
            self.raft.ensure_linearizable(ReadPolicy::ReadIndex).await.map_err(CallError::refused)?;
        let refused = self.machine.renew(confirmed.committed_leader_id().term, sessions);
        let backlog_bytes = self.log.bytes_from(confirmed.index() + 1);
        Ok(RenewResponse {
            refused,
            committed_index: confirmed.index(),
            backlog_bytes,
            mark: self.signals.digests.latest(),
        })
    }

    /// Appends commands that only the leader of `term` may decide on, and says whether they were applied.
    /// They are never sent again, so a later leader is not bound by what this one thought.
    pub async fn propose_as_leader(&self, term: u64, commands: Vec<u8>) -> bool {
        let batch = Batch { time_ms: wall_clock_ms(), commands: commands.into(), ..Batch::default() };
        let (responder, outcome) = ProgressResponder::complete_only();
        let leader = openraft::type_config::alias::CommittedLeaderIdOf::<raft::Types>::new(term);
        self.raft.write(batch).with_leader(leader).responder(responder).await.is_ok()
            && matches!(outcome.await, Ok(Ok(_)))
    }

    /// How far this member has come.
    pub fn progress(&self) -> Progress {
        let metrics = self.raft.metrics().borrow_watched().clone();
        let known = metrics.last_log_index.max(metrics.cluster_committed.map(|id| id.index));

        let members = current_members(metrics.membership_config.membership()).into_iter();
        let committed = &metrics.committed_membership_config;
        let has_its_seat =
            |raft_id| matches!(&committed.get_joint_config()[..], [voters] if voters.contains(&raft_id));
        let in_step = members.filter(|&(raft_id, member)| {
            raft_id != metrics.id
                && (member.observer || has_its_seat(raft_id))
                && reconcile::is_caught_up(&metrics, raft_id)
        });
        Progress {
            unapplied_entries: known
                .unwrap_or(0)
                .saturating_sub(metrics.last_applied.map_or(0, |id| id.index)),
            syncs: self.signals.sync_latency.read(),
            commits: self.proposals.commit_latency.read(),
            checkpoints: self.signals.checkpoint_latency.read(),
            leader_changes: self.signals.leader_changes.load(Ordering::Relaxed),
            digest_mismatches: self.signals.digests.mismatches.load(Ordering::Relaxed),
            snapshots_installed: self.signals.snapshots_installed.load(Ordering::Relaxed),
            in_step: in_step.map(|(_, member)| member.id).collect(),
        }
    }

    /// In words, why this member is not in touch with a leader.
    pub async fn diagnose(&self) -> String {
        if let Some(obstacle) = self.objection().or_else(|| self.obstacle.lock().clone()) {
            return obstacle;
        }
        let view = self.view.borrow().clone();
        let members = self.known_members().into_iter().map(|(_, record)| record).collect();
        let (peer_infos, absent) = bootstrap::discover_peers(self, members).await;
        let is_foreign = |ensemble| ensemble != 0 && ensemble != self.ensemble() && self.ensemble() != 0;
        let foreign = peer_infos.iter().find(|peer_info| is_foreign(peer_info.ensemble));
        let foreign =
            foreign.map(|peer_info| format!("member {} belongs to another ensemble", peer_info.member_id));
        foreign.or(absent).unwrap_or_else(|| match view.leader_id() {
            Some(leader) => format!("catching up with member {leader}"),
            None => "no leader has been elected".to_owned(),
        })
    }

    /// Waits until this member stops by itself, and says why.
    pub async fn failure(&self) -> Failure {
        self.signals.alarm.raised().await
    }

    /// If this member leads, hands that over to another.
    pub async fn hand_over(&self) {
        failover::hand_over(self).await;
    }

    /// Stops replicating, and gives up any checkpoint in progress.
    pub async fn shut_down(&self) {
        self.signals.is_stopping.store(true, Ordering::Relaxed);
        _ = timeout(CALL_TIMEOUT / 4, self.raft.shutdown()).await;
    }
}

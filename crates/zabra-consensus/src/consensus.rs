//! One running member: how it is put together, and what it offers the server.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;
use futures_util::Stream;
use openraft::LogIdOptionExt;
use openraft::async_runtime::WatchReceiver;
use openraft::storage::RaftLogStorage;
use parking_lot::Mutex;
use tokio::sync::watch;
use zabra_host::net::{Listener, Socket};
use zabra_host::task::Tasks;
use zabra_host::time::{Instant, timeout};
use zabra_proto::admin_request::Kind;
use zabra_proto::{self as proto, ClusterStatus};

use crate::answers::Parts;
use crate::election::discontent::Discontent;
use crate::election::first_votes::FirstVotes;
use crate::election::loyalty::Loyalty;
use crate::election::{abdication, failover};
use crate::forwarding::Forwarder;
use crate::health::disk::DiskWatch;
use crate::health::read_barrier::ReadBarrier;
use crate::health::rollback::RollbackCheck;
use crate::health::status::Reporter;
use crate::health::{disk_space, divergence};
use crate::membership::address_book::AddressBook;
use crate::membership::bootstrap::Bootstrap;
use crate::membership::bootstrap_snapshot::BootstrapSnapshot;
use crate::membership::changes::Changes;
use crate::membership::claims::{self, Claims};
use crate::membership::own_lines::OwnLines;
use crate::membership::replicas::Replicas;
use crate::membership::{line_keeper, reconcile, steward, upgrade};
use crate::proposals::flow_control::FlowControl;
use crate::raft::capacity::Capacities;
use crate::raft::compaction;
use crate::raft::node::{Raft, RaftNode};
use crate::raft::settings::settings;
use crate::raft::signals::Signals;
use crate::transport::callee::Callee;
use crate::transport::peers::{Greetings, Peers};
use crate::transport::raft_client::Network;
use crate::transport::service::{self, Service};
use crate::transport::snapshot_stream;
use crate::transport::tunnel::{self, Arrivals, Tunnel};
use crate::{
    AdminRequest, CallError, Config, Failure, Health, Machine, MemberFiles, Progress, ProposalQueue, Renewal,
    Unavailable, View,
};

/// How long Raft has to stop.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_millis(500);

/// One running member.
pub struct Consensus(Arc<Service<Parts>>);

async fn start_raft(
    config: &Config,
    files: &MemberFiles,
    machine: Arc<dyn Machine>,
    proposals: Arc<ProposalQueue>,
    peers: Arc<Peers>,
) -> Result<RaftNode, Failure> {
    let signals = Arc::new(Signals::default());
    let (mut log, mut state) =
        files.for_raft(machine.clone(), proposals, signals.clone(), config.checkpoint_bytes);
    let committed = log.read_committed().await.map_err(|error| signals.alarm.cause_of(error))?;
    state.replay(&mut log, committed.next_index()).await?;
    let network =
        Network { peers, signals: signals.clone(), machine: machine.clone(), config: config.clone() };
    let raft = Raft::new(files.identity.raft_id, settings(config)?, network, log, state).await;
    let raft = raft.map_err(|error| signals.alarm.cause_of(error))?;
    // Raft publishes its membership only once it runs, and until then this member would look blank.
    raft.is_initialized().await.map_err(Failure::internal)?;
    let view = watch::Sender::new(View::of(&raft.server_metrics().borrow_watched()));
    Ok(RaftNode {
        config: config.clone(),
        identity: files.identity,
        started_at: Instant::now(),
        raft,
        log: files.log.clone(),
        capacities: Capacities::default(),
        machine,
        signals,
        view,
    })
}

impl Consensus {
    /// Starts replicating, for as long as `tasks` run. `listener` is the peer port.
    pub async fn start(
        config: &Config,
        files: &MemberFiles,
        listener: Listener,
        machine: Arc<dyn Machine>,
        proposals: Arc<ProposalQueue>,
        tasks: &mut Tasks,
    ) -> Result<Arc<Self>, Failure> {
        let peers = Arc::new(Peers::new(config)?);
        let node = Arc::new(start_raft(config, files, machine, proposals.clone(), peers.clone()).await?);
        peers.follow(node.view().membership.membership());
        tasks.spawn(node.clone().keep_view_current());
        tasks.spawn(compaction::request_checkpoints(node.clone()));

        let barrier = Arc::new(ReadBarrier::new(node.clone(), peers.clone()));
        let reporter =
            Arc::new(Reporter { node: node.clone(), peers: peers.clone(), barrier: barrier.clone() });
        let disk = Arc::new(DiskWatch::default());
        let rollback =
            Arc::new(RollbackCheck::new(node.clone(), files.notes.older_copy.clone(), files.entry_to_reach)?);
        tasks.spawn(rollback.clone().run(barrier.clone()));
        tasks.spawn(disk.clone().run(files.log.clone()));
        tasks.spawn(disk_space::watch(node.clone(), barrier.clone()));
        tasks.spawn(divergence::run(node.clone(), reporter.clone()));

        let loyalty = Arc::new(Loyalty::default());
        let discontent = Discontent {
            node: node.clone(),
            peers: peers.clone(),
            barrier: barrier.clone(),
            proposals: proposals.clone(),
            disk: disk.clone(),
            loyalty: loyalty.clone(),
        };
        tasks.spawn(discontent.run());
        let first_votes = FirstVotes {
            node: node.clone(),
            peers: peers.clone(),
            barrier: barrier.clone(),
            rollback: rollback.clone(),
            doubt: files.notes.doubt.clone(),
        };
        tasks.spawn(first_votes.run());
        tasks.spawn(abdication::run(node.clone(), peers.clone(), disk.clone()));

        let flow_control = Arc::new(FlowControl::new(Instant::now()));
        tasks.spawn(compaction::purge_log(node.clone(), flow_control.clone()));
        let forwarder =
            Arc::new(Forwarder { node: node.clone(), peers: peers.clone(), proposals, flow_control });
        tasks.spawn(forwarder.clone().run(loyalty.clone()));

        let address_book = Arc::new(AddressBook::new(files.directory.addresses()));
        let snapshots = Arc::new(files.snapshot_receiver(node.signals.clone()));
        tasks.spawn(snapshots.clone().drop_leftovers());
        let lines = Arc::new(OwnLines::new(node.clone(), files.notes.server_lines.clone()));
        let bootstrap = Arc::new(Bootstrap {
            node: node.clone(),
            peers: peers.clone(),
            barrier: barrier.clone(),
            lines: lines.clone(),
            replicas: Replicas::new(node.clone(), peers.clone()),
            claims: Claims::new(node.clone(), address_book.clone(), files.notes.founded_alone.clone()),
            disk,
            founded_alone: files.notes.founded_alone.clone(),
            directory: files.directory.clone(),
            snapshots: snapshots.clone(),
            seed: Mutex::new(BootstrapSnapshot::find(&files.directory)?),
            obstacle: Mutex::default(),
        });
        let changes = Arc::new(Changes {
            node: node.clone(),
            peers: peers.clone(),
            barrier: barrier.clone(),
            reporter: reporter.clone(),
            turn: tokio::sync::Mutex::default(),
        });
        if config.listing.is_none() {
            tasks.spawn(lines.clone().run());
            tasks.spawn(line_keeper::run(changes.clone(), lines));
        }
        if let Some(policy) = config.voter_policy {
            tasks.spawn(steward::run(node.clone(), barrier.clone(), policy));
        }
        tasks.spawn(bootstrap.clone().run());
        tasks.spawn(reconcile::run(node.clone()));
        tasks.spawn(upgrade::run(node.clone(), peers.clone()));

        let callee =
            Parts { node, peers, barrier, reporter, rollback, loyalty, forwarder, bootstrap, changes };
        let service = Arc::new(Service { callee, snapshots, tunnels: Arrivals::default() });
        let Parts { node, peers, barrier, .. } = &service.callee;
        if let Some(tls) = peers.tls.clone() {
            tasks.spawn(service::listen(service.clone(), listener, tls));
            tasks.spawn(claims::run(node.clone(), peers.clone(), barrier.clone()));
            tasks.spawn(address_book.run(node.clone(), peers.clone()));
        }
        Ok(Arc::new(Self(service)))
    }

    fn parts(&self) -> &Parts {
        &self.0.callee
    }

    fn node(&self) -> &RaftNode {
        &self.parts().node
    }

    /// Goes on counting digest mismatches from where `earlier` stopped, so that healing does not hide its cause.
    pub fn inherit_mismatches(&self, earlier: &Self) {
        let mismatches = earlier.node().signals.digests.mismatches.load(Ordering::Relaxed);
        self.node().signals.digests.mismatches.fetch_add(mismatches, Ordering::Relaxed);
    }

    /// The ensemble as this member sees it, and every change to that.
    pub fn view(&self) -> watch::Receiver<View> {
        self.node().view.subscribe()
    }

    /// Why this member must serve nothing from its tree, not even without a quorum, if there is a reason.
    pub fn objection(&self) -> Option<String> {
        self.node().signals.objection()
    }

    /// Waits until this member has applied all that a leader with a quorum had committed when it was called.
    pub async fn read_barrier(&self) -> Result<(), Unavailable> {
        self.parts().barrier.pass().await
    }

    /// Has a leader with a quorum renew `sessions`. It is a [read barrier](Self::read_barrier) too.
    pub async fn renew(&self, sessions: Vec<i64>) -> Result<Renewal, Unavailable> {
        self.parts().barrier.renew(sessions).await
    }

    /// Appends commands that only the leader of `term` may decide on, and says whether they were applied.
    /// They are never sent again, so a later leader is not bound by what this one thought.
    pub async fn propose_as_leader(&self, term: u64, commands: Vec<u8>) -> bool {
        self.node().propose_as_leader(term, commands).await
    }

    /// Has the leader carry out `request`.
    pub async fn execute(&self, request: AdminRequest) -> Result<(), CallError> {
        self.parts().changes.execute(request.into_proto()).await
    }

    /// Has this member removed, and keeps it from asking for a place again. With `only_if_spare`, it is refused if the
    /// ensemble would have fewer voters.
    pub async fn leave(&self, only_if_spare: bool) -> Result<(), CallError> {
        self.node().signals.is_leaving.store(true, Ordering::Relaxed);
        if self.node().ensemble() == 0 {
            return Ok(());
        }
        let leave = proto::Leave { member_id: self.node().identity.member_id, only_if_spare };
        self.parts()
            .changes
            .execute(proto::AdminRequest { kind: Some(Kind::Leave(leave)), relayed: false })
            .await
    }

    /// The bytes of a snapshot that holds every write acknowledged before the call, and an estimate of their number.
    pub async fn backup(&self) -> Result<(impl Stream<Item = Bytes> + Send + use<>, u64), CallError> {
        let chunks = snapshot_stream::chunks(self.parts().back_up().await?);
        Ok((chunks, self.node().machine.summary().stored_bytes))
    }

    /// Opens a connection for a client in this process to another member that serves, and gives that member's id.
    pub async fn open_tunnel(&self) -> io::Result<(Tunnel, u64)> {
        tunnel::open(self.node(), &self.parts().peers).await
    }

    /// Waits for such a connection from another member, and says where it is from.
    pub async fn accept_tunnel(&self) -> Option<(Tunnel, SocketAddr)> {
        self.0.tunnels.next().await
    }

    /// What is wrong with this member or with the others, short of being out of touch.
    pub fn health(&self) -> Health {
        let Parts { node, barrier, bootstrap, .. } = self.parts();
        Health::of(node, barrier, &bootstrap.disk)
    }

    /// Serves an operator who has sent [`OPERATOR_WORD`](crate::OPERATOR_WORD) on the client port.
    pub async fn serve_operator(&self, socket: Socket) -> io::Result<()> {
        let Some(tls) = &self.parts().peers.tls else { return Ok(()) };
        service::serve_operator(self.0.clone(), socket, tls).await
    }

    /// How far this member has come.
    pub fn progress(&self) -> Progress {
        Progress::of(self.node(), &self.parts().forwarder.proposals)
    }

    /// Asks every member how it is doing.
    pub async fn cluster_status(&self) -> ClusterStatus {
        self.parts().reporter.cluster_status().await
    }

    /// In words, why this member is not in touch with a leader.
    pub async fn diagnose(&self) -> String {
        let Parts { node, peers, bootstrap, .. } = self.parts();
        if let Some(obstacle) = self.objection().or_else(|| bootstrap.obstacle.lock().clone()) {
            return obstacle;
        }
        let view = node.view();
        let members: Vec<_> = node.known_members().into_iter().map(|(_, record)| record).collect();
        let Greetings { peer_infos, absent } = peers.greet_all(&members).await;
        let is_foreign = |ensemble| ensemble != 0 && ensemble != node.ensemble() && node.ensemble() != 0;
        let foreign = peer_infos.iter().find(|peer_info| is_foreign(peer_info.ensemble));
        let foreign =
            foreign.map(|peer_info| format!("member {} belongs to another ensemble", peer_info.member_id));
        let cause = foreign.or(absent).unwrap_or_else(|| match view.leader_id() {
            Some(leader) => format!("catching up with member {leader}"),
            None => "no leader has been elected".to_owned(),
        });
        match bootstrap.lines.advice() {
            Some(advice) => format!("{cause}; {advice}"),
            None => cause,
        }
    }

    /// Waits until this member stops by itself, and says why.
    pub async fn failure(&self) -> Failure {
        self.node().signals.alarm.raised().await
    }

    /// If this member leads, hands that over to another.
    pub async fn hand_over(&self) {
        failover::hand_over(self.node()).await;
    }

    /// Stops replicating, and gives up any checkpoint in progress.
    pub async fn shut_down(&self) {
        self.node().signals.is_stopping.store(true, Ordering::Relaxed);
        _ = timeout(SHUTDOWN_TIMEOUT, self.node().raft.shutdown()).await;
    }
}

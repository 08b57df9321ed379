//! A node's own thread: it opens everything, runs until told to stop, and closes everything.

use std::net::SocketAddr;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Weak};

use futures_util::FutureExt;
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};
use zabra_client::transport::Closer;
use zabra_consensus::{Consensus, Failure, MemberFiles, ProposalQueue};
use zabra_host::net::Listener;
use zabra_host::task::{Spawner, Tasks};
use zabra_host::thread::start_executor;
use zabra_server::{Ports, Replica, Server};
use zabra_store::DataDirectory;

use crate::handle::Servers;
#[cfg(feature = "import")]
use crate::import::import_if_due;
use crate::listeners::Listeners;
use crate::moving_port::MovingPort;
use crate::plan::Plan;
use crate::{NodeError, NodeErrorKind};

/// What the host holds of a node that has started.
pub(crate) struct Started {
    pub(crate) id: u64,
    pub(crate) servers: Arc<Servers>,
    pub(crate) spawner: Spawner,
    pub(crate) peer_port: Weak<MovingPort>,
    pub(crate) http_address: Option<SocketAddr>,
    pub(crate) clients: Clients,
}

/// The node's in-process clients.
pub(crate) type Clients = Arc<Mutex<Vec<Closer>>>;

/// How a node is to stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stop {
    /// After closing its clients' sessions and handing over its leadership.
    Gracefully,
    /// With no word to anyone.
    Abruptly,
}

/// Runs a node to its end. `ended` is called once its threads, ports and files are all released.
pub(crate) fn start(
    mut plan: Plan,
    started: oneshot::Sender<Started>,
    stop: oneshot::Receiver<Stop>,
    ended: impl FnOnce(Result<(), NodeError>) + Send + 'static,
) -> Result<(), NodeError> {
    let name =
        if plan.config.listing.is_some() { "zabra".to_owned() } else { format!("zabra-{}", plan.config.id) };
    let threads = plan.threads;
    let main = async move || {
        let mut lock = None;
        let run = async {
            let directory = DataDirectory::lock(&plan.config.data_dir, &plan.config.log_dir);
            let directory =
                lock.insert(Arc::new(directory.map_err(|error| NodeError::from_failure(error.into()))?));
            plan.config.identify(directory).map_err(|error| NodeError::from_failure(error.into()))?;
            import_if_due(&plan.config, directory)?;
            serve(&Arc::new(plan), directory, started, stop).await
        };
        let outcome = AssertUnwindSafe(run).catch_unwind().await.unwrap_or_else(|_| Err(panicked()));
        move || {
            // Only now, because the lock must outlast every task.
            if let Some(directory) = lock {
                directory.unlock();
            }
            ended(outcome);
        }
    };
    start_executor(name, threads, main).map_err(|error| NodeError::new(NodeErrorKind::Internal, error))
}

fn panicked() -> NodeError {
    NodeError::new(NodeErrorKind::Internal, "the node panicked")
}

/// Serves until the node is stopped or fails. If the other members show that its data is wrong, it starts over.
async fn serve(
    plan: &Arc<Plan>,
    directory: &Arc<DataDirectory>,
    started: oneshot::Sender<Started>,
    mut stop: oneshot::Receiver<Stop>,
) -> Result<(), NodeError> {
    let Some(mut data) = Data::open(plan, directory, &mut stop).await? else { return Ok(()) };
    let listeners = Arc::new(Listeners::bind(plan).await?);
    let mut tasks = Tasks::default();
    let mut server = data.start(plan, &listeners, &mut tasks).await?;
    let (servers, clients) = (watch::Sender::new(server.clone()), Clients::default());
    _ = started.send(Started {
        id: plan.config.id,
        servers: Arc::new(servers.subscribe()),
        spawner: Spawner::current(),
        peer_port: Arc::downgrade(&listeners.peers),
        http_address: listeners.http.as_ref().map(|listener| listener.address()),
        clients: clients.clone(),
    });
    loop {
        let failure = tokio::select! {
            biased;
            failure = server.consensus().failure() => failure,
            () = tasks.until_panic() => return Err(panicked()),
            how = &mut stop => {
                shut_down(&server, &clients, how.unwrap_or(Stop::Gracefully)).await;
                return Ok(());
            }
        };
        give_up(&server, data.files, failure).await.map_err(NodeError::from_failure)?;
        // Until the data is open again, the old server says on every port that it is not serving, and why.
        let Some(reopened) = Data::open(plan, directory, &mut stop).await? else { return Ok(()) };
        tasks.shut_down().await;
        data = reopened;
        let earlier = std::mem::replace(&mut server, data.start(plan, &listeners, &mut tasks).await?);
        server.consensus().inherit_mismatches(earlier.consensus());
        servers.send_replace(server.clone());
    }
}

pub(crate) async fn close_clients(clients: &Clients) {
    let clients = std::mem::take(&mut *clients.lock());
    join_all(clients.iter().map(Closer::close)).await;
}

async fn shut_down(server: &Server, clients: &Clients, how: Stop) {
    if how == Stop::Gracefully {
        close_clients(clients).await;
        server.consensus().hand_over().await;
    }
    server.stop_serving();
    server.consensus().shut_down().await;
}

/// Stops a member that has failed. If starting over can heal it, this prepares the files for that, and otherwise it
/// returns the failure.
async fn give_up(server: &Server, files: MemberFiles, failure: Failure) -> Result<(), Failure> {
    server.stop_serving();
    let prepared = match &failure {
        Failure::Distrusted(cause) => files.distrust(cause),
        Failure::OlderCopy(lack) => files.mark_as_older_copy(lack),
        Failure::Superseded(_) => files.abandon(),
        Failure::Stillborn => files.renew(),
        _ => Err(failure.clone()),
    };
    if prepared.is_ok() {
        tracing::error!("{failure}");
        server.consensus().hand_over().await;
    }
    server.consensus().shut_down().await;
    prepared
}

/// A member's open files, and the tree that has been loaded from them.
struct Data {
    files: MemberFiles,
    replica: Arc<Replica>,
    proposals: Arc<ProposalQueue>,
}

impl Data {
    /// `None` if the node is stopped meanwhile.
    async fn open(
        plan: &Plan,
        directory: &Arc<DataDirectory>,
        stop: &mut oneshot::Receiver<Stop>,
    ) -> Result<Option<Self>, NodeError> {
        let proposals = Arc::new(ProposalQueue::default());
        let replica = Arc::new(Replica::new(plan.settings.clone(), proposals.clone()));
        let opened = tokio::select! {
            opened = MemberFiles::open(&plan.config, directory.clone(), &*replica) => opened,
            _ = stop => return Ok(None),
        };
        Ok(Some(Self { files: opened.map_err(NodeError::from_failure)?, replica, proposals }))
    }

    /// Replicates the data and serves it, for as long as `tasks` run.
    async fn start(
        &self,
        plan: &Arc<Plan>,
        listeners: &Arc<Listeners>,
        tasks: &mut Tasks,
    ) -> Result<Arc<Server>, NodeError> {
        let Self { files, replica, proposals } = self;
        let ports = Ports::plain(listeners.clients.clone().map(|port| port as Listener));
        #[cfg(feature = "tls")]
        let ports = Ports { secure: listeners.tls_clients.clone(), tls: plan.tls.clone(), ..ports };
        let peers = listeners.peers.clone();
        let consensus =
            Consensus::start(&plan.config, files, peers, replica.clone(), proposals.clone(), tasks).await;
        let consensus = consensus.map_err(NodeError::from_failure)?;
        tasks.spawn(listeners.clone().follow(plan.clone(), consensus.view()));
        let server = Server::start(plan.config.clone(), replica.clone(), consensus, ports, tasks);
        #[cfg(feature = "http")]
        if let Some(listener) = listeners.http.clone() {
            tasks.spawn(zabra_server::serve_http(server.clone(), listener));
        }
        Ok(server)
    }
}

/// Starting empty beside ZooKeeper's data would look to clients as if all of it were lost.
#[cfg(not(feature = "import"))]
fn import_if_due(config: &zabra_consensus::Config, directory: &DataDirectory) -> Result<(), NodeError> {
    let is_new = directory.is_blank().unwrap_or(false) && !directory.has_seed().unwrap_or(false);
    match [&config.data_dir, &config.log_dir]
        .map(|path| path.join("version-2"))
        .iter()
        .find(|path| is_new && zabra_host::fs::exists(path).unwrap_or(false))
    {
        Some(path) => Err(NodeError::configuration(format!(
            "{} is ZooKeeper's, and needs the `import` feature",
            path.display()
        ))),
        None => Ok(()),
    }
}

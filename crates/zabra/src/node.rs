use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{oneshot, watch};
use zabra_client::transport::{Closer, connect_through};
use zabra_consensus::{Role, Secret};
use zabra_host::task::TaskError;
use zabra_host::time::timeout;
use zabra_server::Server;
use zabra_wire::ConnectRequest;

use crate::in_process::NodeDialer;
use crate::plan::Plan;
use crate::runner::{self, Started, Stop};
use crate::{Client, Connector, Error, MemberStatus, NodeError, NodeErrorKind};

/// One member of an ensemble, running inside this process.
///
/// It has threads of its own, so a host that blocks its runtime costs it neither leadership nor sessions.
/// Dropping it starts a shutdown; [`Node::shutdown`] also waits for the end of it.
pub struct Node {
    id: u64,
    started: Started,
    stop: oneshot::Sender<Stop>,
    ending: Ending,
}

/// How the node's thread ended, once it has.
#[derive(Clone)]
struct Ending(watch::Receiver<Option<Result<(), NodeError>>>);

impl Ending {
    async fn outcome(mut self) -> Result<(), NodeError> {
        self.0.wait_for(Option::is_some).await.ok().and_then(|outcome| outcome.clone()).unwrap_or(Ok(()))
    }

    async fn cause(self) -> NodeError {
        self.outcome().await.err().unwrap_or_else(NodeError::stopped)
    }
}

/// The text of a new secret for an ensemble.
pub fn generate_secret() -> Result<String, NodeError> {
    Secret::generate().map_err(NodeError::from_failure)
}

impl Node {
    pub(crate) async fn start(plan: Plan) -> Result<Self, NodeError> {
        let id = plan.config.id;
        let (started_sender, started) = oneshot::channel();
        let (stop, stop_receiver) = oneshot::channel();
        let (ended, ending) = watch::channel(None);
        runner::start(plan, started_sender, stop_receiver, move |outcome| {
            drop(ended.send_replace(Some(outcome)))
        })?;
        match started.await {
            Ok(started) => Ok(Self { id, started, stop, ending: Ending(ending) }),
            Err(_) => Err(Ending(ending).cause().await),
        }
    }

    fn server(&self) -> Arc<Server> {
        self.started.servers.borrow().clone()
    }

    /// This member's id.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// Opens a session with a timeout of 10 s. The client uses no socket and no encoding, and reads on the
    /// caller's thread.
    ///
    /// This waits until the node is ready, however long the other members take to appear; use
    /// [`ready`](Self::ready) first to set a limit and learn what is missing. The session is closed when
    /// the node shuts down. Cancelling gives up.
    pub async fn client(&self) -> Result<Client, Error> {
        self.client_with_timeout(Connector::DEFAULT_SESSION_TIMEOUT).await
    }

    /// As [`client`](Self::client), with another session timeout, within the node's [`Settings`](crate::Settings).
    pub async fn client_with_timeout(&self, session_timeout: Duration) -> Result<Client, Error> {
        let Started { servers, spawner, clients, .. } = &self.started;
        let limit = self.server().settings().max_request_bytes;
        let client = loop {
            self.ready(Duration::MAX).await.map_err(|_| Error::Closed)?;
            match connect_through(NodeDialer(servers.clone()), spawner.clone(), session_timeout, limit).await
            {
                Err(Error::Disconnected(_)) => {}
                connected => break connected?,
            }
        };
        let mut clients = clients.lock();
        clients.retain(Closer::is_needed);
        clients.push(Closer::of(&client));
        Ok(client)
    }

    /// Where it listens for peers, unless it stands alone.
    pub fn peer_address(&self) -> Option<SocketAddr> {
        self.started.peer_address
    }

    /// Where stock clients connect, if there is a [listener](crate::Builder::client_listener).
    pub fn client_address(&self) -> Option<SocketAddr> {
        self.started.client_address
    }

    /// Where it answers HTTP, if it does.
    pub fn http_address(&self) -> Option<SocketAddr> {
        self.started.http_address
    }

    /// Asks every member how it is doing. Cancelling has no effect.
    pub async fn members(&self) -> Result<Vec<MemberStatus>, NodeError> {
        let server = self.server();
        self.run(async move { server.members().await }).await
    }

    /// Whether it is in touch with a quorum and up to date.
    pub fn is_ready(&self) -> bool {
        *self.server().serving().borrow()
    }

    /// Whether it believes that it orders the ensemble's writes. For a leader among your own processes,
    /// hold an election instead.
    pub fn is_leader(&self) -> bool {
        self.is_ready() && self.server().consensus().view().borrow().role == Role::Leader
    }

    /// Waits until it is in touch with a quorum and up to date.
    ///
    /// After `patience`, the error is [`NodeErrorKind::NotReady`] and says what is missing, such as
    /// "members 2 and 3 unreachable". The node keeps trying. Cancelling has no effect on it.
    pub async fn ready(&self, patience: Duration) -> Result<(), NodeError> {
        let mut servers = self.started.servers.clone();
        self.run(async move {
            if timeout(patience, until_serving(&mut servers)).await.is_ok() {
                return Ok(());
            }
            let server = servers.borrow().clone();
            Err(NodeError::new(NodeErrorKind::NotReady, server.consensus().diagnose().await))
        })
        .await?
    }

    /// Waits until the node has stopped by itself, as it does when its disk fills, and says why. By then it
    /// has released everything. Cancelling has no effect on the node.
    pub async fn failed(&self) -> NodeError {
        self.ending.clone().cause().await
    }

    /// Closes its in-process sessions, hands over leadership, stops, and waits until no thread, port or file lock remains. The error is that
    /// of a node that had already [failed](Self::failed). If cancelled, the shutdown still completes.
    pub async fn shutdown(self) -> Result<(), NodeError> {
        self.stop(Stop::Gracefully).await
    }

    pub(crate) async fn stop(self, how: Stop) -> Result<(), NodeError> {
        let Self { stop, ending, started, .. } = self;
        drop(started);
        _ = stop.send(how);
        ending.outcome().await
    }

    /// Whether a leader with a quorum answers it now.
    pub(crate) async fn is_in_touch(&self) -> bool {
        let consensus = self.server().consensus().clone();
        self.run(async move { consensus.read_barrier().await.is_ok() }).await == Ok(true)
    }

    pub(crate) async fn end_session(&self, handshake: ConnectRequest) -> Result<bool, NodeError> {
        let server = self.server();
        self.run(async move { server.end_session(&handshake).await }).await
    }

    /// Runs `work` on the node's threads, whatever runtime the host has. It is abandoned with the future.
    async fn run<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Result<T, NodeError> {
        match self.started.spawner.spawn(work).await {
            Ok(output) => Ok(output),
            Err(panic @ TaskError::Panicked) => Err(NodeError::new(NodeErrorKind::Internal, panic)),
            Err(TaskError::Stopped) => Err(self.failed().await),
        }
    }
}

/// Waits until the node's server, whichever that is by then, serves clients.
async fn until_serving(servers: &mut watch::Receiver<Arc<Server>>) {
    loop {
        let server = servers.borrow_and_update().clone();
        let mut serving = server.serving();
        tokio::select! {
            _ = serving.wait_for(|&is_serving| is_serving) => return,
            Ok(()) = servers.changed() => {}
        }
    }
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Node")
            .field("id", &self.id)
            .field("is_ready", &self.is_ready())
            .finish_non_exhaustive()
    }
}

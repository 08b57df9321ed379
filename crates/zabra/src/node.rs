use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{oneshot, watch};
use zabra_client::transport::{Closer, connect_through};
use zabra_consensus::{CallError, Role, Secret};
use zabra_host::task::TaskError;
use zabra_host::time::timeout;
use zabra_server::{Server, metrics_of};
use zabra_wire::ConnectRequest;

use crate::handle::{Ending, Handle, Servers, until_serving};
use crate::in_process::NodeDialer;
use crate::plan::Plan;
use crate::runner::{self, Started, Stop};
use crate::{Admin, Client, Connector, Error, MemberStatus, Metrics, NodeError, NodeErrorKind, NodeEvents};

/// One member of an ensemble, running inside this process.
///
/// It has threads of its own, so a host that blocks its runtime costs it neither leadership nor sessions.
/// Dropping it starts a shutdown; [`Node::shutdown`] also waits for the end of it.
pub struct Node {
    started: Started,
    stop: oneshot::Sender<Stop>,
    ending: Ending,
}

/// The text of a new secret for an ensemble.
pub fn generate_secret() -> Result<String, NodeError> {
    Secret::generate().map_err(NodeError::from_failure)
}

impl Node {
    pub(crate) async fn start(plan: Plan) -> Result<Self, NodeError> {
        let (started_sender, started) = oneshot::channel();
        let (stop, stop_receiver) = oneshot::channel();
        let (ended, ending) = watch::channel(None);
        runner::start(plan, started_sender, stop_receiver, move |outcome| {
            drop(ended.send_replace(Some(outcome)))
        })?;
        match started.await {
            Ok(started) => Ok(Self { started, stop, ending: Ending(ending) }),
            Err(_) => Err(Ending(ending).cause().await),
        }
    }

    fn server(&self) -> Arc<Server> {
        self.started.servers.borrow().clone()
    }

    /// This member's id. A node that [discovers](Self::discover) its peers chose it when its data directory was new.
    pub fn id(&self) -> u64 {
        self.started.id
    }

    /// Opens a session with a timeout of 10 s. The client uses no socket and no encoding, and reads on the
    /// caller's thread. While this node is cut off, the session moves to another member if one can be reached.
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
            match connect_through(
                NodeDialer::new(Servers::clone(servers)),
                spawner.clone(),
                session_timeout,
                limit,
            )
            .await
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
        self.started.peer_port.upgrade()?.bound_address()
    }

    /// Where stock clients connect, if there is a [listener](crate::Builder::client_listener).
    pub fn client_address(&self) -> Option<SocketAddr> {
        self.server().client_address()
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

    /// Changes the members and the leader, and takes backups, through this node. It needs neither a socket nor the secret.
    pub fn admin(&self) -> Admin {
        Admin::through(self.handle())
    }

    /// The node's members, leader, role, health and readiness as they are now, and then each change. A reader that falls behind
    /// skips to the latest state of each kind, and costs the node nothing.
    pub fn events(&self) -> NodeEvents {
        NodeEvents::new(Servers::clone(&self.started.servers), &self.started.spawner, self.ending.clone())
    }

    /// The node's metrics, for the host's own registry.
    pub fn metrics(&self) -> Metrics {
        let handle = self.handle();
        metrics_of(move || handle.server())
    }

    fn handle(&self) -> Handle {
        Handle { servers: Arc::downgrade(&self.started.servers), spawner: self.started.spawner.clone() }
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
        let mut servers = Servers::clone(&self.started.servers);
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

    /// Has this node removed from its ensemble, and then [shuts it down](Self::shutdown). It is for a replica that is scaled away.
    ///
    /// Its in-process sessions are closed first. Where the ensemble [keeps its voters](crate::Builder::voters), an observer takes
    /// this node's vote in the same step. The error is [`NodeErrorKind::NotRemoved`] if no quorum agreed within 15 s, or if this is
    /// the last voter. The node stops all the same, and also if this is cancelled.
    pub async fn leave(self) -> Result<(), NodeError> {
        let outcome = self.ask_to_leave(false).await;
        self.shutdown().await?;
        outcome?.map_err(not_removed)
    }

    /// As [`leave`](Self::leave), unless the ensemble would have fewer voters afterwards or this node is not ready. It then only
    /// shuts down. Says whether it has left.
    ///
    /// It is for a node that [discovers](Self::discover) its peers and cannot tell a restart from being scaled away. If it does
    /// come back, it joins again by itself.
    pub async fn leave_if_spare(self) -> Result<bool, NodeError> {
        if !self.is_ready() {
            return self.shutdown().await.map(|()| false);
        }
        let outcome = self.ask_to_leave(true).await;
        self.shutdown().await?;
        match outcome? {
            Ok(()) => Ok(true),
            Err(CallError::NoQuorum(_)) => Ok(false),
            Err(error) => Err(not_removed(error)),
        }
    }

    async fn ask_to_leave(&self, only_if_spare: bool) -> Result<Result<(), CallError>, NodeError> {
        let consensus = self.server().consensus().clone();
        let clients = self.started.clients.clone();
        self.run(async move {
            runner::close_clients(&clients).await;
            consensus.leave(only_if_spare).await
        })
        .await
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

fn not_removed(cause: CallError) -> NodeError {
    NodeError::new(NodeErrorKind::NotRemoved, format!("cannot leave the ensemble: {cause}"))
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Node")
            .field("id", &self.id())
            .field("is_ready", &self.is_ready())
            .finish_non_exhaustive()
    }
}

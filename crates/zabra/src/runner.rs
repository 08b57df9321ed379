//! A node's own thread: it opens everything, runs until told to stop, and closes everything.

use std::net::SocketAddr;
use std::sync::Arc;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpSocket};
use tokio::runtime::{self, Handle};
use tokio::sync::oneshot;
use zabra_client::transport::Closer;
use zabra_consensus::{Config, Consensus, Failure, Outbox, Storage};
use zabra_server::{Ports, Replica, Server, Settings};
use zabra_store::DataDirectory;

#[cfg(feature = "import")]
use crate::import::import_if_due;
use crate::{NodeError, NodeErrorKind};

/// How many connections may wait to be accepted. After an outage, every client comes back at once.
const LISTEN_BACKLOG: u32 = 4096;

/// A checked description of a node.
pub(crate) struct Plan {
    pub(crate) config: Config,
    pub(crate) settings: Settings,
    pub(crate) peer_listener: Option<String>,
    pub(crate) client_listener: Option<String>,
    pub(crate) http_listener: Option<String>,
    pub(crate) is_http_optional: bool,
    #[cfg(feature = "tls")]
    pub(crate) tls: Option<zabra_server::ClientTls>,
    pub(crate) threads: usize,
}

/// What the host holds of a node that has started.
pub(crate) struct Started {
    pub(crate) server: Arc<Server>,
    pub(crate) runtime: Handle,
    pub(crate) peer_address: Option<SocketAddr>,
    pub(crate) client_address: Option<SocketAddr>,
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

/// Runs a node to its end, and returns only when its threads, ports and files are all released.
pub(crate) fn run(
    plan: Plan,
    started: oneshot::Sender<Started>,
    mut stop: oneshot::Receiver<Stop>,
) -> Result<(), NodeError> {
    let Plan {
        config,
        settings,
        peer_listener,
        client_listener,
        http_listener,
        is_http_optional,
        threads,
        ..
    } = plan;
    let directory = DataDirectory::lock(&config.data_dir, &config.log_dir);
    let directory = directory.map_err(|error| NodeError::from_failure(error.into()))?;
    import_if_due(&config, &directory)?;
    let outbox = Arc::new(Outbox::default());
    let replica = Arc::new(Replica::new(settings, outbox.clone()));
    // Declared before the runtime so that it is dropped after: the lock must outlast every task.
    let mut storage = None;
    let mut builder = if threads == 1 {
        runtime::Builder::new_current_thread()
    } else {
        runtime::Builder::new_multi_thread()
    };
    let runtime = builder.worker_threads(threads).thread_name("zabra").enable_all().build();
    let runtime = runtime.map_err(|error| NodeError::new(NodeErrorKind::Internal, error))?;
    runtime.block_on(async {
        let storage = tokio::select! {
            opened = Storage::open(&config, directory, &*replica) => storage.insert(opened.map_err(NodeError::from_failure)?),
            _ = &mut stop => return Ok(()),
        };
        let (peers, clients) =
            (listen(peer_listener, "peers").await?, listen(client_listener, "clients").await?);
        let http = match listen(http_listener, "HTTP").await {
            Err(error) if is_http_optional => {
                tracing::warn!("{error}; going on without it");
                None
            }
            other => other?,
        };
        let [peer_address, client_address, http_address] = [&peers, &clients, &http].map(|listener| listener.as_ref()?.local_addr().ok());
        #[cfg(feature = "tls")]
        let secure = listen(plan.tls.as_ref().and_then(|tls| tls.listener()), "clients over TLS").await?;
        #[cfg(feature = "tls")]
        let ports = Ports { plain: clients, secure, tls: plan.tls.map(Arc::new) };
        #[cfg(not(feature = "tls"))]
        let ports = Ports::plain(clients);
        let consensus = Consensus::start(&config, storage, peers, replica.clone(), outbox).await;
        let consensus = consensus.map_err(NodeError::from_failure)?;
        let server =
            Server::start(config, replica, consensus.clone(), ports).map_err(NodeError::from_failure)?;
        #[cfg(feature = "http")]
        if let Some(listener) = http {
            tokio::spawn(zabra_server::serve_http(server.clone(), listener));
        }
        let (runtime, clients) = (Handle::current(), Clients::default());
        _ = started.send(Started { server: server.clone(), runtime, peer_address, client_address, http_address, clients: clients.clone() });

        let outcome = tokio::select! {
            failure = consensus.failure() => Err(NodeError::from_failure(failure)),
            how = stop => {
                if how != Ok(Stop::Abruptly) {
                    let clients = std::mem::take(&mut *clients.lock());
                    join_all(clients.iter().map(Closer::close)).await;
                    consensus.hand_over().await;
                }
                Ok(())
            }
        };
        server.stop_serving();
        consensus.shut_down().await;
        outcome
    })
}

/// Starting empty beside ZooKeeper's data would look to clients as if all of it were lost.
#[cfg(not(feature = "import"))]
fn import_if_due(config: &Config, directory: &DataDirectory) -> Result<(), NodeError> {
    let is_new = directory.is_blank().unwrap_or(false) && !directory.seed_path().exists();
    match [&config.data_dir, &config.log_dir]
        .map(|path| path.join("version-2"))
        .iter()
        .find(|path| is_new && path.exists())
    {
        Some(path) => Err(NodeError::configuration(format!(
            "{} is ZooKeeper's, and needs the `import` feature",
            path.display()
        ))),
        None => Ok(()),
    }
}

/// Runs work that blocks on files, away from the host's executor.
pub(crate) async fn on_own_thread<T: Send + 'static>(
    work: impl Future<Output = Result<T, Failure>> + Send + 'static,
) -> Result<T, NodeError> {
    let (sender, outcome) = oneshot::channel();
    let run = move || {
        runtime::Builder::new_current_thread()
            .build()
            .map(|runtime| drop(sender.send(runtime.block_on(work))))
    };
    std::thread::Builder::new().spawn(run).map_err(|error| NodeError::new(NodeErrorKind::Internal, error))?;
    outcome
        .await
        .map_err(|error| NodeError::new(NodeErrorKind::Internal, error))?
        .map_err(NodeError::from_failure)
}

async fn listen(address: Option<String>, for_whom: &str) -> Result<Option<TcpListener>, NodeError> {
    let Some(address) = address else { return Ok(None) };
    let bind = async {
        // Where a name has both, IPv4 comes first, as it does for the JVM and so for most clients.
        let resolved = tokio::net::lookup_host(&address).await?.min_by_key(SocketAddr::is_ipv6);
        let resolved = resolved.ok_or(std::io::ErrorKind::AddrNotAvailable)?;
        let socket = if resolved.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(resolved)?;
        socket.listen(LISTEN_BACKLOG)
    };
    let refused = |error| {
        NodeError::new(NodeErrorKind::Listen, format!("cannot listen for {for_whom} on {address}: {error}"))
    };
    bind.await.map(Some).map_err(refused)
}

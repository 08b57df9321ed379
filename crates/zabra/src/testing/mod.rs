//! A real ensemble inside a test, with the faults that code built on it must survive.
//!
//! ```
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let cluster = zabra::testing::Cluster::start(3).await?;
//! let (first, second) = (cluster.client(1).await?, cluster.client(2).await?);
//!
//! let held = first.lock("/lock").await?;
//! cluster.partition(&[1]);
//! let taken_over = second.lock("/lock").await?;
//! assert!(!held.is_held() && taken_over.fencing_token() > held.fencing_token());
//! # Ok(()) }
//! ```

mod network;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use futures_util::future::{join_all, try_join_all};
use tempfile::TempDir;
use zabra_client::transport::abandon_session;

use self::network::Network;
use crate::runner::Stop;
use crate::{Client, Error, Node, NodeError, NodeErrorKind, Settings, generate_secret};

/// How long a cluster waits for something that should take moments.
const PATIENCE: Duration = Duration::from_secs(30);

/// Nodes numbered from 1, with real files in a temporary directory and real sockets on loopback. Dropping
/// it stops them and removes the files.
///
/// A method given the id of a member that does not exist panics, as a failed assertion would.
pub struct Cluster {
    nodes: BTreeMap<u64, Option<Node>>,
    network: Network,
    settings: Settings,
    secret: String,
    directory: TempDir,
}

impl Cluster {
    /// The session timeout of [`client`](Self::client)s: short, so that tests of expiry are too.
    pub const SESSION_TIMEOUT: Duration = Duration::from_secs(3);

    /// Starts `size` members and waits until all are ready. Cancelling stops them.
    pub async fn start(size: u64) -> Result<Self, NodeError> {
        let mut settings = Settings::default();
        settings.min_session_timeout = Some(Duration::from_millis(100));
        settings.max_connections_per_address = 0;
        settings.four_letter_words = vec!["*".to_owned()];
        settings.ttl_nodes = true;
        settings.reap_interval = Duration::from_millis(500);
        Self::start_with(size, settings).await
    }

    /// As [`start`](Self::start), with other settings.
    pub async fn start_with(size: u64, settings: Settings) -> Result<Self, NodeError> {
        if size == 0 {
            return Err(NodeError::configuration("a cluster needs at least one member"));
        }
        let directory =
            TempDir::with_prefix("zabra-").map_err(|error| NodeError::new(NodeErrorKind::Disk, error))?;
        let network = Network::start(size).map_err(|error| NodeError::new(NodeErrorKind::Listen, error))?;
        let mut cluster =
            Self { nodes: BTreeMap::new(), network, settings, secret: generate_secret()?, directory };
        let nodes = try_join_all((1..=size).map(|id| cluster.launch(id, size))).await?;
        cluster.nodes = nodes.into_iter().map(|node| (node.id(), Some(node))).collect();
        try_join_all(cluster.running().map(|node| node.ready(PATIENCE))).await?;
        Ok(cluster)
    }

    async fn launch(&self, id: u64, size: u64) -> Result<Node, NodeError> {
        let mut builder = Node::builder(id, self.directory.path().join(id.to_string()))
            .members((1..=size).map(|other| (other, self.network.peer_address(id, other).to_string())))
            .secret(&self.secret)
            .peer_listener("127.0.0.1:0")
            .client_listener("127.0.0.1:0")
            .settings(self.settings.clone())
            .threads(std::num::NonZero::<usize>::MIN);
        builder.may_be_claimed = false;
        let node = builder.start().await?;
        self.network.plug_in(id, node.peer_address().zip(node.client_address()));
        Ok(node)
    }

    fn running(&self) -> impl Iterator<Item = &Node> {
        self.nodes.values().flatten()
    }

    #[track_caller]
    fn slot(&mut self, id: u64) -> &mut Option<Node> {
        self.nodes.get_mut(&id).unwrap_or_else(|| panic!("the cluster has no member {id}"))
    }

    /// A member, unless it has been killed.
    #[track_caller]
    pub fn node(&self, id: u64) -> Option<&Node> {
        self.nodes.get(&id).unwrap_or_else(|| panic!("the cluster has no member {id}")).as_ref()
    }

    /// A new in-process client of one member. Like the process it stands for, it shares that member's
    /// partitions and ends when it is killed. Cancelling has no effect.
    pub async fn client(&self, id: u64) -> Result<Client, Error> {
        self.node(id).ok_or(Error::Closed)?.client_with_timeout(Self::SESSION_TIMEOUT).await
    }

    /// Where a member takes clients over TCP. It stays the same through restarts.
    pub fn address(&self, id: u64) -> SocketAddr {
        self.node(id);
        self.network.client_address(id)
    }

    /// The [`address`](Self::address)es of all members, for [`Client::connect`] or any ZooKeeper client.
    pub fn connect_string(&self) -> String {
        self.nodes.keys().map(|&id| self.address(id).to_string()).collect::<Vec<String>>().join(",")
    }

    /// Waits until a member leads with a quorum, and returns its id. Cancelling has no effect.
    pub async fn leader(&self) -> Result<u64, NodeError> {
        let deadline = Instant::now() + PATIENCE;
        while Instant::now() < deadline {
            for node in self.running().filter(|node| node.is_leader()) {
                if node.is_in_touch().await && node.is_leader() {
                    return Ok(node.id());
                }
            }
            self.network.pause(Duration::from_millis(10)).await;
        }
        Err(NodeError::new(NodeErrorKind::NotReady, "no member has become the leader"))
    }

    /// Stops a member as a crash would: it hands nothing over, and its clients' sessions are left to expire.
    /// If cancelled, it still stops.
    pub async fn kill(&mut self, id: u64) {
        if let Some(node) = self.slot(id).take() {
            self.network.plug_in(id, None);
            _ = node.stop(Stop::Abruptly).await;
        }
    }

    /// Starts a member again from its files, killing it first if it runs. It does not wait for a quorum;
    /// [`Node::ready`] does. Cancelling leaves it stopped.
    pub async fn restart(&mut self, id: u64) -> Result<(), NodeError> {
        self.kill(id).await;
        *self.slot(id) = Some(self.launch(id, self.nodes.len() as u64).await?);
        Ok(())
    }

    /// Cuts these members off from the others, in place of any earlier partition. Traffic just stops, as
    /// with a pulled cable. Clients can still reach every member.
    pub fn partition(&self, side: &[u64]) {
        side.iter().for_each(|&id| _ = self.node(id));
        self.network.partition(side);
    }

    /// Ends the partition.
    pub fn heal(&self) {
        self.network.partition(&[]);
    }

    /// Breaks every TCP client's connection. Their sessions are not affected.
    pub fn drop_connections(&self) {
        self.network.drop_clients();
    }

    /// Expires a client's session now, and waits until the ensemble has deleted its ephemerals. The client
    /// goes on with a new one. If cancelled, the session is left to time out.
    pub async fn expire_session(&self, client: &Client) -> Result<(), NodeError> {
        let Some(abandoned) = abandon_session(client).await else { return Ok(()) };
        loop {
            let leader = self.node(self.leader().await?).ok_or_else(NodeError::stopped)?;
            if leader.end_session(abandoned.handshake.clone()).await? {
                return Ok(());
            }
        }
    }
}

impl Drop for Cluster {
    /// Blocks for a moment, so that no node writes to the directory after it is removed.
    fn drop(&mut self) {
        let nodes = std::mem::take(&mut self.nodes).into_values().flatten();
        let stopping = join_all(nodes.map(|node| node.stop(Stop::Abruptly)));
        // On a thread of its own, since this one may belong to a runtime that forbids blocking.
        std::thread::scope(|scope| {
            scope.spawn(|| {
                tokio::runtime::Builder::new_current_thread()
                    .build()
                    .map(|runtime| runtime.block_on(stopping))
            });
        });
    }
}

impl std::fmt::Debug for Cluster {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Cluster").field("nodes", &self.nodes).finish_non_exhaustive()
    }
}

//! ZooKeeper as a Rust library: a replicated tree of znodes with sessions, watches, locks and elections,
//! inside your own processes.
//!
//! Each replica of a service starts a [`Node`] and takes a [`Client`] from it. Together the nodes form an
//! ensemble that survives the loss of any minority, and there is nothing else to deploy.
//!
//! ```
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let directory = tempfile::tempdir()?;
//! // With `.members(..)` and `.secret(..)`, this would be one node of an ensemble.
//! let node = zabra::Node::builder(1, directory.path()).start().await?;
//! let zk = node.client().await?;
//!
//! let _me = zk.group("/workers").join("w1", "10.0.0.1:80").await?;
//! let lock = zk.lock("/locks/migrate").await?;
//! lock.transaction().create("/schema", "v2", zabra::CreateMode::Persistent).commit().await?;
//! assert_eq!(zk.get("/schema").await?.0, "v2");
//!
//! node.shutdown().await?;
//! # Ok(()) }
//! ```
//!
//! | To | See |
//! |---|---|
//! | run a member | [`Node`], [`Builder`] |
//! | let replicas find each other, and scale them | [`Node::discover`], [`Builder::voters`], [`Node::leave`] |
//! | follow a member's state | [`Node::events`], [`Node::metrics`] |
//! | read, write and watch znodes, here or over TCP | [`Client`], [`Transaction`] |
//! | lock, elect, join a group, follow a value | [`recipes`] |
//! | change members, take and restore backups | [`Admin`], [`Builder::restore`] |
//! | test against a cluster that fails | [`testing`] |
//!
//! The library is a guest. It never exits or prints, and sets no signal handler, allocator or `tracing`
//! subscriber. Its futures run on any executor.

mod admin;
mod builder;
mod discovery;
mod events;
mod handle;
#[cfg(feature = "import")]
mod import;
mod in_process;
mod listeners;
mod member;
mod moving_port;
mod node;
mod node_error;
mod plan;
mod runner;
mod seed;
mod seeding;
pub mod testing;

pub use admin::{Admin, AdminError};
pub use builder::Builder;
pub use discovery::Discovery;
pub use events::{NodeEvent, NodeEvents};
#[cfg(feature = "import")]
pub use import::{ImportReport, LeftOut, check_import};
pub use member::Member;
pub use node::{Node, generate_secret};
pub use node_error::{NodeError, NodeErrorKind};
pub use seed::Contents;
#[doc(inline)]
pub use zabra_client::{
    Acl, Bytes, Change, ChangeKind, ChangeStream, Client, Code, Connector, CreateMode, Created, Detail,
    Entry, Error, EventKind, Identity, Listing, Notice, OpResult, PathError, Permissions, Scope, SessionId,
    SessionState, SessionStates, Start, Stat, Transaction, Update, Watch, WatchEvent, WatchStream, Zxid,
    recipes,
};
#[doc(inline)]
pub use zabra_consensus::{Health, Latencies};
#[cfg(feature = "tls")]
pub use zabra_server::{ClientCertificates, KeyStore, Tls};
pub use zabra_server::{
    MemberHealth, MemberRole, MemberStatus, Metric, MetricValue, Metrics, Security, ServerLine,
    ServerLineError, Settings,
};

//! An async client for zabra and ZooKeeper, with locks, elections and other recipes.
//!
//! Applications that embed a node get all of this through the `zabra` crate. This one is for those that
//! only connect.
//!
//! ```no_run
//! # async fn example() -> Result<(), zabra_client::Error> {
//! use zabra_client::{Client, CreateMode};
//!
//! let zk = Client::connect("a:2181,b:2181,c:2181").await?;
//! zk.create("/greeting", "hello", CreateMode::Persistent).await?;
//! let (data, stat) = zk.get("/greeting").await?;
//! # Ok(()) }
//! ```

mod calls;
mod changes;
mod client;
mod connector;
mod dialer;
mod driver;
mod error;
mod listing;
mod options;
mod reads;
pub mod recipes;
mod registry;
mod session;
mod state;
mod subtrees;
mod tcp;
mod transaction;
#[doc(hidden)]
pub mod transport;
mod watch;
mod writes;

pub use bytes::Bytes;
pub use changes::{ChangeStream, Scope, Start, Update};
pub use client::Client;
pub use connector::Connector;
pub use error::Error;
pub use listing::Listing;
pub use registry::Notice;
pub use state::{SessionState, SessionStates};
pub use transaction::Transaction;
pub use watch::{Watch, WatchStream};
pub use writes::{CreateMode, Created};
pub use zabra_types::path::PathError;
pub use zabra_types::{
    Acl, Change, ChangeKind, Code, Detail, Entry, EventKind, Identity, OpResult, Permissions, SessionId,
    Stat, WatchEvent, Zxid,
};

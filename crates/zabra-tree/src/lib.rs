//! zabra's state machine: znodes, sessions, ACLs and watch tables.
//!
//! Nothing here does I/O or reads a clock. Two [`Tree`]s given the same transactions are equal down to the
//! slot that each znode occupies, which [`Tree::digest`] lets their owners confirm.

mod acl;
mod allowance;
mod apply;
mod arena;
mod by_path;
mod children;
mod history;
mod image;
mod index;
mod listing;
mod node;
mod outcome;
mod quota;
mod read;
mod replies;
mod session;
mod subtree;
mod tree;
mod usage;
mod version;
mod watches;
mod write;

pub use acl::{AclList, Caller, ConnectionId, parse_ip_range};
pub use allowance::SUBTREE_WRITE_ZNODES;
pub use apply::{CLOSE_SLICE_ZNODES, Txn};
pub use arena::{PAGE_SLOTS, Page, Slots};
pub use history::{Change, History};
pub use image::{Extent, Frozen, Inconsistent, TreeBuilder};
pub use node::{Lifetime, Meta, Node, NodeId};
pub use outcome::Outcome;
pub use read::Draft;
pub use replies::Replies;
pub use session::{PASSWORD_BYTES, Session};
pub use tree::{CONFIG_PATH, Totals, Tree};
pub use version::{
    EARLIER_TIMEOUT_VERSION, FIRST_VERSION, KEPT_EPOCH_VERSION, LARGE_ZNODE_PAGES_VERSION, LATEST_VERSION,
    REVISION_VERSION, SLICED_CLOSE_VERSION, Version,
};
pub use watches::{ByConnection, Watches};

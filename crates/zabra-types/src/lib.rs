//! The vocabulary that zabra's client, wire protocol and tree share.
//!
//! A [`Request`] means the same whether it was decoded from a socket or built by a client in the same
//! process, which is why the in-process client needs no encoding.

mod acl;
mod carrier;
mod code;
mod event;
mod extensions;
mod node;
pub mod path;
mod request;
mod response;

pub use acl::{Acl, Identity, Permissions};
pub use carrier::{Inbox, Line};
pub use code::Code;
pub use event::{EventKind, WatchEvent, WatchKind, WatchMode};
pub use extensions::{
    CHANGES_WATCH_PREFIX, Change, ChangeKind, ChangeQuery, Changes, Detail, Entry, MAX_UNCONFIRMED_WRITES,
    Page,
};
pub use node::{NodeKind, SessionId, Stat, Zxid};
pub use request::{ANY_VERSION, Create, Op, Read, Reconfig, Request, WatchSet};
pub use response::{MultiFailure, OpResult, Reply, Response};

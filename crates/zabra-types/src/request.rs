use bytes::Bytes;

use crate::{Acl, ChangeQuery, Code, Detail, NodeKind, WatchKind, WatchMode, Zxid};

/// The expected version that matches any.
pub const ANY_VERSION: i32 = -1;

/// Everything a client can ask after its handshake. Paths are as the client sent them, unchecked.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the fields are ZooKeeper's, under its names")]
pub enum Request {
    /// One change.
    Write(Op),
    /// Changes that apply together or not at all.
    Multi(Vec<Op>),
    /// One read.
    Read(Read),
    /// Reads of one state, which succeed or fail each by itself and set no watches.
    MultiRead(Vec<Read>),
    /// Waits until this member has everything that was committed before it.
    Sync { path: String },
    /// Sets a watch that stays after it fires.
    AddWatch { path: String, mode: WatchMode },
    /// Asks whether this connection has such a watch.
    CheckWatches { path: String, kind: WatchKind },
    /// Removes this connection's watches of a kind.
    RemoveWatches { path: String, kind: WatchKind },
    /// Restores the watches of an earlier connection.
    SetWatches(Box<WatchSet>),
    /// Adds an identity to this connection.
    Auth { scheme: String, credential: Bytes },
    /// One step of a SASL exchange.
    Sasl { token: Bytes },
    /// Lists this connection's identities.
    WhoAmI,
    /// Changes the ensemble's members.
    Reconfig(Box<Reconfig>),
    /// zabra's own: a write or multi that is applied once however often it is sent. The client numbers these
    /// in its session, and has seen the replies up to `confirmed`.
    Once { sequence: u64, confirmed: u64, request: Box<Request> },
    /// zabra's own: what has changed since a zxid.
    Changes(ChangeQuery),
    /// Renews the session.
    Ping,
    /// Ends the session.
    CloseSession,
}

impl Request {
    /// Whether only zabra understands it.
    pub fn is_extension(&self) -> bool {
        let is_ours =
            |op: &Op| matches!(op, Op::CreateAll(_) | Op::DeleteTree { .. } | Op::CheckAbsent { .. });
        match self {
            Self::Write(op) => is_ours(op),
            Self::Multi(ops) => ops.iter().any(is_ours),
            Self::Once { .. } | Self::Changes(_) | Self::Read(Read::Page { .. } | Read::Walk { .. }) => true,
            _ => false,
        }
    }
}

/// The arguments of [`Request::Reconfig`]. The lists are separated by commas.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reconfig {
    /// The `server.N=...` lines to add or change.
    pub joining: Option<String>,
    /// The ids to remove.
    pub leaving: Option<String>,
    /// Instead of those two, the lines of all who are to be members.
    pub members: Option<String>,
    /// The configuration's expected version, or -1.
    pub version: i64,
}

/// A change to the tree, or a condition on it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the fields are ZooKeeper's, under its names")]
pub enum Op {
    /// Creates a znode.
    Create(Create),
    /// Deletes a childless znode.
    Delete { path: String, version: i32 },
    /// Replaces a znode's data. Null data is distinct from empty data.
    SetData { path: String, data: Option<Bytes>, version: i32 },
    /// Replaces a znode's ACL; `version` is compared with `aversion`. Not valid in a multi.
    SetAcl { path: String, acl: Vec<Acl>, version: i32 },
    /// Requires a znode to exist at a version. Valid only in a multi.
    Check { path: String, version: i32 },
    /// zabra's own: creates a znode and its missing parents.
    CreateAll(Create),
    /// zabra's own: deletes a znode and all below it.
    DeleteTree { path: String, version: i32 },
    /// zabra's own: requires that a znode does not exist. Valid only in a multi.
    CheckAbsent { path: String },
    /// A change already known to fail. It keeps its place, since a failed write takes a zxid too.
    Refused(Code),
}

/// The arguments of [`Op::Create`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Create {
    /// The new znode's path, or its prefix if `sequential`.
    pub path: String,
    /// Its data. Null data is distinct from empty data.
    pub data: Option<Bytes>,
    /// Its access control list.
    pub acl: Vec<Acl>,
    /// What ends its life.
    pub kind: NodeKind,
    /// Whether the parent's counter is appended to the name.
    pub sequential: bool,
    /// Whether the reply carries a `Stat`.
    pub with_stat: bool,
}

/// A question about the tree. With `watch`, it also sets a one-shot watch.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the fields are ZooKeeper's, under its names")]
pub enum Read {
    /// A znode's `Stat`.
    Exists { path: String, watch: bool },
    /// A znode's data and `Stat`.
    Data { path: String, watch: bool },
    /// The names of a znode's children, with its own `Stat` if asked.
    Children { path: String, watch: bool, with_stat: bool },
    /// A znode's ACL and `Stat`.
    Acl { path: String },
    /// How many znodes lie below one, at any depth.
    DescendantCount { path: String },
    /// The caller's own ephemerals whose path starts with a string.
    Ephemerals { prefix: String },
    /// zabra's own: at most `limit` children, from the first whose name sorts after `after`.
    Page { path: String, after: String, limit: i32, detail: Detail },
    /// zabra's own: part of a subtree, with data, from the znode that follows the path `after`.
    Walk { path: String, after: String },
}

/// The watches that a client brings to a new connection.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct WatchSet {
    /// The last zxid the client saw. One-shot watches fire at once for anything newer.
    pub relative_zxid: Zxid,
    /// One-shot watches on znodes that existed.
    pub data: Vec<String>,
    /// One-shot watches on znodes that did not exist.
    pub exist: Vec<String>,
    /// One-shot watches on lists of children.
    pub children: Vec<String>,
    /// Persistent watches.
    pub persistent: Vec<String>,
    /// Recursive watches.
    pub recursive: Vec<String>,
}

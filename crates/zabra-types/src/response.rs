use bytes::Bytes;

use crate::{Acl, Changes, Code, Identity, Page, Stat, Zxid};

/// A server's answer to one request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reply {
    /// The number the client gave its request.
    pub xid: i32,
    /// The last write the server had applied, which for a write is its own.
    pub zxid: Zxid,
    /// The answer, or why there is none.
    pub result: Result<Response, Code>,
}

/// The body of a successful reply.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the fields are ZooKeeper's, under its names")]
pub enum Response {
    /// Nothing but success.
    Empty,
    /// The result of one change.
    Written(OpResult),
    /// The results of a multi's parts, or the part that failed it.
    Multi(Result<Vec<OpResult>, MultiFailure>),
    /// The result of each read of a multiRead.
    MultiRead(Vec<Result<Response, Code>>),
    /// The answer to exists.
    Stat(Stat),
    /// The answer to getData and reconfig.
    Data { data: Option<Bytes>, stat: Stat },
    /// The answer to getChildren.
    Children { names: Vec<String>, stat: Option<Stat> },
    /// The answer to getACL.
    Acl { acl: Vec<Acl>, stat: Stat },
    /// The answer to getAllChildrenNumber.
    Count(i32),
    /// The answer to getEphemerals.
    Paths(Vec<String>),
    /// The answer to sync.
    Synced { path: String },
    /// The answer to addWatch.
    WatchAdded,
    /// The answer to whoAmI.
    Identities(Vec<Identity>),
    /// The server's step of a SASL exchange.
    SaslToken(Option<Bytes>),
    /// The end of a SASL exchange that failed: the only refusal that has a body.
    SaslFailed(Code),
    /// Part of a listing.
    Page(Page),
    /// What has changed.
    Changes(Changes),
}

/// The result of one successful [`Op`](crate::Op).
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum OpResult {
    /// A znode was created.
    Created {
        /// Its path, with any sequence number.
        path: String,
        /// Its metadata, if the request asked for it.
        stat: Option<Stat>,
    },
    /// A znode was deleted.
    Deleted,
    /// A znode's data or ACL was set; this is its metadata just after.
    Updated(Stat),
    /// A condition held.
    Checked,
}

/// Why a multi changed nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MultiFailure {
    /// The position of the part that failed.
    pub index: usize,
    /// Why it failed.
    pub code: Code,
    /// How many parts there were.
    pub parts: usize,
}

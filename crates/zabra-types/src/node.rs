/// The position of a write in the ensemble's one order. It never repeats or goes backwards.
pub type Zxid = i64;

/// Names a session. Never zero.
pub type SessionId = i64;

/// A znode's metadata.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stat {
    /// The write that created it.
    pub czxid: Zxid,
    /// The write that last set its data.
    pub mzxid: Zxid,
    /// When it was created, in milliseconds since 1970 by the leader's clock.
    pub ctime: i64,
    /// When its data was last set, on the same clock.
    pub mtime: i64,
    /// How often its data has been set.
    pub version: i32,
    /// How often its list of children has changed.
    pub cversion: i32,
    /// How often its ACL has been set.
    pub aversion: i32,
    /// The session it ends with, or 0 if it is not ephemeral.
    pub ephemeral_owner: SessionId,
    /// The length of its data in bytes.
    pub data_length: i32,
    /// How many children it has.
    pub num_children: i32,
    /// The write that last created or deleted a child.
    pub pzxid: Zxid,
}

/// What ends a znode's life, other than a delete.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeKind {
    /// Nothing.
    Persistent,
    /// The end of the session that created it.
    Ephemeral,
    /// Losing its last child.
    Container,
    /// Being childless and unchanged for this many milliseconds.
    Ttl(i64),
}

impl NodeKind {
    /// The longest time to live, in milliseconds.
    pub const MAX_TTL_MS: i64 = (1 << 40) - 1;
}

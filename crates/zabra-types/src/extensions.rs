//! What zabra's own requests add to the vocabulary. `docs/extensions.md` specifies them.

use bytes::Bytes;

use crate::{Stat, Zxid};

/// Put before a path, this names the one-shot watch that tells of its next [`Change`]. No znode can have
/// such a name, so the watch travels, and is restored or removed, like any other.
pub const CHANGES_WATCH_PREFIX: &str = "changes:";

/// The most writes that a client may have sent for exactly-once delivery and not seen answered.
pub const MAX_UNCONFIRMED_WRITES: usize = 4096;

/// How much of each znode a listing gives.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Detail {
    /// Its name.
    #[default]
    Name,
    /// Its name and metadata.
    Stat,
    /// Its name, metadata and data.
    Data,
}

/// One znode of a listing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// Its name.
    pub name: String,
    /// Its metadata, if that was asked for and the znode may be read.
    pub stat: Option<Stat>,
    /// Its data, if that was asked for and the znode may be read.
    pub data: Option<Bytes>,
}

/// Part of a listing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Page {
    /// The last write that the member had applied.
    pub zxid: Zxid,
    /// The znodes, in order.
    pub entries: Vec<Entry>,
    /// What to ask for the next page after, unless this is the last.
    pub next: Option<String>,
}

/// What was done to a znode.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ChangeKind {
    /// It was created.
    Created,
    /// It was deleted.
    Deleted,
    /// Its data was set.
    DataChanged,
    /// Its access control list was set.
    AclChanged,
}

/// One change to one znode, with all that a copy of it needs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    /// The write that made it.
    pub zxid: Zxid,
    /// What was done.
    pub kind: ChangeKind,
    /// The znode.
    pub path: String,
    /// Its data afterwards. Empty if it was deleted.
    pub data: Bytes,
    /// Its metadata afterwards, or just before it was deleted.
    pub stat: Stat,
    /// Its parent's metadata afterwards, if it was created or deleted and the parent may be read.
    pub parent_stat: Option<Stat>,
}

/// Asks for changes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ChangeQuery {
    /// The znode, which need not exist.
    pub path: String,
    /// Whether all below it is meant too.
    pub is_recursive: bool,
    /// The last write already known of, or -1 for the member's latest.
    pub after: Zxid,
    /// Whether to set the [watch](CHANGES_WATCH_PREFIX), if the answer leaves no change out.
    pub watch: bool,
}

/// The answer to a [`ChangeQuery`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Changes {
    /// All changes up to this write are here. It is what to ask after next.
    pub reached: Zxid,
    /// Whether that is the member's latest.
    pub is_current: bool,
    /// In order. Those of one write are never split between answers.
    pub changes: Vec<Change>,
}

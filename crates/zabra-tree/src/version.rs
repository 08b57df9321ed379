//! The ensemble version: which rules the members apply transactions by, and what they may store.
//!
//! A release applies a log of any version up to its own exactly as that version's release did. The version is part
//! of the replicated state, so all members change their rules at the same point of the log.

/// An ensemble version.
pub type Version = u32;

/// The version of the first release, and of every new tree.
pub const FIRST_VERSION: Version = 1;

/// From this version on, a session remembers a longer timeout that it had before it was resumed.
pub const EARLIER_TIMEOUT_VERSION: Version = 2;

/// From this version on, a tree can keep its epoch through elections.
pub const KEPT_EPOCH_VERSION: Version = 2;

/// From this version on, a session with many ephemerals ends in several transactions.
pub const SLICED_CLOSE_VERSION: Version = 2;

/// From this version on, a large znode is stored and sent as a page of its own.
pub const LARGE_ZNODE_PAGES_VERSION: Version = 2;

/// From this version on, a `reconfig` that changes nothing gives the list of members a new version.
pub const REVISION_VERSION: Version = 2;

/// The highest version that this release knows.
pub const LATEST_VERSION: Version = 2;

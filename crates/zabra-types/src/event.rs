use crate::Zxid;

/// What happened to a watched znode.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum EventKind {
    /// It was created.
    Created,
    /// It was deleted.
    Deleted,
    /// Its data was set.
    DataChanged,
    /// A child was created or deleted.
    ChildrenChanged,
}

/// A notification from a watch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WatchEvent {
    /// What happened.
    pub kind: EventKind,
    /// The znode it happened to.
    pub path: String,
    /// The change's zxid, or -1 if the server does not tell: after a reconnect, and before ZooKeeper 3.9.
    pub zxid: Zxid,
}

/// The reach of a watch that stays after it fires.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WatchMode {
    /// One znode: its creation, data, list of children and deletion.
    Persistent,
    /// The creation, data and deletion of a znode and of everything below it.
    Recursive,
}

/// Which of a connection's watches on a path are meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum WatchKind {
    /// The one-shot watch set by listing children.
    Children,
    /// The one-shot watch set by reading data or asking for existence.
    Data,
    /// Every kind.
    Any,
    /// See [`WatchMode::Persistent`].
    Persistent,
    /// See [`WatchMode::Recursive`].
    Recursive,
}

impl From<WatchMode> for WatchKind {
    fn from(mode: WatchMode) -> Self {
        match mode {
            WatchMode::Persistent => Self::Persistent,
            WatchMode::Recursive => Self::Recursive,
        }
    }
}

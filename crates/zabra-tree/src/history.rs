//! A member's memory of recent changes, from which a reader can go on where it left off.

use std::collections::VecDeque;
use std::sync::Arc;

use zabra_types::{ChangeKind, ChangeQuery, Changes, Code, EventKind, Permissions, Stat, Zxid, path};

use crate::tree::ROOT;
use crate::{AclList, Caller, Node, NodeId, Tree};

/// An answer ends with the first write that takes it past this.
const ANSWER_BYTES: usize = 1 << 20;

/// Roughly what a change takes in an answer beside its path and data.
const CHANGE_OVERHEAD_BYTES: usize = 160;

/// One change to one znode. It shares the znode's data.
#[derive(Clone, Debug)]
pub struct Change {
    /// The transaction that made it.
    pub zxid: Zxid,
    /// The znode's path.
    pub path: String,
    /// The znode afterwards, or just before it was deleted.
    pub node: Node,
    pub(crate) children: u32,
    /// The size of an ACL that left the tree with this change, and so lives only as long as it does.
    pub(crate) kept_acl_bytes: u32,
    pub(crate) deed: Deed,
    pub(crate) fences: Fences,
}

/// The ancestors of a changed znode that not everyone could read, nearest first. They may be gone or have other
/// ACLs by the time that the change is asked for.
#[derive(Clone, Debug, Default)]
pub(crate) struct Fences(Box<[Fence]>);

#[derive(Clone, Debug)]
struct Fence {
    /// The length of the ancestor's path, counting the root's as 0.
    path_length: usize,
    acl: Arc<AclList>,
}

impl Fences {
    /// Those of the znode at `path`, whose parent is `parent`.
    pub(crate) fn above(tree: &Tree, parent: NodeId, path: &str) -> Self {
        let mut fences: Vec<Fence> = Vec::new();
        let mut ancestor = (path != "/").then_some(parent);
        let mut path_length = path.rfind('/').unwrap_or(0);
        while let Some(id) = ancestor {
            let node = &tree.nodes[id];
            // The nearer of two with the same ACL lies within every subtree that the further one does.
            let is_repeat = fences.last().is_some_and(|nearer| Arc::ptr_eq(&nearer.acl, &node.acl));
            if !node.acl.is_open_to_all(Permissions::READ) && !is_repeat {
                fences.push(Fence { path_length, acl: node.acl.clone() });
            }
            ancestor = (id != ROOT).then_some(node.parent);
            path_length = path_length.saturating_sub(1 + node.name_bytes().len());
        }
        Self(fences.into())
    }

    /// Whether `caller` could read all those at or below `root`.
    fn admit(&self, caller: &Caller, root: &str) -> bool {
        let root_length = root.trim_end_matches('/').len();
        let mut within = self.0.iter().take_while(|fence| fence.path_length >= root_length);
        within.all(|fence| fence.acl.allows(caller, Permissions::READ))
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Deed {
    Created(Box<Parent>),
    Deleted(Box<Parent>),
    DataChanged,
    AclChanged { old: Arc<AclList> },
}

/// A parent, just after its list of children changed.
#[derive(Clone, Debug)]
pub(crate) struct Parent {
    pub(crate) acl: Arc<AclList>,
    pub(crate) stat: Stat,
}

impl Change {
    /// The event that watches on the znode get, if any.
    pub fn event(&self) -> Option<EventKind> {
        match self.deed {
            Deed::Created(_) => Some(EventKind::Created),
            Deed::Deleted(_) => Some(EventKind::Deleted),
            Deed::DataChanged => Some(EventKind::DataChanged),
            Deed::AclChanged { .. } => None,
        }
    }

    fn parent(&self) -> Option<&Parent> {
        if let Deed::Created(parent) | Deed::Deleted(parent) = &self.deed { Some(parent) } else { None }
    }

    /// The parent's ACL, if its list of children changed.
    pub fn parent_acl(&self) -> Option<&Arc<AclList>> {
        self.parent().map(|parent| &parent.acl)
    }

    /// Whether `caller`, going down from `root`, could come upon the znode and read it: before the change, and after.
    /// What lies above `root` does not count, since an ACL binds only its own znode.
    pub fn visibility(&self, caller: &Caller, root: &str) -> (bool, bool) {
        if !self.fences.admit(caller, root) {
            return (false, false);
        }
        let after = self.node.acl.allows(caller, Permissions::READ);
        match &self.deed {
            Deed::AclChanged { old } => (old.allows(caller, Permissions::READ), after),
            _ => (after, after),
        }
    }

    fn bytes(&self) -> usize {
        self.path.len() + self.node.data().map_or(0, <[u8]>::len)
    }

    fn kept_bytes(&self) -> usize {
        self.bytes() + self.kept_acl_bytes as usize + size_of_val(&*self.fences.0)
    }

    fn for_reader(&self, caller: &Caller) -> zabra_types::Change {
        let kind = match self.deed {
            Deed::Created(_) => ChangeKind::Created,
            Deed::Deleted(_) => ChangeKind::Deleted,
            Deed::DataChanged => ChangeKind::DataChanged,
            Deed::AclChanged { .. } => ChangeKind::AclChanged,
        };
        zabra_types::Change {
            zxid: self.zxid,
            kind,
            path: self.path.clone(),
            data: (kind != ChangeKind::Deleted)
                .then(|| self.node.shared_data())
                .flatten()
                .unwrap_or_default(),
            stat: self.node.stat(self.children as usize),
            parent_stat: self
                .parent()
                .filter(|parent| parent.acl.allows(caller, Permissions::READ))
                .map(|parent| parent.stat),
        }
    }
}

/// The latest changes, up to a count and a size. Members keep their own, and keep it only in memory.
pub struct History {
    changes: VecDeque<Change>,
    /// Every change after this transaction is here.
    floor: Zxid,
    bytes: usize,
    max_changes: usize,
    max_bytes: usize,
}

impl History {
    /// An empty history, of a tree that is at `zxid`. The size counts paths, data and dropped ACLs.
    pub fn new(zxid: Zxid, max_changes: usize, max_bytes: usize) -> Self {
        Self { changes: VecDeque::new(), floor: zxid, bytes: 0, max_changes, max_bytes }
    }

    /// Adds the newest change.
    pub fn push(&mut self, change: Change) {
        self.bytes += change.kept_bytes();
        // The oldest goes only if what is left still fills the limit.
        while let Some(oldest) = self.changes.front()
            && (self.changes.len() >= self.max_changes || self.bytes - oldest.kept_bytes() >= self.max_bytes)
        {
            (self.floor, self.bytes) = (oldest.zxid, self.bytes - oldest.kept_bytes());
            self.changes.pop_front();
        }
        if self.changes.len() == self.changes.capacity() {
            self.changes.reserve_exact(
                self.changes.len().min(self.max_changes.saturating_sub(self.changes.len())).max(1),
            );
        }
        self.changes.push_back(change);
    }

    /// The changes that `query` asks for, among those that `caller` could come upon then and can come upon now.
    pub fn read(&self, tree: &Tree, caller: &Caller, query: &ChangeQuery) -> Result<Changes, Code> {
        path::validate(&query.path).map_err(|_| Code::BadArguments)?;
        let is_hidden = |node: &Node| !node.acl.allows(caller, Permissions::READ);
        // A znode that is younger than the changed one was not on the way to it.
        let is_hidden_since = |old: &Change| {
            let mut lineage =
                tree.lineage(&old.path).skip(query.path.trim_end_matches('/').matches('/').count());
            lineage.any(|node| node.meta.czxid <= old.node.meta.czxid && is_hidden(node))
        };
        if tree.node(&query.path).is_some_and(is_hidden) {
            return Err(Code::NoAuth);
        }
        let after = if query.after == -1 { tree.zxid() } else { query.after };
        if after < self.floor {
            return Err(Code::TooFarBehind);
        }
        let is_meant = |path: &str| {
            if query.is_recursive { path::is_within(path, &query.path) } else { path == query.path }
        };
        let (mut changes, mut bytes, mut reached) = (Vec::new(), 0, after);
        for change in self.changes.range(self.changes.partition_point(|change| change.zxid <= after)..) {
            if bytes >= ANSWER_BYTES && change.zxid > reached {
                return Ok(Changes { reached, is_current: false, changes });
            }
            reached = change.zxid;
            match is_meant(&change.path).then(|| change.visibility(caller, &query.path)) {
                Some((true, true)) if !is_hidden_since(change) => {
                    bytes += change.bytes() + CHANGE_OVERHEAD_BYTES;
                    changes.push(change.for_reader(caller));
                }
                // A whole subtree has come into view or gone from it, which no list of changes can tell.
                Some((before, now)) if before != now => return Err(Code::TooFarBehind),
                _ => {}
            }
        }
        Ok(Changes { reached: after.max(tree.zxid()), is_current: true, changes })
    }
}

//! A tree while it is being put together, when it need not yet be consistent.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::rc::Rc;

use zabra_tree::{CONFIG_PATH, Lifetime, Meta, Node, NodeId, Session, Tree, TreeBuilder};
use zabra_types::{Acl, NodeKind, SessionId, Zxid, path};

use crate::password::password_of;

/// A znode that is in ZooKeeper's files and is not imported, because ZooKeeper too would drop it as it starts.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LeftOut {
    /// Its path.
    pub path: String,
    /// Why, in words.
    pub reason: String,
}

/// How ZooKeeper marks the special kinds of znode in the field for an ephemeral's owner.
pub(crate) const CONTAINER_OWNER: i64 = i64::MIN;
pub(crate) const TTL_OWNER: i64 = -1 << 56;

/// How ZooKeeper 3.5.3 marked a TTL znode, which later releases read with `emulate353TTLNodes`. No session's id looks
/// like one, since an id has the time of its server's start in the bits between this and the time to live.
const OLD_TTL_OWNER: i64 = i64::MIN;

pub(crate) type SharedAcl = Rc<[Acl]>;

pub(crate) struct DraftNode {
    pub(crate) data: Option<Vec<u8>>,
    /// `None` until the log supplies a list that the snapshot lacks.
    pub(crate) acl: Option<SharedAcl>,
    pub(crate) meta: Meta,
    pub(crate) owner: i64,
}

pub(crate) struct Draft {
    /// The last transaction that has been applied in full.
    pub(crate) zxid: Zxid,
    /// In this order, a parent comes before its children.
    pub(crate) nodes: BTreeMap<String, DraftNode>,
    /// With their timeouts.
    pub(crate) sessions: BTreeMap<SessionId, i32>,
    /// Every path that has been seen with each owner.
    owned: HashMap<i64, BTreeSet<String>>,
    acls: HashSet<SharedAcl>,
    /// The znodes that the log has created below a parent that is not there, and has not deleted since.
    parentless: BTreeSet<String>,
    /// When the last transaction in the log was made.
    pub(crate) time_ms: i64,
}

impl Draft {
    /// The built-in znodes, which snapshots before 3.5 do not all have.
    pub(crate) fn new() -> Self {
        let tree = Tree::default();
        let built_in = ["/", "/zookeeper", "/zookeeper/quota", CONFIG_PATH].into_iter().filter_map(|path| {
            let node = tree.node(path)?;
            let (data, acl) = (node.data().map(<[u8]>::to_vec), Some(node.acl.entries().into()));
            Some((path.to_owned(), DraftNode { data, acl, meta: node.meta, owner: 0 }))
        });
        Self {
            zxid: 0,
            nodes: built_in.collect(),
            sessions: BTreeMap::new(),
            owned: HashMap::new(),
            acls: HashSet::new(),
            parentless: BTreeSet::new(),
            time_ms: 0,
        }
    }

    pub(crate) fn share(&mut self, acl: Vec<Acl>) -> SharedAcl {
        self.acls.get(&acl[..]).cloned().unwrap_or_else(|| {
            let shared = SharedAcl::from(acl);
            self.acls.insert(shared.clone());
            shared
        })
    }

    fn note_owner(&mut self, path: &str, owner: i64) {
        if owner != 0 && owner != CONTAINER_OWNER {
            self.owned.entry(owner).or_default().insert(path.to_owned());
        }
    }

    pub(crate) fn insert(&mut self, path: String, node: DraftNode) {
        self.note_owner(&path, node.owner);
        self.nodes.insert(path, node);
    }

    fn parent_mut(&mut self, path: &str) -> Option<&mut Meta> {
        Some(&mut self.nodes.get_mut(path::split(path)?.0)?.meta)
    }

    /// Replaces whatever the snapshot had there: that is from later on, and the log will bring it about again.
    pub(crate) fn create(&mut self, path: String, node: DraftNode, parent_creates: Option<i32>) {
        let is_new = !self.nodes.contains_key(&path);
        // Without a parent, the snapshot was taken after both had been deleted.
        let Some(parent) = self.parent_mut(&path) else {
            self.note_owner(&path, node.owner);
            self.parentless.insert(path);
            return;
        };
        let creates = parent_creates.unwrap_or(parent.creates.wrapping_add(is_new.into()));
        if creates > parent.creates {
            (parent.creates, parent.pzxid) = (creates, node.meta.czxid.max(parent.pzxid));
        }
        self.insert(path, node);
    }

    pub(crate) fn delete(&mut self, path: &str) {
        let zxid = self.zxid;
        self.parentless.remove(path);
        if let Some(parent) = self.parent_mut(path) {
            parent.pzxid = zxid.max(parent.pzxid);
        }
        if let Some(owned) = self.nodes.remove(path).and_then(|node| self.owned.get_mut(&node.owner)) {
            owned.remove(path);
        }
    }

    pub(crate) fn close_session(&mut self, id: SessionId, listed: Vec<String>) {
        self.sessions.remove(&id);
        let mut doomed = self.owned.remove(&id).unwrap_or_default();
        let is_owned = |path: &String| self.nodes.get(path).is_some_and(|node| node.owner == id);
        doomed.retain(|path| is_owned(path) || self.parentless.contains(path));
        doomed.extend(listed.into_iter().filter(|path| path.len() > 1 && path::validate(path).is_ok()));
        doomed.iter().for_each(|path| self.delete(path));
    }

    /// The newest transaction that has left a trace. The config node's zxid is a version, and not one.
    pub(crate) fn newest_zxid(&self) -> Zxid {
        let nodes = self.nodes.iter().filter(|(path, _)| *path != CONFIG_PATH);
        nodes.map(|(_, node)| node.meta.mzxid.max(node.meta.pzxid)).max().unwrap_or(0)
    }

    /// `None` for an ephemeral whose session is gone, which ZooKeeper too drops when it starts.
    fn lifetime_of(sessions: &BTreeMap<SessionId, i32>, owner: i64) -> Option<Lifetime> {
        match owner {
            0 => Some(Lifetime::Persistent),
            CONTAINER_OWNER => Some(Lifetime::Container),
            _ if sessions.contains_key(&owner) => Some(Lifetime::Ephemeral(owner)),
            _ if [TTL_OWNER, OLD_TTL_OWNER].contains(&(owner & !NodeKind::MAX_TTL_MS)) => {
                Some(Lifetime::Ttl(owner & NodeKind::MAX_TTL_MS))
            }
            _ => None,
        }
    }

    /// The tree, and the znodes that are not in it.
    pub(crate) fn into_tree(self, zxid: Zxid) -> Result<(Tree, Vec<LeftOut>), String> {
        let parentless = self.parentless.into_iter().filter(|path| !self.nodes.contains_key(path));
        let mut left_out: Vec<LeftOut> =
            parentless.map(|path| LeftOut { path, reason: "its parent does not exist".to_owned() }).collect();
        let mut builder = TreeBuilder::default();
        for (slot, (&id, &timeout_ms)) in (0..).zip(&self.sessions) {
            let timeout_ms = timeout_ms.unsigned_abs();
            builder.session(slot, Session::new(id, timeout_ms, password_of(id), 0));
        }
        let mut slots: HashMap<String, NodeId> = HashMap::new();
        for (path, DraftNode { data, acl, meta, owner }) in self.nodes {
            let Some(lifetime) = Self::lifetime_of(&self.sessions, owner) else {
                left_out.push(LeftOut { path, reason: format!("its owner, {owner:#x}, is no live session") });
                continue;
            };
            let (parent_path, name) = path::split(&path).ok_or_else(|| format!("{path:?} is not a path"))?;
            let parent = if path == "/" { Some(0) } else { slots.get(parent_path).copied() };
            let parent = parent.ok_or_else(|| format!("{path:?} has no parent"))?;
            let acl = builder.acl(acl.ok_or_else(|| format!("the ACL of {path:?} is nowhere"))?.to_vec());
            let slot = slots.len() as NodeId;
            builder.node(slot, Node::new(parent, name, data.as_deref(), acl, lifetime, meta));
            slots.insert(path, slot);
        }
        let mut tree = builder.finish(zxid).map_err(|error| error.to_string())?;
        // ZooKeeper logs no change to a quota's usage, and counts afresh when it starts.
        tree.recount_quotas();
        Ok((tree, left_out))
    }
}

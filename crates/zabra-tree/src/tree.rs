//! The tree's structure: the znodes, and the indexes derived from them.

use std::collections::BTreeSet;
use std::sync::Arc;

use hashbrown::HashMap;
use zabra_types::{Acl, Permissions, SessionId, Stat, Zxid};

use crate::acl::AclInterner;
use crate::arena::{Arena, Slots};
use crate::children::Children;
use crate::index::NameIndex;
use crate::session::Sessions;
use crate::usage::Usage;
use crate::{FIRST_VERSION, Lifetime, Meta, Node, NodeId, Session, Version};

pub(crate) const ROOT: NodeId = 0;

/// The znode that lists the ensemble's members.
pub const CONFIG_PATH: &str = "/zookeeper/config";

/// The znodes that every tree has and nobody can delete.
pub(crate) const BUILT_IN_PATHS: [&str; 4] = ["/", "/zookeeper", "/zookeeper/quota", CONFIG_PATH];

/// All replicated state.
pub struct Tree {
    pub(crate) zxid: Zxid,
    version: Version,
    pub(crate) keeps_epoch: bool,
    pub(crate) nodes: Arena<Node>,
    pub(crate) sessions: Sessions,
    pub(crate) acls: AclInterner,
    pub(crate) index: NameIndex,
    /// Has an entry only for znodes with children.
    children: HashMap<NodeId, Children>,
    /// The container and TTL znodes.
    pub(crate) reapable: BTreeSet<NodeId>,
    pub(crate) quota_root: NodeId,
    ephemeral_count: usize,
    pub(crate) data_bytes: u64,
    pub(crate) acl_bytes: u64,
}

/// How much a tree holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Totals {
    /// Znodes, the built-in ones included.
    pub znodes: usize,
    /// Ephemeral znodes.
    pub ephemerals: usize,
    /// Live sessions.
    pub sessions: usize,
    /// Bytes of names and data.
    pub data_bytes: u64,
    /// Roughly the memory that the distinct ACLs take.
    pub acl_bytes: u64,
}

impl Totals {
    /// What each znode is taken to cost beside its name and data.
    pub const BYTES_PER_ZNODE: u64 = 128;

    /// Roughly the memory that the znodes take.
    pub fn footprint(&self) -> u64 {
        self.data_bytes + self.acl_bytes + Self::BYTES_PER_ZNODE * self.znodes as u64
    }
}

impl Default for Tree {
    /// A tree that holds only the built-in znodes.
    fn default() -> Self {
        let mut tree = Self::rootless();
        let open = tree.acls.intern(vec![Acl::anyone(Permissions::ALL)]);
        let read_only = tree.acls.intern(vec![Acl::anyone(Permissions::READ)]);
        let built_in = |parent, name, acl, aversion| {
            Node::new(
                parent,
                name,
                Some(&[]),
                acl,
                Lifetime::Persistent,
                Meta { aversion, ..Meta::default() },
            )
        };
        tree.acl_bytes = open.enter();
        tree.nodes.replace(ROOT, Some(built_in(ROOT, "", open.clone(), 0)));
        tree.insert_at(1, built_in(ROOT, "zookeeper", open.clone(), 0));
        tree.quota_root = 2;
        tree.insert_at(tree.quota_root, built_in(1, "quota", open, 0));
        tree.insert_at(3, built_in(1, "config", read_only, -1));
        tree
    }
}

impl Tree {
    pub(crate) fn rootless() -> Self {
        Self {
            zxid: 0,
            version: FIRST_VERSION,
            keeps_epoch: false,
            nodes: Arena::new(),
            sessions: Sessions::new(),
            acls: AclInterner::default(),
            index: NameIndex::with_capacity(0),
            children: HashMap::new(),
            reapable: BTreeSet::new(),
            quota_root: ROOT,
            ephemeral_count: 0,
            data_bytes: 0,
            acl_bytes: 0,
        }
    }

    /// The last transaction applied.
    pub fn zxid(&self) -> Zxid {
        self.zxid
    }

    /// Whether nothing has been applied to it, not even the start of a term.
    pub fn is_blank(&self) -> bool {
        self.zxid == 0
    }

    /// The ensemble version whose rules it follows.
    pub fn version(&self) -> Version {
        self.version
    }

    /// Follows the rules of `version` from now on, unless it is at a later version already.
    pub fn raise_version(&mut self, version: Version) {
        self.version = self.version.max(version);
    }

    /// A hash of every znode and session. Replicas at the same point of the log have the same one.
    pub fn digest(&self) -> u64 {
        self.nodes.digest().wrapping_add(self.sessions.records.digest())
    }

    /// How much it holds.
    pub fn totals(&self) -> Totals {
        Totals {
            znodes: self.nodes.len(),
            ephemerals: self.ephemeral_count,
            sessions: self.sessions.records.len(),
            data_bytes: self.data_bytes,
            acl_bytes: self.acl_bytes,
        }
    }

    /// The session `id`, if it lives.
    pub fn session(&self, id: SessionId) -> Option<&Session> {
        self.sessions.get(id)
    }

    /// Every live session.
    pub fn sessions(&self) -> impl Iterator<Item = &Session> {
        self.sessions.records.iter().map(|(_, session)| session)
    }

    /// The slots and paths of a session's ephemerals, from the slot `first` on.
    pub fn ephemerals_from(
        &self,
        session: SessionId,
        first: NodeId,
    ) -> impl Iterator<Item = (NodeId, String)> {
        self.sessions.ephemerals(session, first).map(|id| (id, self.path_of(id)))
    }

    /// How many ephemerals a session has.
    pub fn ephemeral_count(&self, session: SessionId) -> usize {
        self.sessions.ephemeral_count(session)
    }

    /// The length of all those paths together.
    pub fn ephemeral_path_bytes(&self, session: SessionId) -> usize {
        self.sessions.ephemeral_path_bytes(session)
    }

    /// Whether any znode has this very list.
    pub fn has_acl(&self, acl: &[Acl]) -> bool {
        self.acls.is_in_use(acl)
    }

    /// How many children `path` has, whatever its ACL.
    pub fn child_count_at(&self, path: &str) -> usize {
        self.find(path).map_or(0, |id| self.child_count(id))
    }

    /// The length of those children's names.
    pub fn child_name_bytes_at(&self, path: &str) -> usize {
        self.find(path).and_then(|id| self.children.get(&id)).map_or(0, |children| children.name_bytes)
    }

    /// How many znodes are at or below `path`, whatever their ACLs.
    pub fn znode_count_at(&self, path: &str) -> usize {
        self.find(path).map_or(0, |id| self.subtree_usage(id).count as usize)
    }

    /// The znodes, for [`Draft::finish`](crate::Draft::finish).
    pub fn znodes(&self) -> &Slots<Node> {
        self.nodes.slots()
    }

    /// The znode at `path`, whatever its ACL.
    pub fn node(&self, path: &str) -> Option<&Node> {
        Some(&self.nodes[self.find(path)?])
    }

    /// A malformed path finds nothing, except that ZooKeeper also knows the root as the empty string.
    pub(crate) fn find(&self, path: &str) -> Option<NodeId> {
        match path.as_bytes() {
            b"" | b"/" => Some(ROOT),
            [b'/', names @ ..] => {
                names.split(|&byte| byte == b'/').try_fold(ROOT, |parent, name| self.child(parent, name))
            }
            _ => None,
        }
    }

    /// The znodes on the way to `path`, from the root down, as far as they exist.
    pub(crate) fn lineage(&self, path: &str) -> impl Iterator<Item = &Node> {
        let mut names = path.split('/').filter(|name| !name.is_empty());
        let ids =
            std::iter::successors(Some(ROOT), move |&parent| self.child(parent, names.next()?.as_bytes()));
        ids.map(|id| &self.nodes[id])
    }

    pub(crate) fn child(&self, parent: NodeId, name: &[u8]) -> Option<NodeId> {
        self.index.find(&self.nodes, parent, name)
    }

    pub(crate) fn children(&self, id: NodeId) -> impl Iterator<Item = NodeId> {
        self.children.get(&id).into_iter().flat_map(Children::iter)
    }

    pub(crate) fn child_ids(&self, id: NodeId) -> Vec<NodeId> {
        self.children.get(&id).map_or_else(Vec::new, Children::to_vec)
    }

    pub(crate) fn children_after(&self, id: NodeId, name: &str) -> impl Iterator<Item = NodeId> + use<'_> {
        self.children
            .get(&id)
            .map(|children| children.after(&self.nodes, name.as_bytes()))
            .into_iter()
            .flatten()
    }

    /// The names of the children of `path` that sort after `name`, whatever its ACL.
    pub fn names_after(&self, path: &str, name: &str) -> impl Iterator<Item = &str> + use<'_> {
        self.find(path)
            .map(|id| self.children_after(id, name))
            .into_iter()
            .flatten()
            .map(|id| self.nodes[id].name())
    }

    pub(crate) fn child_count(&self, id: NodeId) -> usize {
        self.children.get(&id).map_or(0, Children::len)
    }

    /// A znode and all below it, parents first. It keeps its own stack, so depth is no danger.
    pub(crate) fn subtree(&self, root: NodeId) -> impl Iterator<Item = NodeId> {
        let mut unvisited = vec![root];
        std::iter::from_fn(move || {
            let id = unvisited.pop()?;
            unvisited.extend(self.children(id));
            Some(id)
        })
    }

    pub(crate) fn stat(&self, id: NodeId) -> Stat {
        self.nodes[id].stat(self.child_count(id))
    }

    pub(crate) fn path_of(&self, id: NodeId) -> String {
        self.znodes().path_of(id)
    }

    /// The count and the data of a znode and all below it.
    pub(crate) fn subtree_usage(&self, id: NodeId) -> Usage {
        let descendants = self.children.get(&id).map_or_else(Usage::default, |children| children.descendants);
        descendants.plus(Usage::of(&self.nodes[id]))
    }

    /// Adds `growth` to the subtree of each ancestor of the znode `id`.
    fn grow_ancestors(&mut self, mut id: NodeId, growth: Usage) {
        while id != ROOT {
            id = self.nodes[id].parent;
            self.grow(id, growth);
        }
    }

    fn grow(&mut self, parent: NodeId, growth: Usage) {
        if let Some(children) = self.children.get_mut(&parent) {
            children.descendants = children.descendants.plus(growth);
        }
    }

    /// Sums up the subtrees of a tree that has just been linked. Returns how many znodes the root leads to.
    pub(crate) fn sum_up_subtrees(&mut self) -> usize {
        let parents_first: Vec<NodeId> = self.subtree(ROOT).collect();
        for &id in parents_first[1..].iter().rev() {
            self.grow(self.nodes[id].parent, self.subtree_usage(id));
        }
        parents_first.len()
    }

    /// It also copes with a stored tree that is yet to be checked, whose parents may be missing or go round.
    fn path_length(&self, id: NodeId) -> usize {
        let below_root = |id| self.nodes.get(id).filter(|_| id != ROOT);
        let lineage = std::iter::successors(below_root(id), |node| below_root(node.parent));
        lineage.take(self.nodes.len()).map(|node| 1 + node.name_bytes().len()).sum()
    }

    pub(crate) fn insert_at(&mut self, id: NodeId, node: Node) {
        self.nodes.replace(id, Some(node));
        self.link(id);
        self.grow_ancestors(id, Usage::of(&self.nodes[id]));
    }

    /// Enters a znode that is already in its slot into every index.
    pub(crate) fn link(&mut self, id: NodeId) {
        let node = &self.nodes[id];
        self.data_bytes += node.size();
        self.acl_bytes += node.acl.enter();
        self.index.insert(&self.nodes, id);
        self.children.entry(node.parent).or_default().insert(&self.nodes, id);
        match node.lifetime() {
            Lifetime::Persistent => {}
            Lifetime::Container | Lifetime::Ttl(_) => _ = self.reapable.insert(id),
            Lifetime::Ephemeral(session) => {
                self.ephemeral_count += 1;
                self.sessions.own(session, id, self.path_length(id));
            }
        }
    }

    /// The reverse of [`Self::insert_at`].
    pub(crate) fn remove(&mut self, id: NodeId) {
        self.grow_ancestors(id, Usage::of(&self.nodes[id]).negated());
        let node = &self.nodes[id];
        self.data_bytes -= node.size();
        self.acl_bytes -= node.acl.leave();
        self.index.remove(&self.nodes, id);
        match self.children.get_mut(&node.parent) {
            Some(siblings) if siblings.len() > 1 => siblings.remove(&self.nodes, id),
            _ => _ = self.children.remove(&node.parent),
        }
        match node.lifetime() {
            Lifetime::Persistent => {}
            Lifetime::Container | Lifetime::Ttl(_) => _ = self.reapable.remove(&id),
            Lifetime::Ephemeral(session) => {
                self.ephemeral_count -= 1;
                self.sessions.disown(session, id, self.path_length(id));
            }
        }
        self.nodes.replace(id, None);
    }

    /// Puts another state of the same znode in its slot. Unlike [`Self::update`], this can change the ACL.
    pub(crate) fn replace(&mut self, id: NodeId, new: Node) {
        let old_acl = &self.nodes[id].acl;
        if !Arc::ptr_eq(old_acl, &new.acl) {
            self.acl_bytes = self.acl_bytes + new.acl.enter() - old_acl.leave();
        }
        self.update(id, |node| *node = new);
    }

    /// Changes a znode in any way that leaves its name, parent, ACL and lifetime alone.
    pub(crate) fn update(&mut self, id: NodeId, change: impl FnOnce(&mut Node)) {
        let mut bytes = 0;
        self.nodes.update(id, |node| {
            bytes -= node.size() as i64;
            change(node);
            bytes += node.size() as i64;
        });
        if bytes != 0 {
            self.data_bytes = self.data_bytes.wrapping_add_signed(bytes);
            self.grow_ancestors(id, Usage { count: 0, bytes });
        }
    }
}

impl Slots<Node> {
    pub(crate) fn path_of(&self, id: NodeId) -> String {
        let lineage = std::iter::successors(Some(id), |&id| (id != ROOT).then(|| self[id].parent));
        let mut names: Vec<&str> = lineage.map(|id| self[id].name()).collect();
        names.reverse();
        if id == ROOT { "/".to_owned() } else { names.join("/") }
    }
}

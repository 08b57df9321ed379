//! A tree as pages: frozen to be stored or sent, and built again from them.

use std::sync::Arc;

use zabra_types::{Acl, Zxid};

use crate::index::NameIndex;
use crate::tree::ROOT;
use crate::{AclList, Lifetime, Node, NodeId, Page, Session, Tree, Version};

/// Which pages to freeze.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    /// All that hold something.
    Whole,
    /// Those changed since this extent was last frozen, or since the tree was built.
    Changed,
}

/// Pages of a tree at one instant. The tree goes on changing; these do not.
pub struct Frozen {
    /// Which pages they are.
    pub extent: Extent,
    /// The tree's zxid at that instant.
    pub zxid: Zxid,
    /// The tree's ensemble version at that instant.
    pub version: Version,
    /// Whether the tree [keeps its epoch](Tree::keep_epoch).
    pub keeps_epoch: bool,
    /// The whole tree's digest at that instant.
    pub digest: u64,
    /// Pages of znodes, by number.
    pub nodes: Vec<(u32, Arc<Page<Node>>)>,
    /// Pages of sessions, by number.
    pub sessions: Vec<(u32, Arc<Page<Session>>)>,
}

/// Roughly what a znode's numbers take in a stored page.
const STORED_META_BYTES: u64 = 60;

impl Tree {
    /// Freezes pages, at the cost of a pointer each.
    pub fn freeze(&mut self, extent: Extent) -> Frozen {
        let (nodes, sessions) = match extent {
            Extent::Whole => (self.nodes.freeze_all(), self.sessions.records.freeze_all()),
            Extent::Changed => (self.nodes.freeze_changed(), self.sessions.records.freeze_changed()),
        };
        Frozen {
            extent,
            zxid: self.zxid,
            version: self.version(),
            keeps_epoch: self.keeps_epoch,
            digest: self.digest(),
            nodes,
            sessions,
        }
    }

    /// Roughly what an extent would take on disk.
    pub fn stored_bytes(&self, extent: Extent) -> u64 {
        let whole = self.data_bytes + self.acl_bytes + STORED_META_BYTES * self.nodes.len() as u64;
        match extent {
            Extent::Whole => whole,
            Extent::Changed => (whole as f64 * self.nodes.changed_share()) as u64,
        }
    }
}

/// The pages do not make up the tree they were taken from.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Inconsistent(&'static str);

/// Builds a tree from its znodes and sessions, given in any order.
pub struct TreeBuilder(Tree);

impl Default for TreeBuilder {
    fn default() -> Self {
        Self(Tree::rootless())
    }
}

impl TreeBuilder {
    /// The shared form of an ACL, for [`Node::new`].
    pub fn acl(&mut self, entries: Vec<Acl>) -> Arc<AclList> {
        self.0.acls.intern(entries)
    }

    /// Puts a znode in its slot.
    pub fn node(&mut self, id: NodeId, node: Node) {
        self.0.nodes.replace(id, Some(node));
    }

    /// Puts a session in its slot.
    pub fn session(&mut self, slot: u32, session: Session) {
        self.0.sessions.insert_at(slot, session);
    }

    /// Checks that the parts form one tree, and indexes it.
    pub fn finish(self, zxid: Zxid) -> Result<Tree, Inconsistent> {
        let mut tree = self.0;
        tree.zxid = zxid;
        let root = tree.nodes.get(ROOT).ok_or(Inconsistent("the root is missing"))?;
        (tree.data_bytes, tree.acl_bytes) = (root.size(), root.acl.enter());
        tree.index = NameIndex::with_capacity(tree.nodes.len());
        let ids: Vec<NodeId> = tree.nodes.iter().map(|(id, _)| id).filter(|&id| id != ROOT).collect();
        for id in ids {
            let node = &tree.nodes[id];
            if tree.child(node.parent, node.name_bytes()).is_some() {
                return Err(Inconsistent("two znodes have the same path"));
            }
            if matches!(node.lifetime(), Lifetime::Ephemeral(owner) if tree.session(owner).is_none()) {
                return Err(Inconsistent("an ephemeral znode has no session"));
            }
            tree.link(id);
        }
        if tree.sum_up_subtrees() != tree.nodes.len() {
            return Err(Inconsistent("a znode has no parent"));
        }
        tree.quota_root =
            tree.find(crate::quota::QUOTA_PATH).ok_or(Inconsistent("a built-in znode is missing"))?;
        tree.nodes.forget_changes();
        tree.sessions.records.forget_changes();
        Ok(tree)
    }
}

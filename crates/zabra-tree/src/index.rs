//! Finds a znode from its parent and name, without storing the name again.

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashTable};

use crate::arena::Arena;
use crate::{Node, NodeId};

/// Many small tables, so that growing one never stalls a tree of millions.
const SHARDS: usize = 256;

pub(crate) struct NameIndex {
    shards: Vec<HashTable<NodeId>>,
    hasher: DefaultHashBuilder,
}

/// A table uses a hash's lowest and highest bits, so the shard comes from the middle.
fn shard_of(hash: u64) -> usize {
    (hash >> 32) as usize % SHARDS
}

impl NameIndex {
    /// An index with room for about `nodes` znodes.
    pub(crate) fn with_capacity(nodes: usize) -> Self {
        let shards = (0..SHARDS).map(|_| HashTable::with_capacity(nodes / SHARDS)).collect();
        Self { shards, hasher: DefaultHashBuilder::default() }
    }

    pub(crate) fn find(&self, nodes: &Arena<Node>, parent: NodeId, name: &[u8]) -> Option<NodeId> {
        let hash = self.hasher.hash_one((parent, name));
        let is_it = |&id: &NodeId| nodes[id].parent == parent && nodes[id].name_bytes() == name;
        self.shards[shard_of(hash)].find(hash, is_it).copied()
    }

    pub(crate) fn insert(&mut self, nodes: &Arena<Node>, id: NodeId) {
        let hash_of = |&id: &NodeId| self.hasher.hash_one((nodes[id].parent, nodes[id].name_bytes()));
        let hash = hash_of(&id);
        self.shards[shard_of(hash)].insert_unique(hash, id, hash_of);
    }

    pub(crate) fn remove(&mut self, nodes: &Arena<Node>, id: NodeId) {
        let hash = self.hasher.hash_one((nodes[id].parent, nodes[id].name_bytes()));
        if let Ok(entry) = self.shards[shard_of(hash)].find_entry(hash, |&other| other == id) {
            entry.remove();
        }
    }
}

//! A map with paths for keys that never stops its member in order to grow.

use std::hash::BuildHasher;
use std::sync::Arc;

use hashbrown::{DefaultHashBuilder, HashMap};

/// Each grows by itself. One table of millions of paths would take most of a second over it.
const SHARDS: usize = 64;

pub(crate) struct ByPath<T> {
    shards: Box<[HashMap<Arc<str>, T>; SHARDS]>,
    hasher: DefaultHashBuilder,
}

impl<T> Default for ByPath<T> {
    fn default() -> Self {
        Self {
            shards: Box::new(std::array::from_fn(|_| HashMap::new())),
            hasher: DefaultHashBuilder::default(),
        }
    }
}

impl<T> ByPath<T> {
    pub(crate) fn len(&self) -> usize {
        self.shards.iter().map(HashMap::len).sum()
    }

    /// The table that `path` belongs in.
    pub(crate) fn shard(&self, path: &str) -> &HashMap<Arc<str>, T> {
        &self.shards[self.number_of(path)]
    }

    pub(crate) fn shard_mut(&mut self, path: &str) -> &mut HashMap<Arc<str>, T> {
        let number = self.number_of(path);
        &mut self.shards[number]
    }

    fn number_of(&self, path: &str) -> usize {
        self.hasher.hash_one(path) as usize % SHARDS
    }
}

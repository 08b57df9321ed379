//! How much a part of the tree holds.

use crate::Node;

/// Znodes and bytes of data: used, or about to be.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Usage {
    pub(crate) count: i64,
    pub(crate) bytes: i64,
}

impl Usage {
    /// That of one znode.
    pub(crate) fn of(node: &Node) -> Self {
        Self { count: 1, bytes: node.data().map_or(0, |data| data.len() as i64) }
    }

    pub(crate) fn negated(self) -> Self {
        Self { count: -self.count, bytes: -self.bytes }
    }

    pub(crate) fn text(self) -> String {
        format!("count={},bytes={}", self.count, self.bytes)
    }

    pub(crate) fn plus(self, more: Self) -> Self {
        Self { count: self.count.saturating_add(more.count), bytes: self.bytes.saturating_add(more.bytes) }
    }
}

//! One znode's children in name order, at about four bytes each.

use crate::arena::Arena;
use crate::usage::Usage;
use crate::{Node, NodeId};

/// An insert moves at most this many ids, however many children there are.
const MAX_RUN: usize = 512;

#[derive(Default)]
pub(crate) struct Children {
    /// Sorted runs, themselves in order. None is empty.
    runs: Vec<Vec<NodeId>>,
    len: usize,
    /// The length of all their names.
    pub(crate) name_bytes: usize,
    /// The count and the data of these children and all below them.
    pub(crate) descendants: Usage,
}

impl Children {
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = NodeId> {
        self.runs.iter().flatten().copied()
    }

    pub(crate) fn to_vec(&self) -> Vec<NodeId> {
        self.runs.concat()
    }

    /// The children whose name is above `name`.
    pub(crate) fn after<'a>(
        &'a self,
        nodes: &Arena<Node>,
        name: &[u8],
    ) -> impl Iterator<Item = NodeId> + use<'a> {
        let (run, offset) = self.position(nodes, name);
        let mut rest = self.runs[run..].iter().flatten().skip(offset).copied().peekable();
        rest.next_if(|&id| nodes[id].name_bytes() == name);
        rest
    }

    /// The run and offset of the first child whose name is not below `name`.
    fn position(&self, nodes: &Arena<Node>, name: &[u8]) -> (usize, usize) {
        let is_below = |&id: &NodeId| nodes[id].name_bytes() < name;
        let Some((last, earlier)) = self.runs.split_last() else { return (0, 0) };
        // Sequential names always land at the end.
        if last.last().is_some_and(is_below) {
            return (earlier.len(), last.len());
        }
        let run = earlier.partition_point(|run| run.last().is_some_and(is_below));
        (run, self.runs[run].partition_point(is_below))
    }

    pub(crate) fn insert(&mut self, nodes: &Arena<Node>, id: NodeId) {
        let (run, offset) = self.position(nodes, nodes[id].name_bytes());
        match self.runs.get_mut(run) {
            None => self.runs = vec![vec![id]],
            Some(ids) if ids.len() < MAX_RUN => ids.insert(offset, id),
            Some(_) if offset == MAX_RUN => self.runs.push(vec![id]),
            Some(ids) => {
                let upper = ids.split_off(MAX_RUN / 2);
                self.runs.insert(run + 1, upper);
                return self.insert(nodes, id);
            }
        }
        self.len += 1;
        self.name_bytes += nodes[id].name_bytes().len();
    }

    pub(crate) fn remove(&mut self, nodes: &Arena<Node>, id: NodeId) {
        let (run, offset) = self.position(nodes, nodes[id].name_bytes());
        self.runs[run].remove(offset);
        if self.runs[run].is_empty() {
            self.runs.remove(run);
        }
        self.len -= 1;
        self.name_bytes -= nodes[id].name_bytes().len();
    }
}

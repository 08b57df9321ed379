//! What requests are answered from.

use parking_lot::Mutex;
use zabra_tree::{History, Tree, Watches};

use crate::Settings;
use crate::statistics::Refusals;

/// The tree as a member has applied it, with the watches that hang on it.
pub(crate) struct Applied {
    pub(crate) tree: Tree,
    pub(crate) history: History,
    pub(crate) watches: Mutex<Watches>,
    /// The connections that wait to be told of the next entry in `history` for some path.
    pub(crate) stream_watches: Mutex<Watches>,
}

impl Applied {
    /// A new tree, with no watches.
    pub(crate) fn new(settings: &Settings) -> Self {
        let history = History::new(0, settings.history_changes, settings.history_bytes);
        Self { tree: Tree::default(), history, watches: Mutex::default(), stream_watches: Mutex::default() }
    }

    /// Takes another tree, whose history is unknown, and returns the one before.
    pub(crate) fn replace_tree(&mut self, tree: Tree, settings: &Settings) -> Tree {
        self.history = History::new(tree.zxid(), settings.history_changes, settings.history_bytes);
        std::mem::replace(&mut self.tree, tree)
    }
}

/// All that a request sees of its member. Nothing is applied while this is held.
#[derive(Clone, Copy)]
pub(crate) struct Context<'a> {
    pub(crate) applied: &'a Applied,
    pub(crate) settings: &'a Settings,
    /// The size of the tree at which writes that add data are refused.
    pub(crate) data_limit: u64,
    pub(crate) refusals: &'a Refusals,
}

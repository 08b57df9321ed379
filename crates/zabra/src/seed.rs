//! Old data as the seed of a new ensemble: what it holds, and how it is saved.

use zabra_consensus::Failure;
use zabra_proto::Head;
use zabra_store::records::encode_tree;
use zabra_store::{DataDirectory, snapshot};
use zabra_tree::{Extent, Tree};

use crate::Zxid;

/// What some old data holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Contents {
    /// The last write in it.
    pub zxid: Zxid,
    /// Its znodes, the built-in ones included.
    pub znodes: usize,
    /// Its sessions.
    pub sessions: usize,
    /// The term and index of the last log entry in it, unless it is ZooKeeper's. Of two members' data, the one with the
    /// higher position is the more advanced, whatever the zxids say.
    pub log_position: Option<(u64, u64)>,
}

impl Contents {
    pub(crate) fn of(tree: &Tree) -> Self {
        Self {
            zxid: tree.zxid(),
            znodes: tree.totals().znodes,
            sessions: tree.totals().sessions,
            log_position: None,
        }
    }
}

/// `head` says where the tree is from, which decides among the members' seeds.
pub(crate) fn save_seed(directory: &DataDirectory, mut tree: Tree, head: Head) -> Result<(), Failure> {
    let (machine, pages) = encode_tree(tree.freeze(Extent::Whole));
    drop(tree);
    Ok(snapshot::save(&directory.seed_path(), &Head { machine, ..head }, pages)?)
}

//! What a member tells its host of its own health and of the others'.

use crate::health::disk::DiskWatch;
use crate::health::read_barrier::ReadBarrier;
use crate::raft::node::RaftNode;

/// What is wrong with a member or with its ensemble. The default is that nothing is.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Health {
    /// A sync of its log has lately taken 400 ms or more.
    pub has_slow_disk: bool,
    /// Its disk has so little room that writes which add data are refused.
    pub is_disk_nearly_full: bool,
    /// Why its data is in doubt, if it is. It then serves nothing, and heals if the others can help.
    pub doubt: Option<String>,
    /// The ids of the members that have not answered the leader for two seconds, as the leader last said.
    pub silent_members: Vec<u64>,
}

impl Health {
    pub(crate) fn of(node: &RaftNode, barrier: &ReadBarrier, disk: &DiskWatch) -> Self {
        Self {
            has_slow_disk: disk.is_slow(),
            is_disk_nearly_full: node.signals.situation().is_disk_nearly_full,
            doubt: node.signals.objection(),
            silent_members: barrier.silent_members.lock().clone(),
        }
    }
}

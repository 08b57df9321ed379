//! What a leader has seen the other members acknowledge. It is how a member learns that its disk has gone back in time.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use zabra_proto::LogId;

use crate::raft::types::RaftId;

/// For each member, the last entry that it has acknowledged to this one.
#[derive(Default)]
pub(crate) struct Acknowledgements(Mutex<BTreeMap<RaftId, LogId>>);

impl Acknowledgements {
    /// `entry` must be of the term in which it was acknowledged. A member may drop an older one again, on its way
    /// to installing a snapshot.
    pub(crate) fn record(&self, raft_id: RaftId, entry: LogId) {
        let mut acknowledged = self.0.lock();
        let last = acknowledged.entry(raft_id).or_insert(entry);
        if (entry.term, entry.index) > (last.term, last.index) {
            *last = entry;
        }
    }

    pub(crate) fn of(&self, raft_id: RaftId) -> Option<LogId> {
        self.0.lock().get(&raft_id).copied()
    }

    pub(crate) fn all(&self) -> BTreeMap<RaftId, LogId> {
        self.0.lock().clone()
    }
}

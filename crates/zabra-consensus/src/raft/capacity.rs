//! On the leader: how large a tree each member has room for. The least of these is the limit for all.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;
use zabra_host::time::Instant;
use zabra_proto::Capacity;

use crate::raft::types::RaftId;

/// A nearly full disk counts for this long after its member last spoke of it. One that is down keeps nobody from writing.
const FULL_DISK_MEMORY: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(crate) struct Capacities(Mutex<BTreeMap<RaftId, (Capacity, Instant)>>);

/// The largest tree that one member lets grow.
pub(crate) fn limit_of(capacity: Capacity) -> u64 {
    if capacity.is_disk_nearly_full { 0 } else { capacity.max_data_bytes }
}

impl Capacities {
    pub(crate) fn record(&self, capacity: Capacity, now: Instant) {
        self.0.lock().insert(capacity.raft_id, (capacity, now));
    }

    /// The largest tree that all members have room for. Any that has left is forgotten.
    pub(crate) fn least(&self, is_member: impl Fn(RaftId) -> bool, now: Instant) -> Option<u64> {
        let mut capacities = self.0.lock();
        capacities.retain(|&raft_id, _| is_member(raft_id));
        let limit = |&(capacity, heard_at): &(Capacity, Instant)| {
            if now - heard_at < FULL_DISK_MEMORY { limit_of(capacity) } else { capacity.max_data_bytes }
        };
        capacities.values().map(limit).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_member_counts_until_it_leaves_and_a_full_disk_while_its_member_is_up() {
        let start = Instant::now();
        let capacities = Capacities::default();
        capacities.record(Capacity { raft_id: 1, max_data_bytes: 900, is_disk_nearly_full: false }, start);
        capacities.record(Capacity { raft_id: 2, max_data_bytes: 100, is_disk_nearly_full: true }, start);
        assert_eq!(capacities.least(|_| true, start), Some(0));
        assert_eq!(capacities.least(|_| true, start + FULL_DISK_MEMORY), Some(100));
        assert_eq!(capacities.least(|raft_id| raft_id == 1, start), Some(900));
    }
}

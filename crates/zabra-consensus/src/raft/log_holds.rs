//! On the leader: the log that is kept for members which have been sent a snapshot. Without it, a member under heavy
//! writes would find the entries after its snapshot purged, and need another, for ever.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;
use zabra_host::time::Instant;

use crate::raft::types::RaftId;

/// A member that has made no progress for this long slows no writer.
const RECENT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct LogHolds(Mutex<BTreeMap<RaftId, Hold>>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Hold {
    /// The member has, or is getting, everything up to this index.
    index: u64,
    progress_at: Instant,
}

/// What holds are judged by.
pub(crate) struct Review<'a> {
    pub(crate) now: Instant,
    /// How long a member may make no progress.
    pub(crate) patience: Duration,
    /// The most log that is kept for a member.
    pub(crate) max_bytes: u64,
    /// The last index that a member is known to have.
    pub(crate) matched: &'a dyn Fn(RaftId) -> Option<u64>,
    /// The length of the log after an index.
    pub(crate) bytes_after: &'a dyn Fn(u64) -> u64,
}

/// What the holds ask for.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Demand {
    /// By member, the index after which no entry is to be purged.
    pub(crate) indexes: BTreeMap<RaftId, u64>,
    pub(crate) slows_writers: bool,
}

impl LogHolds {
    /// A member has made progress with the snapshot that ends at `index`.
    pub(crate) fn renew(&self, raft_id: RaftId, index: u64, now: Instant) {
        self.0.lock().insert(raft_id, Hold { index, progress_at: now });
    }

    /// Moves the holds on with their members, and ends those that are no longer needed, have stalled or have grown too long.
    pub(crate) fn review(&self, review: &Review<'_>) -> Demand {
        let mut demand = Demand::default();
        self.0.lock().retain(|&raft_id, hold| {
            if let Some(index) = (review.matched)(raft_id).filter(|&matched| matched > hold.index) {
                *hold = Hold { index, progress_at: review.now };
            }
            let idle = review.now - hold.progress_at;
            let bytes = (review.bytes_after)(hold.index);
            let has_caught_up = bytes == 0 && (review.matched)(raft_id) >= Some(hold.index);
            let is_kept = !has_caught_up && idle <= review.patience && bytes <= review.max_bytes;
            if is_kept {
                demand.indexes.insert(raft_id, hold.index);
                demand.slows_writers |= idle <= RECENT && bytes > review.max_bytes / 2;
            }
            is_kept
        });
        demand
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_log_is_held_within_a_bound_and_only_a_member_that_makes_progress_slows_writers() {
        // The snapshot ends at 10, an entry is one byte long, the bound is 100, and the patience 5 s.
        for (seconds, matched, last, index, slows_writers) in [
            (0, None, 10, Some(10), false),
            (0, None, 70, Some(10), true),
            (3, None, 70, Some(10), false),
            (6, None, 70, None, false),
            (0, None, 111, None, false),
            (6, Some(30), 111, Some(30), true),
            (6, Some(70), 111, Some(70), false),
            (0, Some(70), 70, None, false),
        ] {
            let start = Instant::now();
            let holds = LogHolds::default();
            holds.renew(7, 10, start);
            let demand = holds.review(&Review {
                now: start + Duration::from_secs(seconds),
                patience: Duration::from_secs(5),
                max_bytes: 100,
                matched: &|_| matched,
                bytes_after: &|index| last - index,
            });
            let indexes = index.map(|index| (7, index)).into_iter().collect();
            assert_eq!(demand, Demand { indexes, slows_writers }, "{seconds} s, {matched:?} of {last}");
        }
    }
}

//! Keeps the log short: asks for checkpoints, and purges what they cover.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use zabra_host::time::{Instant, sleep, timeout};

use crate::proposals::flow_control::{FlowControl, REPORT_INTERVAL};
use crate::raft::checkpoint_policy::MIN_CHECKPOINT_BYTES;
use crate::raft::log_holds::{Demand, Review};
use crate::raft::node::RaftNode;
use crate::raft::types::{LogId, RaftId};

/// The least time between two requests for a checkpoint.
const CHECKPOINT_REQUEST_INTERVAL: Duration = Duration::from_millis(20);

/// The log that is held for a member is at most so many times the tree, or the log between two checkpoints. Over a link
/// that is faster than the writes, less than one tree is written while a snapshot travels.
const HELD_LOG_FACTOR: u64 = 3;

/// How often the leader looks for new holds on the log, when there is no checkpoint to prompt it.
const IDLE_REVIEW_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) async fn request_checkpoints(node: Arc<RaftNode>) {
    loop {
        node.signals.checkpoint_due.notified().await;
        // Raft ignores a request while it is at work on a checkpoint.
        while node.signals.situation().is_due() {
            _ = node.raft.trigger().snapshot().await;
            sleep(CHECKPOINT_REQUEST_INTERVAL).await;
        }
    }
}

/// By how many entries each member falls short of what is to be purged. Those that do not are left out.
type Shortfalls = BTreeMap<RaftId, u64>;

/// The members that held the last purge back, and have not gained on the log since.
fn laggards(before: &Shortfalls, now: &Shortfalls) -> Vec<RaftId> {
    let is_losing = |(raft_id, shortfall): &(&RaftId, &u64)| {
        before.get(raft_id).is_some_and(|before| before <= shortfall)
    };
    now.iter().filter(is_losing).map(|(&raft_id, _)| raft_id).collect()
}

/// Keeps the log since the checkpoint before the last, so that a member that was briefly away needs no snapshot. It keeps
/// more for a member that is catching up after a snapshot.
pub(crate) async fn purge_log(node: Arc<RaftNode>, flow_control: Arc<FlowControl>) {
    let mut checkpoints = node.raft.watch_snapshot_progress();
    let mut previous = checkpoints.get();
    let mut shortfalls = Shortfalls::new();
    // What is to be purged once the holds allow it.
    let mut due = None;
    let mut interval = IDLE_REVIEW_INTERVAL;
    loop {
        if let Ok(Err(_)) = timeout(interval, checkpoints.changed()).await {
            return;
        }
        let demand = review_holds(&node);
        interval = if demand.indexes.is_empty() { IDLE_REVIEW_INTERVAL } else { REPORT_INTERVAL };
        if demand.slows_writers {
            flow_control.slow_down(Instant::now());
        }
        let latest = checkpoints.get();
        let covered = std::mem::replace(&mut previous, latest).filter(|&id| Some(id) != latest);
        due = covered.map(|id| id.index).or(due);
        if let Some(index) = due {
            let allowed = demand.indexes.values().copied().fold(index, u64::min);
            _ = node.raft.trigger().purge_log(allowed).await;
            due = due.filter(|_| allowed < index);
        }
        if let Some(covered) = covered {
            let before = std::mem::replace(&mut shortfalls, shortfalls_of(&node, covered.index));
            let unheld = laggards(&before, &shortfalls)
                .into_iter()
                .filter(|raft_id| !demand.indexes.contains_key(raft_id));
            unheld.for_each(|raft_id| node.signals.stream_cuts.cut(raft_id));
        }
    }
}

fn shortfalls_of(node: &RaftNode, index: u64) -> Shortfalls {
    let progress = node.raft.data_metrics().borrow_watched().replication.clone().unwrap_or_default();
    let shortfall_of = |(raft_id, matched): (RaftId, Option<LogId>)| {
        let shortfall = index.saturating_sub(matched.map_or(0, |id| id.index));
        (shortfall > 0).then_some((raft_id, shortfall))
    };
    progress.into_iter().filter_map(shortfall_of).collect()
}

fn review_holds(node: &RaftNode) -> Demand {
    let stored_bytes = node.machine.summary().stored_bytes;
    let checkpoint_bytes = node.config.checkpoint_bytes.unwrap_or(MIN_CHECKPOINT_BYTES);
    let matched = |raft_id| {
        let matched = *node.raft.data_metrics().borrow_watched().replication.as_ref()?.get(&raft_id)?;
        matched.map(|id| id.index)
    };
    node.signals.log_holds.review(&Review {
        now: Instant::now(),
        patience: node.config.transfer_patience(stored_bytes),
        max_bytes: HELD_LOG_FACTOR * stored_bytes.max(checkpoint_bytes),
        matched: &matched,
        bytes_after: &|index| node.log.bytes_from(index + 1),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_member_that_is_short_twice_and_does_not_gain_is_cut() {
        let before = Shortfalls::from([(1, 10), (2, 10), (3, 10), (4, 10)]);
        let now = Shortfalls::from([(1, 50), (2, 10), (3, 9), (5, 1000)]);
        assert_eq!(laggards(&before, &now), [1, 2]);
    }
}

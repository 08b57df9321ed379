//! Keeps the log short: asks for checkpoints, and purges what they cover.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use zabra_host::time::sleep;

use crate::raft::node::RaftNode;
use crate::raft::types::{LogId, RaftId};

/// The least time between two requests for a checkpoint.
const CHECKPOINT_REQUEST_INTERVAL: Duration = Duration::from_millis(20);

pub(crate) async fn request_checkpoints(node: Arc<RaftNode>) {
    loop {
        node.signals.checkpoint_due.notified().await;
        _ = node.raft.trigger().snapshot().await;
        sleep(CHECKPOINT_REQUEST_INTERVAL).await;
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

/// Keeps the log since the checkpoint before the last, so that a member that was briefly away needs no snapshot.
pub(crate) async fn purge_log(node: Arc<RaftNode>) {
    let mut checkpoints = node.raft.watch_snapshot_progress();
    let mut previous = checkpoints.get();
    let mut shortfalls = Shortfalls::new();
    while checkpoints.changed().await.is_ok() {
        let latest = checkpoints.get();
        let Some(covered) = std::mem::replace(&mut previous, latest).filter(|&id| Some(id) != latest) else {
            continue;
        };
        _ = node.raft.trigger().purge_log(covered.index).await;

        let progress = node.raft.data_metrics().borrow_watched().replication.clone().unwrap_or_default();
        let shortfall_of = |(raft_id, matched): (RaftId, Option<LogId>)| {
            let shortfall = covered.index.saturating_sub(matched.map_or(0, |id| id.index));
            (shortfall > 0).then_some((raft_id, shortfall))
        };
        let before =
            std::mem::replace(&mut shortfalls, progress.into_iter().filter_map(shortfall_of).collect());
        laggards(&before, &shortfalls).into_iter().for_each(|raft_id| node.signals.stream_cuts.cut(raft_id));
    }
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

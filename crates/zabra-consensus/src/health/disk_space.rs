//! Notices that this member's disk is nearly full, while there is still room for the deletes that can empty it.

use std::sync::Arc;
use std::time::Duration;

use zabra_host::fs::{Space, disk};
use zabra_host::task::{blocking, detach};
use zabra_host::time::timeout;

use crate::health::read_barrier::ReadBarrier;
use crate::raft::capacity::limit_of;
use crate::raft::node::RaftNode;

const INTERVAL: Duration = Duration::from_millis(250);

/// The room that is kept for the log and for the writes in flight, unless that is more than a quarter of the disk.
const RESERVE_BYTES: u64 = 256 << 20;

/// `pending_bytes` are yet to be written to it, by checkpoints.
fn is_nearly_full(Space { free_bytes, total_bytes }: Space, pending_bytes: u64) -> bool {
    free_bytes < RESERVE_BYTES.min(total_bytes / 4) + pending_bytes
}

pub(crate) async fn watch(node: Arc<RaftNode>, barrier: Arc<ReadBarrier>) {
    loop {
        let directories = [node.config.data_dir.clone(), node.config.log_dir.clone()];
        // A disk that cannot say how full it is will report its trouble when it is written to.
        if let Ok([Ok(data), Ok(log)]) = blocking(move || directories.map(|path| disk().space(&path))).await {
            let situation = node.signals.situation();
            let pending_bytes = situation.yet_to_be_written(data.free_bytes) + situation.unwritten_bytes();
            let is_full = is_nearly_full(data, pending_bytes) || is_nearly_full(log, 0);
            let was_full = situation.is_disk_nearly_full;
            node.signals.update_situation(|situation| {
                situation.free_bytes = Some(data.free_bytes);
                situation.is_disk_nearly_full = is_full;
            });
            match (was_full, is_full) {
                (false, true) => {
                    tracing::warn!("the disk is nearly full, so writes that add data are refused");
                    node.machine.limit_data(limit_of(node.capacity()));
                    // This tells the leader, and so the other members.
                    let barrier = barrier.clone();
                    detach(async move { barrier.pass().await });
                }
                (true, false) => tracing::info!("the disk has room again"),
                _ => {}
            }
        }
        // A fast writer could use up the reserve between two looks.
        _ = timeout(INTERVAL, node.signals.log_has_grown.notified()).await;
    }
}

//! Whether this member's disk keeps up with its log.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use zabra_host::time::{Instant, sleep};
use zabra_store::Log;

use crate::health::backlog::{Backlog, TICK, Work};

/// A disk counts as slow once a write has waited this long, and for [`SLOW_DISK_MEMORY`] afterwards.
const SLOW_SYNC: Duration = Duration::from_millis(400);
const SLOW_DISK_MEMORY: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(crate) struct DiskWatch {
    syncs: Mutex<Backlog>,
    slow_at: Mutex<Option<Instant>>,
}

impl DiskWatch {
    /// How long the oldest write has been waiting for its sync.
    pub(crate) fn wait(&self) -> Duration {
        self.syncs.lock().waited
    }

    pub(crate) fn is_slow(&self) -> bool {
        self.slow_at.lock().is_some_and(|slow_at| slow_at.elapsed() < SLOW_DISK_MEMORY)
    }

    pub(crate) async fn run(self: Arc<Self>, log: Arc<Log>) {
        loop {
            sleep(TICK).await;
            let (done, wanted) = log.bytes_synced_and_written();
            if self.syncs.lock().tick(Work { done, wanted }) >= SLOW_SYNC {
                *self.slow_at.lock() = Some(Instant::now());
            }
        }
    }
}

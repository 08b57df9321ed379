//! Measures how long work has been waiting, and with that whether this member's disk keeps up.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use zabra_host::time::{Instant, sleep};
use zabra_store::Log;

/// Time is counted in these, so that a pause of the whole process counts for one.
pub(crate) const TICK: Duration = Duration::from_millis(200);

/// A disk counts as slow once a write has waited this long, and for [`SLOW_DISK_MEMORY`] afterwards.
const SLOW_SYNC: Duration = Duration::from_millis(400);
const SLOW_DISK_MEMORY: Duration = Duration::from_secs(3);

/// How far some work has come, and how far it is wanted. Both only grow.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Work {
    pub(crate) done: u64,
    pub(crate) wanted: u64,
}

/// Measures how long the oldest work that was seen undone has been waiting.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Backlog {
    awaited: u64,
    waited: Duration,
}

impl Backlog {
    /// To be called once every [`TICK`].
    pub(crate) fn tick(&mut self, Work { done, wanted }: Work) -> Duration {
        if done >= self.awaited {
            *self = Self { awaited: wanted, waited: Duration::ZERO };
        } else {
            self.waited += TICK;
        }
        self.waited
    }
}

/// How this member's disk keeps up with its log.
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backlog_is_as_old_as_its_oldest_work_however_much_else_is_done() {
        for (samples, ticks) in [
            (&[(5, 5), (5, 5), (5, 5)][..], 0),
            (&[(0, 5), (5, 9), (9, 20)], 0),
            (&[(0, 5), (0, 5), (0, 5)], 2),
            (&[(0, 50), (10, 90), (20, 130), (30, 170)], 3),
            (&[(0, 5), (0, 5), (5, 5)], 0),
        ] {
            let mut backlog = Backlog::default();
            samples.iter().for_each(|&(done, wanted)| _ = backlog.tick(Work { done, wanted }));
            assert_eq!(backlog.waited, TICK * ticks, "{samples:?}");
        }
    }
}

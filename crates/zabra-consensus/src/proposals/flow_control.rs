//! On the leader: keeps writes from coming in faster than the members apply them.
//!
//! Raft commits at the speed of the disks, however far applying lags. But a member confirms a session only once it
//! has applied what was committed, so one that fell behind for long would have to send its clients away.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};
use zabra_host::time::{Instant, sleep};

/// The most that the leader has in its log and has not applied.
const WINDOW_BYTES: usize = 4 << 20;

/// A member that takes this long to apply what was committed is behind.
pub(crate) const TOLERATED_LAG: Duration = Duration::from_millis(200);

/// It says so this often, and each report counts for twice as long.
pub(crate) const REPORT_INTERVAL: Duration = Duration::from_millis(100);

/// What the leader still takes meanwhile, at least. No member can slow the ensemble further.
const SLOW_BYTES_PER_SECOND: u32 = 4 << 20;

pub(crate) struct FlowControl {
    window: Semaphore,
    slowdown: Mutex<Slowdown>,
}

struct Slowdown {
    ends_at: Instant,
    next_turn: Instant,
}

impl FlowControl {
    pub(crate) fn new(now: Instant) -> Self {
        let slowdown = Mutex::new(Slowdown { ends_at: now, next_turn: now });
        Self { window: Semaphore::new(WINDOW_BYTES), slowdown }
    }

    /// A member has reported that it is behind.
    pub(crate) fn slow_down(&self, now: Instant) {
        self.slowdown.lock().ends_at = now + 2 * REPORT_INTERVAL;
    }

    /// Waits until a batch of this length may enter the log. The result is to be held until it is applied.
    pub(crate) async fn admit(&self, bytes: usize) -> Option<SemaphorePermit<'_>> {
        let bytes = bytes.min(WINDOW_BYTES) as u32;
        let delay = self.take_turn(bytes, Instant::now());
        // A timer is no finer than this, and a light load never comes to it.
        if delay >= Duration::from_millis(1) {
            sleep(delay).await;
        }
        self.window.acquire_many(bytes).await.ok()
    }

    /// How long a batch has to wait for the turn that it now takes.
    fn take_turn(&self, bytes: u32, now: Instant) -> Duration {
        let Slowdown { ends_at, next_turn } = &mut *self.slowdown.lock();
        let turn = (*next_turn).min(*ends_at).max(now);
        *next_turn = (turn + Duration::from_secs(bytes.into()) / SLOW_BYTES_PER_SECOND).min(*ends_at);
        turn - now
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn batches_are_spaced_out_only_while_a_member_is_behind() {
        let start = Instant::now();
        let flow_control = FlowControl::new(start);
        let at = |ms| start + Duration::from_millis(ms);
        let delays_at = |ms| [(); 4].map(|()| flow_control.take_turn(512 << 10, at(ms)).as_millis());
        assert_eq!(delays_at(10), [0; 4]);
        flow_control.slow_down(at(10));
        assert_eq!(delays_at(10), [0, 125, 200, 200]);
        assert_eq!(delays_at(210), [0; 4]);
    }

    #[test]
    fn a_batch_waits_for_room_in_the_window_and_the_longest_still_fits() {
        let flow_control = FlowControl::new(Instant::now());
        let longest = flow_control.admit(10 * WINDOW_BYTES).now_or_never().unwrap();
        assert!(flow_control.admit(1).now_or_never().is_none());
        drop(longest);
        assert!(flow_control.admit(1).now_or_never().is_some());
    }
}

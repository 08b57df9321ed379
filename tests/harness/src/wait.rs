//! Waiting for a condition rather than for a time.

use std::thread;
use std::time::{Duration, Instant};

/// How long anything may take before it counts as never. Generous, since only a failure waits it out.
pub const PATIENCE: Duration = Duration::from_secs(45);

const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Polls `probe` until it gives a value. Panics with `what` after [`PATIENCE`].
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up after {PATIENCE:?} waiting for: {what}");
        thread::sleep(POLL_INTERVAL);
    }
}

/// Polls `condition` until it holds. Panics with `what` after [`PATIENCE`].
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

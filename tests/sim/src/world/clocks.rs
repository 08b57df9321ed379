//! Each machine's clocks.

use std::time::Duration;

use zabra_host::time::{Clocks, Instant, Sleep};

use super::{Simulated, executor, machine};

/// When every run begins, in milliseconds since 1970: the first day of 2030.
pub const START_MS: i64 = 1_893_456_000_000;

thread_local! {
    static ORIGIN: std::time::Instant = std::time::Instant::now() - executor::now();
}

/// The wall clock of the machine that calls.
pub(super) fn wall_clock_ms() -> i64 {
    START_MS
        + executor::now().as_millis() as i64
        + machine::get(executor::current_machine()).wall_clock_offset_ms
}

/// How many nanoseconds the calling machine counts in a million.
fn rate() -> u128 {
    (1_000_000 + machine::get(executor::current_machine()).drift_ppm) as u128
}

impl Clocks for Simulated {
    fn now(&self) -> Instant {
        let counted = executor::now().as_nanos() * rate() / 1_000_000;
        Instant(ORIGIN.with(|origin| *origin + Duration::from_nanos(counted as u64)))
    }

    fn wall_clock_ms(&self) -> i64 {
        wall_clock_ms()
    }

    fn sleep_until(&self, deadline: Instant) -> Sleep {
        let counted = ORIGIN.with(|origin| deadline - Instant(*origin)).as_nanos();
        Box::pin(executor::wait_until(Duration::from_nanos((counted * 1_000_000).div_ceil(rate()) as u64)))
    }
}

//! A host's clocks, and their readings.

use std::ops::{Add, AddAssign, Sub, SubAssign};
use std::pin::Pin;
use std::time::Duration;

/// A wait that is longer than this is as good as endless. Adding it to an [`Instant`] cannot overflow.
const LONGEST_WAIT: Duration = Duration::from_secs(30 * 365 * 24 * 60 * 60);

/// A future that ends at some [`Instant`].
pub type Sleep = Pin<Box<dyn Future<Output = ()> + Send + Sync>>;

/// A host's clocks.
pub trait Clocks {
    /// The monotonic clock.
    fn now(&self) -> Instant;

    /// Milliseconds since 1970. It may jump, or be plain wrong.
    fn wall_clock_ms(&self) -> i64;

    /// Waits until the monotonic clock has reached `deadline`.
    fn sleep_until(&self, deadline: Instant) -> Sleep;
}

/// A reading of the host's monotonic clock. It is a type of its own so that it cannot be measured against another clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Instant(pub std::time::Instant);

/// How much later this is, or zero if it is earlier.
impl Sub for Instant {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        self.0.saturating_duration_since(earlier.0)
    }
}

impl Add<Duration> for Instant {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0 + duration.min(LONGEST_WAIT))
    }
}

impl Sub<Duration> for Instant {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0 - duration.min(LONGEST_WAIT))
    }
}

impl AddAssign<Duration> for Instant {
    fn add_assign(&mut self, duration: Duration) {
        *self = *self + duration;
    }
}

impl SubAssign<Duration> for Instant {
    fn sub_assign(&mut self, duration: Duration) {
        *self = *self - duration;
    }
}

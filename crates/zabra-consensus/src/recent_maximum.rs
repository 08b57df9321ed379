//! The longest of some durations, for as long as it is news.

use std::time::Duration;

use parking_lot::Mutex;
use zabra_host::time::Instant;

/// How long a duration is remembered, unless a longer one comes.
const MEMORY: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct RecentMaximum(Mutex<Option<(Duration, Instant)>>);

impl RecentMaximum {
    pub(crate) fn record(&self, duration: Duration, now: Instant) {
        // One that is nearly as long counts too, or a record would keep its equals from being remembered.
        if duration >= self.read(now) * 3 / 4 {
            *self.0.lock() = Some((duration, now));
        }
    }

    pub(crate) fn read(&self, now: Instant) -> Duration {
        self.0.lock().filter(|&(_, at)| now - at < MEMORY).map_or(Duration::ZERO, |(duration, _)| duration)
    }
}

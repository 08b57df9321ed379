use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// Buckets double from 16 µs to 34 s, and one more takes the rest.
const BOUNDED_BUCKETS: usize = 22;
const FIRST_BOUND_US: u64 = 16;

/// Counts durations, cheaply enough for every batch.
#[derive(Debug, Default)]
pub struct Histogram {
    buckets: [AtomicU64; BOUNDED_BUCKETS + 1],
    total_us: AtomicU64,
}

/// How long something has taken, each time since the node started.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Latencies {
    /// Rising upper bounds, each with the count above the bound before. The last is [`Duration::MAX`].
    pub buckets: Vec<(Duration, u64)>,
    /// The sum of all the durations.
    pub total: Duration,
}

impl Latencies {
    /// How many durations there were.
    pub fn count(&self) -> u64 {
        self.buckets.iter().map(|(_, count)| count).sum()
    }
}

impl Histogram {
    /// Counts `duration`, `count` times.
    pub fn record(&self, duration: Duration, count: u64) {
        let micros = duration.as_micros() as u64;
        let bucket = micros.div_ceil(FIRST_BOUND_US).next_power_of_two().ilog2() as usize;
        self.buckets[bucket.min(BOUNDED_BUCKETS)].fetch_add(count, Relaxed);
        self.total_us.fetch_add(micros * count, Relaxed);
    }

    /// The counts so far.
    pub fn read(&self) -> Latencies {
        let bounds = (0..BOUNDED_BUCKETS).map(|bucket| Duration::from_micros(FIRST_BOUND_US << bucket));
        let counts = self.buckets.iter().map(|count| count.load(Relaxed));
        let total = Duration::from_micros(self.total_us.load(Relaxed));
        Latencies { buckets: bounds.chain([Duration::MAX]).zip(counts).collect(), total }
    }
}

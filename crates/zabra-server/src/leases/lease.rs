//! A member's half of keeping sessions alive: it has the leader renew those it hears from, and answers a
//! client only while it knows that the session will outlast the client's patience.
//!
//! A renewal asked for at time `r` and confirmed means that the session lives until `r + timeout + grace`.
//! So this member
//! - answers a ping only if it came before `r + grace`, which promises the client a whole timeout;
//! - starts any other request only until `r + timeout / 3 + grace`, which promises the two thirds that a
//!   ZooKeeper client waits before it gives a server up;
//! - closes the connection at `r + timeout`.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use zabra_host::time::Instant;

/// How long the leader lets a session live beyond its timeout.
pub(crate) fn grace(timeout: Duration) -> Duration {
    (timeout / 8).clamp(Duration::from_millis(150), Duration::from_secs(1))
}

/// What a member knows about how long one session will live.
pub(crate) struct Lease {
    pub(crate) timeout: Duration,
    attached_at: Instant,
    /// When the last confirmed renewal was asked for, in microseconds after `attached_at`.
    renewed_after_us: AtomicU64,
}

/// Which requests a lease allows at some moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cover {
    Everything,
    AllButPings,
    Nothing,
}

impl Lease {
    pub(crate) fn new(timeout_ms: u32, attached_at: Instant) -> Self {
        let timeout = Duration::from_millis(timeout_ms.into());
        Self { timeout, attached_at, renewed_after_us: AtomicU64::new(0) }
    }

    fn age(&self, now: Instant) -> Duration {
        let renewed_at =
            self.attached_at + Duration::from_micros(self.renewed_after_us.load(Ordering::Relaxed));
        now - renewed_at
    }

    pub(crate) fn confirm(&self, asked_at: Instant) {
        let after = asked_at - self.attached_at;
        self.renewed_after_us.store(after.as_micros() as u64, Ordering::Relaxed);
    }

    /// For requests that had arrived by `arrived`. A ping's promise counts from when it was sent, so a
    /// renewal that was slow to be confirmed still lets it be answered.
    pub(crate) fn cover(&self, arrived: Instant, now: Instant) -> Cover {
        let grace = grace(self.timeout);
        match (self.age(arrived) < grace, self.age(now) < grace + self.timeout / 3) {
            (true, true) => Cover::Everything,
            (false, true) => Cover::AllButPings,
            (_, false) => Cover::Nothing,
        }
    }

    pub(crate) fn has_run_out(&self, now: Instant) -> bool {
        self.age(now) >= self.timeout
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lease_covers_less_as_it_ages_and_a_renewal_restores_it() {
        let start = Instant::now();
        let at = |ms| start + Duration::from_millis(ms);
        let lease = Lease::new(6000, start);
        assert_eq!(lease.cover(at(749), at(749)), Cover::Everything);
        assert_eq!(lease.cover(at(751), at(751)), Cover::AllButPings);
        assert_eq!(lease.cover(at(0), at(2751)), Cover::Nothing);
        assert!(!lease.has_run_out(at(5999)) && lease.has_run_out(at(6000)));
        lease.confirm(at(3000));
        assert_eq!(lease.cover(at(2990), at(4000)), Cover::Everything);
    }
}

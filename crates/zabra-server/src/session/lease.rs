//! A member's half of keeping sessions alive: it has the leader renew those it hears from, and answers a
//! client only while it knows that the session will outlast the client's patience.
//!
//! A renewal asked for at time `r` and confirmed means that the session lives until `r + timeout + grace`.
//! So this member
//! - answers a ping only if it came before `r + grace`, which promises the client a whole timeout;
//! - starts any other request only until `r + timeout / 3 + grace`, which promises the two thirds that a
//!   ZooKeeper client waits before it gives a server up;
//! - closes the connection at `r + timeout`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use hashbrown::HashSet;
use parking_lot::Mutex;
use tokio::sync::Notify;
use zabra_host::time::{Instant, sleep, timeout};
use zabra_types::Request;

use crate::Server;
use crate::net::connection::Connection;
use crate::request::call::Call;

/// How often the sessions that were heard from are renewed, when no request is waiting for it.
const RENEWAL_INTERVAL: Duration = Duration::from_millis(100);

/// The least time between two rounds, so that thousands of pinging clients share them.
const MIN_RENEWAL_GAP: Duration = Duration::from_millis(4);

/// With nothing to renew, a member still checks this often that it is in touch with a leader.
const CONTACT_INTERVAL: Duration = Duration::from_millis(400);

/// A member out of touch for this long sends its clients away to try another. No election takes as long.
pub(crate) fn isolation_timeout(server: &Server) -> Duration {
    Duration::from_millis(2500).max(3 * server.config.election_timeout)
}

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
    is_requested: AtomicBool,
}

/// Which requests a lease allows at some moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cover {
    Everything,
    AllButPings,
    Nothing,
}

impl Cover {
    pub(crate) fn allows(self, call: &Call) -> bool {
        self == Self::Everything || (self == Self::AllButPings && !matches!(call.request, Ok(Request::Ping)))
    }
}

impl Lease {
    pub(crate) fn new(timeout_ms: u32, attached_at: Instant) -> Self {
        let timeout = Duration::from_millis(timeout_ms.into());
        Self {
            timeout,
            attached_at,
            renewed_after_us: AtomicU64::new(0),
            is_requested: AtomicBool::new(false),
        }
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

/// The links heard from since the last round of renewals.
#[derive(Default)]
pub(crate) struct Renewals {
    requested: Mutex<Vec<Arc<Connection>>>,
    is_urgent: Notify,
}

impl Renewals {
    pub(crate) fn request(&self, link: &Arc<Connection>) {
        let is_requested = &link.lease.is_requested;
        if !is_requested.load(Ordering::Relaxed) && !is_requested.swap(true, Ordering::AcqRel) {
            self.requested.lock().push(link.clone());
        }
    }

    /// For a link that can do nothing until it is renewed.
    pub(crate) fn request_now(&self, link: &Arc<Connection>) {
        self.request(link);
        self.is_urgent.notify_one();
    }

    fn take(&self) -> Vec<Arc<Connection>> {
        let connections = std::mem::take(&mut *self.requested.lock());
        connections.iter().for_each(|link| link.lease.is_requested.store(false, Ordering::Release));
        connections
    }
}

/// Renews sessions round after round, and with that decides whether this member serves at all.
pub(crate) async fn run(server: Arc<Server>) {
    let (renewals, mut view) = (&server.replica.renewals, server.consensus.view());
    loop {
        let connections = renewals.take();
        // Taken after the links, so that it is later than anything heard from them.
        let asked_at = Instant::now();
        if connections.is_empty() && server.silence().is_some_and(|silence| silence < CONTACT_INTERVAL) {
            _ = timeout(RENEWAL_INTERVAL, renewals.is_urgent.notified()).await;
            continue;
        }
        view.mark_unchanged();
        match server.consensus.renew(connections.iter().map(|link| link.session).collect()).await {
            Ok(renewal) => {
                server.record_contact(asked_at);
                let refused: HashSet<i64> = renewal.refused.into_iter().collect();
                for link in connections {
                    if refused.contains(&link.session) {
                        // If the client itself closed it, this member has yet to apply that and to answer.
                        if !link.pipeline.lock().is_leaving {
                            link.close();
                        }
                    } else {
                        link.lease.confirm(asked_at);
                        link.wake.notify_one();
                    }
                }
                sleep(MIN_RENEWAL_GAP).await;
                _ = timeout(RENEWAL_INTERVAL, renewals.is_urgent.notified()).await;
            }
            Err(unavailable) => {
                tracing::debug!("{unavailable}");
                if server.is_serving() {
                    connections.iter().for_each(|link| renewals.request(link));
                }
                _ = timeout(RENEWAL_INTERVAL / 5, view.changed()).await;
            }
        }
    }
}

/// Closes the connections whose lease has run out, and all of them if this member is cut off or its tree is in doubt.
pub(crate) fn enforce(server: &Server, now: Instant) {
    if let Some(objection) = server.consensus.objection() {
        if server.is_serving() {
            tracing::error!("not serving clients: {objection}");
        }
        server.stop_serving();
    }
    if server.is_serving() && server.silence().is_some_and(|silence| silence > isolation_timeout(server)) {
        tracing::warn!("out of touch with a quorum; not serving clients");
        server.stop_serving();
    }
    let state = server.replica.state.read();
    state.connections.values().filter(|link| link.lease.has_run_out(now)).for_each(|link| link.close());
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

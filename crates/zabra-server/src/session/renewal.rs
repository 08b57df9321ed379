//! A member's work to keep sessions alive: it has the leader renew those that it hears from, and enforces their leases.

use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashSet;
use zabra_host::time::{Instant, sleep, timeout};

use crate::Server;
use crate::leases::deadlines::MAX_COUNTED_GAP;

/// How often the sessions that were heard from are renewed, when no request is waiting for it.
const RENEWAL_INTERVAL: Duration = Duration::from_millis(100);

/// The least time between two rounds, so that thousands of pinging clients share them.
const MIN_RENEWAL_GAP: Duration = Duration::from_millis(4);

/// With nothing to renew, a member still checks this often that it is in touch with a leader.
const CONTACT_INTERVAL: Duration = Duration::from_millis(400);

/// Renews sessions round after round, and with that decides whether this member serves at all.
pub(crate) async fn run(server: Arc<Server>) {
    let renewals = &server.replica.renewals;
    let mut view = server.consensus.view();
    loop {
        let connections = renewals.take();
        // Taken after the connections, so that it is later than anything heard from them.
        let asked_at = Instant::now();
        if connections.is_empty() && server.silence().is_some_and(|silence| silence < CONTACT_INTERVAL) {
            _ = timeout(RENEWAL_INTERVAL, renewals.is_urgent.notified()).await;
            continue;
        }
        view.mark_unchanged();
        match server.consensus.renew(connections.iter().map(|connection| connection.session).collect()).await
        {
            Ok(renewal) => {
                server.record_contact(asked_at);
                let refused: HashSet<i64> = renewal.refused.into_iter().collect();
                for connection in connections {
                    if refused.contains(&connection.session) {
                        // If the client itself closed it, this member has yet to apply that and to answer.
                        if !connection.pipeline.lock().is_leaving() {
                            connection.close();
                        }
                    } else {
                        connection.lease.confirm(asked_at);
                        connection.wake.notify_one();
                    }
                }
                sleep(MIN_RENEWAL_GAP).await;
                _ = timeout(RENEWAL_INTERVAL, renewals.is_urgent.notified()).await;
            }
            Err(unavailable) => {
                tracing::debug!("{unavailable}");
                if server.is_serving() {
                    connections.iter().for_each(|connection| renewals.request(connection));
                }
                _ = timeout(RENEWAL_INTERVAL / 5, view.changed()).await;
            }
        }
    }
}

/// For how long a member has been out of touch with a quorum, on a clock that stands still while the member does.
pub(crate) struct Isolation {
    length: Duration,
    counted_at: Instant,
}

impl Isolation {
    pub(crate) fn new(now: Instant) -> Self {
        Self { length: Duration::ZERO, counted_at: now }
    }

    /// Moves the clock on. `silence` is the true time since the last contact.
    pub(crate) fn count(&mut self, silence: Option<Duration>, now: Instant) -> Duration {
        let gap = now - std::mem::replace(&mut self.counted_at, now);
        self.length = silence.unwrap_or_default().min(self.length + gap.min(MAX_COUNTED_GAP));
        self.length
    }
}

/// Closes the connections whose lease has run out, and all of them if this member is cut off or its tree is in doubt.
pub(crate) fn enforce(server: &Server, isolation: Duration, now: Instant) {
    if let Some(objection) = server.consensus.objection() {
        if server.is_serving() {
            tracing::error!("not serving clients: {objection}");
        }
        server.stop_serving();
    }
    if server.is_serving() && isolation > server.isolation_timeout() {
        tracing::warn!("out of touch with a quorum; not serving clients");
        server.stop_serving();
    }
    let connections = server.replica.connections();
    // A client that waits for the end of its own session has no lease left to lose.
    connections
        .values()
        .filter(|connection| connection.lease.has_run_out(now) && !connection.pipeline.lock().awaits_end)
        .for_each(|connection| connection.close());
}

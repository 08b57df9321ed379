//! The task behind a client: it connects, pings, and connects again.

use std::sync::Arc;
use std::time::Duration;

use zabra_host::entropy::random;
use zabra_host::task::Spawner;
use zabra_host::time::{Instant, sleep, timeout, timeout_at};

use crate::dialer::{DialError, Dialed, Dialer};
use crate::options::Options;
use crate::session::Session;
use crate::{Client, SessionState};

/// The pause after every server has been tried. It doubles up to the longest.
const FIRST_RETRY_DELAY: Duration = Duration::from_millis(10);
const LONGEST_RETRY_DELAY: Duration = Duration::from_millis(500);

/// How long a closing client waits for the ensemble to confirm. Without that, the session times out.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

/// A client, and the future that must run on `spawner` for it to work.
pub(crate) fn prepare(
    dialer: Box<dyn Dialer>,
    spawner: Spawner,
    options: &Options,
) -> (Client, impl Future<Output = ()> + Send + use<>) {
    let session = Arc::new(Session::new(spawner, options));
    let driver = Driver { session: session.clone(), dialer, asked_timeout: options.session_timeout };
    (Client::new(session), driver.run(options.connect_timeout.unwrap_or(options.session_timeout)))
}

struct Driver {
    session: Arc<Session>,
    dialer: Box<dyn Dialer>,
    asked_timeout: Duration,
}

/// However the driver ends, and it is simply dropped when its node stops, nobody is left waiting.
impl Drop for Driver {
    fn drop(&mut self) {
        self.session.stopped();
    }
}

impl Driver {
    async fn run(mut self, mut patience: Duration) {
        let session = self.session.clone();
        let connections = async {
            loop {
                let connected = tokio::select! {
                    running = self.connect(patience) => running,
                    () = closing(&session) => return,
                };
                let connected_at = Instant::now();
                if !keep_alive(&session, connected).await {
                    return;
                }
                session.disconnected();
                // A server that takes the session and hangs up at once is not to be asked in a tight loop.
                if connected_at.elapsed() < FIRST_RETRY_DELAY {
                    sleep(FIRST_RETRY_DELAY).await;
                }
                patience = session.inner.lock().timeout;
            }
        };
        tokio::select! {
            () = connections => {}
            () = watch_tenure(&session) => {}
        }
    }

    /// Tries until there is a connection. After `patience`, requests stop waiting for it.
    async fn connect(&mut self, patience: Duration) -> impl Future<Output = String> + Unpin + use<> {
        let (started, servers, mut delay) = (Instant::now(), self.dialer.servers(), FIRST_RETRY_DELAY);
        loop {
            let mut causes = Vec::new();
            for _ in 0..servers {
                drop(self.session.dial_gate.lock().await);
                let (request, inbox) = self.session.next_connection(self.asked_timeout);
                let (asked_at, allowance) =
                    (Instant::now(), self.session.inner.lock().timeout / servers.max(3) as u32);
                match timeout(allowance.max(LONGEST_RETRY_DELAY), self.dialer.dial(request.clone(), inbox))
                    .await
                {
                    Ok(Ok(Dialed { response, line, running })) => {
                        if self.session.connected(&request, asked_at, response, line) {
                            return running;
                        }
                    }
                    Ok(Err(DialError::Expired)) => _ = self.session.abandon(),
                    Ok(Err(DialError::Failed(cause))) => causes.push(cause),
                    Err(_) => causes.push("timed out".to_owned()),
                }
            }
            if started.elapsed() >= patience && !causes.is_empty() {
                causes.sort();
                self.session.declare_outage(&causes.join("; "));
            }
            sleep(delay / 2 + delay / 2000 * (random() % 1000) as u32).await;
            delay = LONGEST_RETRY_DELAY.min(2 * delay);
        }
    }
}

async fn closing(session: &Session) {
    while session.inner.lock().state != SessionState::Closed {
        session.attention.notified().await;
    }
}

/// Pings until the connection is of no more use, and says whether another is wanted.
async fn keep_alive(session: &Session, mut running: impl Future<Output = String> + Unpin) -> bool {
    let (id, session_timeout) = {
        let inner = session.inner.lock();
        (inner.id, inner.timeout)
    };
    let (mut last_heard, mut replies) = (Instant::now(), 0);
    let mut next_ping = sleep(Duration::ZERO);
    loop {
        let state = session.inner.lock().state;
        if state == SessionState::Closed {
            let closed = session.send_close();
            _ = timeout(CLOSE_TIMEOUT, futures_util::future::select(closed, running)).await;
            return false;
        }
        if state != SessionState::Connected(id) {
            return true;
        }
        session.send_waiting();
        tokio::select! {
            biased;
            cause = &mut running => {
                tracing::debug!("the connection ended: {cause}");
                return true;
            }
            () = session.attention.notified() => {}
            () = &mut next_ping => {
                next_ping = sleep(Duration::from_millis(1).max(session_timeout / 8));
                let (has_heard, is_unanswered) = {
                    let inner = session.inner.lock();
                    (std::mem::replace(&mut replies, inner.replies) != inner.replies, inner.ping_sent.is_some())
                };
                if has_heard || !is_unanswered {
                    last_heard = Instant::now();
                } else if last_heard.elapsed() >= session_timeout / 3 {
                    tracing::debug!("the server has fallen silent");
                    return true;
                }
                if !is_unanswered {
                    session.ping();
                }
            }
        }
    }
}

/// Ends the tenure the moment that the session is no longer sure to live.
async fn watch_tenure(session: &Session) {
    loop {
        let assured_until = {
            let mut inner = session.inner.lock();
            session.check_tenure(&mut inner);
            inner.assured_until
        };
        let shrank = session.assurance_shrank.notified();
        match assured_until {
            Some(deadline) => _ = timeout_at(deadline, shrank).await,
            None => shrank.await,
        }
    }
}

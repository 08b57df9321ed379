//! What carries a session: a socket, or a node in the same process. Not part of the public API.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::OwnedMutexGuard;
use zabra_host::task::Spawner;
use zabra_wire::ConnectRequest;

pub use crate::dialer::{DialError, Dialed, Dialer};
use crate::options::Options;
pub use crate::tcp::dial_over;
use crate::{Client, Error, driver};

/// Starts a client on `spawner`, and waits for its first session.
pub async fn connect_through(
    dialer: impl Dialer,
    spawner: Spawner,
    session_timeout: Duration,
    max_request_bytes: usize,
) -> Result<Client, Error> {
    let options = Options::new(session_timeout, max_request_bytes);
    let (client, driving) = driver::prepare(Box::new(dialer), spawner.clone(), &options);
    spawner.detach(driving);
    client.first_session().await.map(|()| client)
}

/// The `host:port`s of a connect string.
pub fn parse_hosts(connect_string: &str) -> Result<Vec<String>, Error> {
    crate::tcp::parse_hosts(connect_string.split('/').next().unwrap_or_default())
}

/// A session that its client has given up. The client opens no other until this is dropped, so that, as
/// in a real expiry, it never meets its own old ephemerals.
pub struct Abandoned {
    /// The handshake that would resume it.
    pub handshake: ConnectRequest,
    _dial_gate: OwnedMutexGuard<()>,
}

/// Makes `client` give its session up for expired, if it has one.
pub async fn abandon_session(client: &Client) -> Option<Abandoned> {
    let dial_gate = client.session().dial_gate.clone().lock_owned().await;
    Some(Abandoned { handshake: client.session().abandon()?, _dial_gate: dial_gate })
}

/// Closes a client without keeping it alive.
pub struct Closer(std::sync::Weak<crate::session::Session>);

impl Closer {
    /// A closer for `client`.
    pub fn of(client: &Client) -> Self {
        Self(Arc::downgrade(client.session()))
    }

    /// Whether the client still exists.
    pub fn is_needed(&self) -> bool {
        self.0.strong_count() > 0
    }

    /// As [`Client::close`].
    pub async fn close(&self) {
        if let Some(session) = self.0.upgrade() {
            session.close().await;
        }
    }
}

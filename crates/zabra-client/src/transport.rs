//! What carries a session: a socket, or a node in the same process. Not part of the public API.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::sync::OwnedMutexGuard;
use zabra_host::task::Spawner;
use zabra_types::{Inbox, Line};
use zabra_wire::{ConnectRequest, ConnectResponse};

use crate::{Client, Connector, Error, driver};

/// Makes connections, each time to the next server that might take one.
pub trait Dialer: Send + 'static {
    /// How many servers there are to try.
    fn servers(&self) -> usize;

    /// Connects and shakes hands. Whatever the server says afterwards goes to `inbox`.
    fn dial(
        &mut self,
        request: ConnectRequest,
        inbox: Arc<dyn Inbox>,
    ) -> BoxFuture<'_, Result<Dialed, DialError>>;
}

/// A connection with a session.
pub struct Dialed {
    /// The server's side of the handshake.
    pub response: ConnectResponse,
    /// Takes requests.
    pub line: Arc<dyn Line>,
    /// Keeps the connection going, and says why when it has ended. Dropping it hangs up.
    pub running: BoxFuture<'static, String>,
}

/// Why there is no connection.
pub enum DialError {
    /// The server says that the session is over.
    Expired,
    /// Anything else, in words.
    Failed(String),
}

/// Starts a client on `spawner`, and waits for its first session.
pub async fn connect_through(
    dialer: impl Dialer,
    spawner: Spawner,
    session_timeout: Duration,
    max_request_bytes: usize,
) -> Result<Client, Error> {
    let connector = Connector::new("").session_timeout(session_timeout).max_request_bytes(max_request_bytes);
    let (client, driving) = driver::prepare(Box::new(dialer), spawner.clone(), &connector);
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

//! How a session gets its connections.

use futures_util::future::BoxFuture;
use std::sync::Arc;
use zabra_types::{Inbox, Line};
use zabra_wire::{ConnectRequest, ConnectResponse};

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

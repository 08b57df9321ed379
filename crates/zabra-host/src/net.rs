//! TCP connections, and the names that they are made to.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::host;
use crate::task::Tasks;
use crate::time::sleep;

/// The pause after a failure to accept, which usually means that file descriptors have run out.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

/// A host's network. An address is a `host:port`, whose name is resolved at each call.
pub trait Network {
    /// Opens a connection.
    fn connect(&self, address: String) -> BoxFuture<'static, io::Result<Socket>>;

    /// Binds a port.
    fn listen(&self, address: String) -> BoxFuture<'static, io::Result<Listener>>;
}

/// One end of a connection, which sends small writes without delay.
pub type Socket = Box<dyn Stream>;

/// What a [`Socket`] can do.
pub trait Stream: AsyncRead + AsyncWrite + Send + Sync + Unpin {
    /// Reads without consuming.
    fn poll_peek(&self, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<usize>>;
}

/// A port that is bound until the last clone is dropped.
pub type Listener = Arc<dyn Port>;

/// What a [`Listener`] can do.
pub trait Port: Send + Sync {
    /// Where it listens.
    fn address(&self) -> SocketAddr;

    /// Waits for a connection, and says where it is from. Cancelling loses none.
    fn accept(&self) -> BoxFuture<'_, io::Result<(Socket, SocketAddr)>>;
}

/// Opens a connection to a `host:port`.
pub async fn connect(address: &str) -> io::Result<Socket> {
    let connecting = host().connect(address.to_owned());
    connecting.await
}

/// Binds a `host:port`.
pub async fn listen(address: &str) -> io::Result<Listener> {
    let binding = host().listen(address.to_owned());
    binding.await
}

/// Runs the task that `admit` gives for each new connection, or closes the connection if it gives none. Dropping
/// this future ends all of those tasks.
pub async fn serve_connections<Task>(
    listener: Listener,
    mut admit: impl FnMut(Socket, SocketAddr) -> Option<Task>,
) where
    Task: Future<Output = ()> + Send + 'static,
{
    let mut connections = Tasks::default();
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            () = connections.until_panic() => continue,
        };
        match accepted {
            Ok((socket, address)) => {
                admit(socket, address).into_iter().for_each(|task| connections.spawn(task))
            }
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                sleep(ACCEPT_RETRY_DELAY).await;
            }
        }
    }
}

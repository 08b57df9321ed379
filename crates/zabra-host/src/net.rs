//! TCP connections, and the names that they are made to.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use crate::current::host;
pub use crate::interface::network::{Listener, Network, Port, Reserve, Socket, Stream};
use crate::task::Tasks;
use crate::time::sleep;

/// The pause after a failure to accept, which usually means that file descriptors have run out.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

/// Opens a connection to a `host:port`.
pub async fn connect(address: &str) -> io::Result<Socket> {
    let connecting = host().connect(address.to_owned());
    connecting.await
}

/// Every address that a `host:port` stands for.
pub async fn resolve(address: &str) -> io::Result<Vec<SocketAddr>> {
    let resolving = host().resolve(address.to_owned());
    resolving.await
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

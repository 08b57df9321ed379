//! Accepting connections, on any of a member's ports.

use std::net::SocketAddr;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

/// The pause after a failure to accept, which usually means that file descriptors have run out.
const RETRY_DELAY: Duration = Duration::from_millis(100);

/// Runs the task that `admit` gives for each new connection, or closes the connection if it gives none. Dropping
/// this future ends all of those tasks.
pub async fn serve_connections<Task>(
    listener: TcpListener,
    mut admit: impl FnMut(TcpStream, SocketAddr) -> Option<Task>,
) where
    Task: Future<Output = ()> + Send + 'static,
{
    let mut connections = JoinSet::new();
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            Some(_) = connections.join_next() => continue,
        };
        match accepted {
            Ok((socket, address)) => connections.extend(admit(socket, address)),
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(RETRY_DELAY).await;
            }
        }
    }
}

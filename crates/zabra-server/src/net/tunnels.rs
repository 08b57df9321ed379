//! Serves the in-process clients of other members, while their own member is cut off.

use std::sync::Arc;

use zabra_host::task::Tasks;
use zabra_host::time::Instant;

use crate::Server;
use crate::net::in_process;
use crate::net::socket::{HANDSHAKE_TIMEOUT, serve_stream};

pub(crate) async fn run(server: Arc<Server>) {
    let mut connections = Tasks::default();
    loop {
        let arrival = tokio::select! {
            arrival = server.consensus.accept_tunnel() => arrival,
            () = connections.until_panic() => continue,
        };
        let Some((tunnel, address)) = arrival else { return };
        let server = server.clone();
        connections.spawn(server.turns.clone().run(async move {
            let (reader, writer) = tokio::io::split(tunnel);
            let deadline = Instant::now() + HANDSHAKE_TIMEOUT;
            // The client keeps the rights that it has at home, and its member has proven the secret.
            if let Err(error) =
                serve_stream(&server, reader, writer, address, in_process::identities(), deadline).await
            {
                tracing::debug!(%address, "a tunnel ended: {error}");
            }
        }));
    }
}

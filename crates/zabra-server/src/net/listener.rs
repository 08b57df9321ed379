//! The client port: accepts connections, within their limits.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use zabra_host::net::{Listener, Reserve, Socket, serve_connections};

use crate::net::socket;
use crate::statistics::Reason;
use crate::{Replica, Server};

/// Where clients come in.
#[derive(Default)]
pub struct Ports {
    /// The ordinary client port.
    pub plain: Option<Listener>,
    /// The port that takes only TLS.
    pub secure: Option<Listener>,
    /// The certificates, if any port takes TLS.
    #[cfg(feature = "tls")]
    pub tls: Option<Arc<crate::ClientTls>>,
}

impl Ports {
    /// No TLS anywhere.
    pub fn plain(plain: Option<Listener>) -> Self {
        Self { plain, ..Self::default() }
    }
}

/// One connection's place in the counts.
struct Counted {
    server: Arc<Server>,
    address: IpAddr,
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.server.replica.statistics.open_connections.remove(self.address);
    }
}

pub(crate) async fn run(server: Arc<Server>, listener: Listener, is_tls_only: bool) {
    let admit = |socket: Socket, address: SocketAddr| {
        let Replica { statistics, settings, .. } = &*server.replica;
        let admitted = match socket.leaves_descriptors(Reserve::ForOperators) {
            true => statistics.open_connections.add(address.ip(), settings),
            false => Err("the limit on open files (ulimit -n)"),
        };
        if let Err(limit) = admitted {
            statistics.refusals.count(Reason::TooManyConnections);
            tracing::warn!(%address, "refused a connection: {limit} is reached");
            return None;
        }
        let counted = Counted { server: server.clone(), address: address.ip() };
        Some(server.turns.clone().run(async move {
            if let Err(error) = socket::serve(&counted.server, socket, address, is_tls_only).await {
                tracing::debug!(%address, "a connection ended: {error}");
            }
            drop(counted);
        }))
    };
    serve_connections(listener, admit).await;
}

//! A node's ports. They stay bound for the node's whole life, also while it starts over to heal.

use std::io;
use std::net::SocketAddr;

use tokio::net::{TcpListener, TcpSocket};

use crate::runner::Plan;
use crate::{NodeError, NodeErrorKind};

/// How many connections may wait to be accepted. After an outage, every client comes back at once.
const LISTEN_BACKLOG: u32 = 4096;

/// A port that is listened on, or none.
#[derive(Default)]
pub(crate) struct Port(Option<std::net::TcpListener>);

impl Port {
    async fn bind(address: Option<&str>, for_whom: &str) -> Result<Self, NodeError> {
        let Some(address) = address else { return Ok(Self(None)) };
        let refused = |error| {
            NodeError::new(
                NodeErrorKind::Listen,
                format!("cannot listen for {for_whom} on {address}: {error}"),
            )
        };
        listen(address).await.map(|listener| Self(Some(listener))).map_err(refused)
    }

    pub(crate) fn address(&self) -> Option<SocketAddr> {
        self.0.as_ref()?.local_addr().ok()
    }

    /// A handle that accepts the port's connections.
    pub(crate) fn acceptor(&self) -> Result<Option<TcpListener>, NodeError> {
        let handle = self.0.as_ref().map(|listener| listener.try_clone().and_then(TcpListener::from_std));
        handle.transpose().map_err(|error| NodeError::new(NodeErrorKind::Listen, error))
    }
}

async fn listen(address: &str) -> io::Result<std::net::TcpListener> {
    // Where a name has both, IPv4 comes first, as it does for the JVM and so for most clients.
    let resolved = tokio::net::lookup_host(address).await?.min_by_key(SocketAddr::is_ipv6);
    let resolved = resolved.ok_or(io::ErrorKind::AddrNotAvailable)?;
    let socket = if resolved.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(resolved)?;
    socket.listen(LISTEN_BACKLOG)?.into_std()
}

pub(crate) struct Listeners {
    pub(crate) peers: Port,
    pub(crate) clients: Port,
    #[cfg(feature = "tls")]
    pub(crate) tls_clients: Port,
    pub(crate) http: Port,
}

impl Listeners {
    pub(crate) async fn bind(plan: &Plan) -> Result<Self, NodeError> {
        let peers = Port::bind(plan.peer_listener.as_deref(), "peers").await?;
        let clients = Port::bind(plan.client_listener.as_deref(), "clients").await?;
        let http = match Port::bind(plan.http_listener.as_deref(), "HTTP").await {
            Err(error) if plan.is_http_optional => {
                tracing::warn!("{error}; going on without it");
                Port::default()
            }
            other => other?,
        };
        #[cfg(feature = "tls")]
        let tls_clients = {
            let address = plan.tls.as_ref().and_then(|tls| tls.listener());
            Port::bind(address.as_deref(), "clients over TLS").await?
        };
        Ok(Self {
            peers,
            clients,
            #[cfg(feature = "tls")]
            tls_clients,
            http,
        })
    }
}

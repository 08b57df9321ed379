//! A node's ports. They stay bound for the node's whole life, also while it starts over to heal.

use zabra_host::net::{Listener, listen};

use crate::plan::Plan;
use crate::{NodeError, NodeErrorKind};

pub(crate) struct Listeners {
    pub(crate) peers: Option<Listener>,
    pub(crate) clients: Option<Listener>,
    #[cfg(feature = "tls")]
    pub(crate) tls_clients: Option<Listener>,
    pub(crate) http: Option<Listener>,
}

async fn bind(address: Option<&str>, for_whom: &str) -> Result<Option<Listener>, NodeError> {
    let Some(address) = address else { return Ok(None) };
    let refused = |error| {
        NodeError::new(NodeErrorKind::Listen, format!("cannot listen for {for_whom} on {address}: {error}"))
    };
    listen(address).await.map(Some).map_err(refused)
}

impl Listeners {
    pub(crate) async fn bind(plan: &Plan) -> Result<Self, NodeError> {
        let peers = bind(plan.peer_listener.as_deref(), "peers").await?;
        let clients = bind(plan.client_listener.as_deref(), "clients").await?;
        let http = match bind(plan.http_listener.as_deref(), "HTTP").await {
            Err(error) if plan.is_http_optional => {
                tracing::warn!("{error}; going on without it");
                None
            }
            other => other?,
        };
        #[cfg(feature = "tls")]
        let tls_clients = {
            let address = plan.tls.as_ref().and_then(|tls| tls.listener());
            bind(address.as_deref(), "clients over TLS").await?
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

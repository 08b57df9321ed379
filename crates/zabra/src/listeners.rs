//! A node's ports. They stay bound while it starts over to heal, and only a change of members moves them.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use zabra_consensus::{View, is_wildcard, port_of};
use zabra_host::net::{Listener, listen};
use zabra_host::time::sleep;

use crate::moving_port::MovingPort;
use crate::plan::Plan;
use crate::{Member, NodeError, NodeErrorKind};

/// The pause before a port that was taken is tried again.
const RETRY_DELAY: Duration = Duration::from_secs(1);

pub(crate) struct Listeners {
    /// A single node binds it only if its data is that of a larger ensemble.
    pub(crate) peers: Arc<MovingPort>,
    pub(crate) clients: Option<Arc<MovingPort>>,
    /// Where those two were bound at the start.
    first_peer_address: Option<SocketAddr>,
    first_client_address: Option<SocketAddr>,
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
        let peers = bind(plan.peer_listener.as_deref().filter(|_| !plan.config.is_single()), "peers").await?;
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
            first_peer_address: peers.as_ref().map(|listener| listener.address()),
            first_client_address: clients.as_ref().map(|listener| listener.address()),
            peers: Arc::new(MovingPort::new(peers)),
            clients: clients.map(|listener| Arc::new(MovingPort::new(Some(listener)))),
            #[cfg(feature = "tls")]
            tls_clients,
            http,
        })
    }

    /// Keeps the ports where the ensemble expects them.
    pub(crate) async fn follow(self: Arc<Self>, plan: Arc<Plan>, mut views: watch::Receiver<View>) {
        let id = plan.config.id;
        let configured =
            plan.config.members.iter().find(|member| member.id == id).map(Member::from_consensus);
        let mut last_failure = None;
        loop {
            let view = views.borrow_and_update().clone();
            let failure = self.move_ports(&plan, &view, configured.as_ref()).await.err();
            if let Some(failure) = failure.as_ref().filter(|_| failure != last_failure) {
                tracing::error!("{failure}");
            }
            last_failure = failure;
            tokio::select! {
                changed = views.changed() => if changed.is_err() { return },
                () = sleep(RETRY_DELAY), if last_failure.is_some() => {}
            }
        }
    }

    async fn move_ports(
        &self,
        plan: &Plan,
        view: &View,
        configured: Option<&Member>,
    ) -> Result<(), NodeError> {
        let id = plan.config.id;
        if plan.config.secret.is_some() && view.has_peers() && self.peers.bound_address().is_none() {
            let recorded = view.members().into_iter().find(|member| member.id == id).map(|own| own.address);
            rebind(&self.peers, plan.peer_listener.clone().or(recorded), "peers").await?;
        }
        match view.reconfigured_member(id).filter(|_| plan.settings.allow_reconfig) {
            Some(ordered) => self.obey(&Member::from_consensus(&ordered), configured).await,
            None => Ok(()),
        }
    }

    /// Moves to the ports that a `reconfig` has given this member.
    async fn obey(&self, ordered: &Member, configured: Option<&Member>) -> Result<(), NodeError> {
        let peer_host = self.first_peer_address.filter(|first| first.ip().is_unspecified());
        let peer_address =
            peer_host.zip(ordered.port()).map(|(first, port)| SocketAddr::new(first.ip(), port).to_string());
        let peer_address = peer_address.as_deref().unwrap_or(ordered.address());
        let configured_port = configured.and_then(Member::port);
        let target = target_of(&self.peers, self.first_peer_address, peer_address, configured_port);
        let for_peers = rebind(&self.peers, target, "peers").await;

        let Some((clients, address)) = self.clients.as_ref().zip(ordered.published_client_address()) else {
            return for_peers;
        };
        let configured_port = configured.and_then(Member::published_client_address).and_then(port_of);
        rebind(clients, target_of(clients, self.first_client_address, address, configured_port), "clients")
            .await
            .and(for_peers)
    }
}

/// Where a port is to move for an `ordered` address, unless it is there. The port in the member's own line stands for the one
/// that it began with, since the two may differ behind a proxy. A wildcard never opens more interfaces than were open.
fn target_of(
    port: &MovingPort,
    first: Option<SocketAddr>,
    ordered: &str,
    configured_port: Option<u16>,
) -> Option<String> {
    let first = first?;
    let target = match port_of(ordered)? {
        number if Some(number) == configured_port || number == first.port() => first.to_string(),
        number if is_wildcard(ordered) => SocketAddr::new(first.ip(), number).to_string(),
        _ => ordered.to_owned(),
    };
    (port_of(&target) != port.bound_address().map(|address| address.port())).then_some(target)
}

async fn rebind(port: &MovingPort, address: Option<String>, for_whom: &str) -> Result<(), NodeError> {
    if let Some(listener) = bind(address.as_deref(), for_whom).await? {
        tracing::info!("listening for {for_whom} on {}", listener.address());
        port.move_to(listener);
    }
    Ok(())
}

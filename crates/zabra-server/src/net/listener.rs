//! The client port: accepts connections, within their limits.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use hashbrown::HashMap;
use parking_lot::Mutex;
use zabra_host::net::{Listener, serve_connections};

use crate::Server;
use crate::admin::statistics::Reason;
use crate::net::socket;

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

/// How many connections are open.
#[derive(Default)]
pub(crate) struct Admissions(Mutex<Counts>);

#[derive(Default)]
struct Counts {
    total: usize,
    by_address: HashMap<IpAddr, usize>,
}

impl Admissions {
    pub(crate) fn total(&self) -> usize {
        self.0.lock().total
    }
}

/// One connection's place in the counts.
struct Admission {
    server: Arc<Server>,
    address: IpAddr,
}

impl Admission {
    /// Counts a connection, or names the limit that it would pass.
    fn new(server: &Arc<Server>, address: IpAddr) -> Result<Self, &'static str> {
        let (settings, mut counts) = (&server.replica.settings, server.admissions.0.lock());
        let is_at = |count: usize, limit: usize| limit != 0 && count >= limit;
        if is_at(counts.total, settings.max_connections) {
            return Err("maxCnxns");
        }
        if is_at(counts.by_address.get(&address).copied().unwrap_or(0), settings.max_connections_per_address)
        {
            return Err("maxClientCnxns");
        }
        counts.total += 1;
        *counts.by_address.entry(address).or_default() += 1;
        Ok(Self { server: server.clone(), address })
    }
}

impl Drop for Admission {
    fn drop(&mut self) {
        let mut counts = self.server.admissions.0.lock();
        counts.total -= 1;
        if let Some(count @ 2..) = counts.by_address.remove(&self.address) {
            counts.by_address.insert(self.address, count - 1);
        }
    }
}

pub(crate) async fn run(server: Arc<Server>, listener: Listener, is_tls_only: bool) {
    let admit = |socket, address: SocketAddr| {
        let admitted = Admission::new(&server, address.ip()).inspect_err(|limit| {
            server.replica.refusals.count(Reason::TooManyConnections);
            tracing::warn!(%address, "refused a connection: {limit} is reached");
        });
        let admission = admitted.ok()?;
        Some(async move {
            if let Err(error) = socket::serve(&admission.server, socket, address, is_tls_only).await {
                tracing::debug!(%address, "a connection ended: {error}");
            }
            drop(admission);
        })
    };
    serve_connections(listener, admit).await;
}

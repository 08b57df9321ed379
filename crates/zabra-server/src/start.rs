//! Sets a server's tasks going.

use std::sync::Arc;

use zabra_consensus::{Config, Consensus};
use zabra_host::task::Tasks;

use crate::admin::reconfig;
use crate::net::{listener, tunnels};
use crate::replica::long_reads::Choice;
use crate::session::{expiry, renewal};
use crate::{Ports, Replica, Server};

impl Server {
    /// Starts serving, as soon as and for as long as the member is in touch with a quorum, until `tasks` end.
    pub fn start(
        config: Config,
        replica: Arc<Replica>,
        consensus: Arc<Consensus>,
        ports: Ports,
        tasks: &mut Tasks,
    ) -> Arc<Self> {
        let mut server = Self::new(config, replica, consensus);
        server.client_port = ports.plain.as_ref().map(Arc::downgrade);
        server.secure_address = ports.secure.as_ref().map(|listener| listener.address());
        #[cfg(feature = "tls")]
        if let Some(tls) = ports.tls {
            tasks.spawn(tls.clone().keep_current());
            server.tls = Some(tls);
        }
        let server = Arc::new(server);
        tasks.spawn(renewal::run(server.clone()));
        tasks.spawn(expiry::watch_sessions(server.clone()));
        tasks.spawn(expiry::reap(server.clone()));
        tasks.spawn(reconfig::run(server.clone()));
        tasks.spawn(tunnels::run(server.clone()));
        for choice in [Choice::Oldest, Choice::Shortest] {
            tasks.spawn(server.replica.clone().answer_long_reads(choice));
        }
        for (port, is_tls_only) in [(ports.plain, false), (ports.secure, true)] {
            if let Some(port) = port {
                tasks.spawn(listener::run(server.clone(), port, is_tls_only));
            }
        }
        server
    }
}

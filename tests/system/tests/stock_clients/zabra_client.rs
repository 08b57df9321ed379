//! zabra's client suite, against Apache ZooKeeper.

use std::net::SocketAddr;

use zabra_harness::{Ensemble, Server};

use crate::suite::{LONG_SESSION, Listening, OverTcp, client_suite};

struct ZooKeeper(Ensemble);

impl Listening for ZooKeeper {
    const IS_ZABRA: bool = false;

    async fn start() -> Self {
        let server = Ensemble::builder(Server::ZooKeeper, 1)
            .set("minSessionTimeout", 2000)
            .set("maxSessionTimeout", LONG_SESSION.as_millis())
            .set("extendedTypesEnabled", true)
            .set("znode.container.checkIntervalMs", 200);
        Self(server.start())
    }

    fn address(&self) -> SocketAddr {
        self.0.address(0)
    }
}

client_suite!(over_tcp: OverTcp<ZooKeeper>);

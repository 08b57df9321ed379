//! The client suite against zabra. The system tests put it to ZooKeeper.

use std::net::SocketAddr;
use std::time::Duration;

use futures_util::future::join_all;
use zabra::Client;
use zabra::testing::Cluster;

use crate::probes::soon;
use crate::suite::{LONG_SESSION, Listening, Setup};

/// Clients inside a follower, which a partition cuts off.
struct InProcess {
    cluster: Cluster,
    leader: u64,
    follower: u64,
}

impl Setup for InProcess {
    async fn start() -> Self {
        let cluster = Cluster::start(3).await.unwrap();
        let leader = cluster.leader().await.unwrap();
        Self { cluster, leader, follower: leader % 3 + 1 }
    }

    async fn client_with_timeout(&self, timeout: Duration) -> Client {
        self.cluster.node(self.follower).unwrap().client_with_timeout(timeout).await.unwrap()
    }

    async fn bystander(&self) -> Client {
        self.cluster.node(self.leader).unwrap().client_with_timeout(LONG_SESSION).await.unwrap()
    }

    fn set_cut(&self, is_cut: bool) {
        if is_cut { self.cluster.partition(&[self.follower]) } else { self.cluster.heal() }
    }

    fn member_address(&self) -> SocketAddr {
        self.cluster.address(self.follower)
    }
}

impl Listening for Cluster {
    async fn start() -> Self {
        Cluster::start(3).await.unwrap()
    }

    fn address(&self) -> SocketAddr {
        Cluster::address(self, 2)
    }
}

/// The leader refuses to renew a session that it has closed, and can say so before the follower has applied
/// the last writes. Enough closes in a row meet a renewal in that gap.
#[tokio::test]
async fn a_follower_answers_the_writes_ahead_of_a_close() {
    let setup = InProcess::start().await;
    let write_and_close = async |_| {
        for _ in 0..100 {
            let zk = setup.client().await;
            let (written, ()) = tokio::join!(biased; zk.set("/", "last"), zk.close());
            written.unwrap();
        }
    };
    soon(join_all((0..16).map(write_and_close))).await;
}

mod in_process {
    crate::suite::client_suite!(super::InProcess);
}

mod over_tcp {
    crate::suite::client_suite!(over_tcp: crate::suite::OverTcp<zabra::testing::Cluster>);
}

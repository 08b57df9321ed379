//! What only zabra can do, where it takes a whole cluster to show it.

mod once;
mod streams;

use zabra::Client;
use zabra::testing::Cluster;

use crate::suite::LONG_SESSION;

async fn over_tcp(hosts: &str) -> Client {
    Client::connector(hosts).session_timeout(LONG_SESSION).connect().await.unwrap()
}

async fn in_process(cluster: &Cluster, id: u64) -> Client {
    cluster.node(id).unwrap().client_with_timeout(LONG_SESSION).await.unwrap()
}

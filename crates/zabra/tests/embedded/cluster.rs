//! The faults of `zabra::testing` that no recipe's test leans on.

use zabra::CreateMode::{Ephemeral, Persistent};
use zabra::testing::Cluster;
use zabra::{Client, Error, NodeErrorKind, SessionState};

use crate::probes::{PATIENCE, soon, until};

#[tokio::test]
async fn a_killed_member_takes_its_clients_along_and_comes_back_at_the_same_address() {
    let mut cluster = Cluster::start(3).await.unwrap();
    let (victim, survivor) = (cluster.client(1).await.unwrap(), cluster.client(2).await.unwrap());
    victim.create("/kept", "1", Persistent).await.unwrap();
    victim.create("/alive", "", Ephemeral).await.unwrap();
    survivor.sync().await.unwrap();

    cluster.kill(1).await;
    assert!(cluster.node(1).is_none());
    assert_eq!(victim.get("/kept").await, Err(Error::Closed));
    until(async || survivor.exists("/alive").await == Ok(None)).await;

    for id in 1..=3 {
        cluster.restart(id).await.unwrap();
    }
    cluster.node(1).unwrap().ready(PATIENCE).await.unwrap();
    let remote = Client::connect(&cluster.address(1).to_string()).await.unwrap();
    assert_eq!(remote.get("/kept").await.unwrap().0, "1");
}

#[tokio::test]
async fn dropped_connections_come_back_in_the_same_session() {
    let cluster = Cluster::start(1).await.unwrap();
    let zk = Client::connect(&cluster.connect_string()).await.unwrap();
    let (connected, mut states) = (zk.state(), zk.states());
    cluster.drop_connections();
    for state in [connected, SessionState::Disconnected, connected] {
        assert_eq!(soon(states.next()).await, Some(state));
    }
}

#[tokio::test]
async fn a_cluster_needs_a_member() {
    assert_eq!(Cluster::start(0).await.unwrap_err().kind(), NodeErrorKind::Configuration);
}

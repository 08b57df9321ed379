//! What a node offers its host beside clients: orders, events and metrics, and sessions that outlast a cut.

use std::collections::BTreeSet;
use std::time::Duration;

use prometheus_client::encoding::text::encode;
use prometheus_client::registry::Registry;
use tempfile::tempdir;
use zabra::CreateMode::{Ephemeral, Persistent};
use zabra::testing::Cluster;
use zabra::{
    Acl, AdminError, Identity, MemberRole, MetricValue, Node, NodeEvent, NodeEvents, Permissions,
    generate_secret,
};
use zabra_harness::{PortBlock, Proxy};

use crate::executor::block_on;
use crate::probes::{soon, until};

/// Skips events up to the first of which `is_wanted` holds.
async fn until_event(events: &mut NodeEvents, is_wanted: impl Fn(&NodeEvent) -> bool) {
    while !is_wanted(&soon(events.next()).await.expect("the node has stopped")) {}
}

#[test]
fn orders_backups_and_events_need_no_socket_no_secret_and_no_tokio() {
    let directory = tempdir().unwrap();
    block_on(async {
        let node = Node::builder(1, directory.path().join("first")).start().await.unwrap();
        node.client().await.unwrap().create("/kept", "value", Persistent).await.unwrap();
        let admin = node.admin();
        let mut events = node.events();
        let backup = directory.path().join("backup");
        assert_eq!(admin.status().await.unwrap()[0].role, MemberRole::Leader);
        assert!(matches!(admin.remove_member(1).await, Err(AdminError::Refused(_))));
        admin.backup(&backup, |_, _| {}).await.unwrap();
        while events.next().await != Some(NodeEvent::Ready(true)) {}

        node.shutdown().await.unwrap();
        assert!(matches!(admin.status().await, Err(AdminError::Unreachable(_))));
        while events.next().await != Some(NodeEvent::Stopped(Ok(()))) {}
        assert_eq!(events.next().await, None);

        let second = Node::builder(1, directory.path().join("second"));
        second.clone().restore(backup).await.unwrap();
        let second = second.start().await.unwrap();
        assert_eq!(second.client().await.unwrap().get("/kept").await.unwrap().0, "value");
    });
}

#[tokio::test]
async fn events_tell_of_roles_members_health_and_readiness() {
    let mut cluster = Cluster::start(3).await.unwrap();
    let own = cluster.leader().await.unwrap() % 3 + 1;
    let other = own % 3 + 1;
    let last = (own + 1) % 3 + 1;
    let admin = cluster.node(own).unwrap().admin();
    let mut events = cluster.node(own).unwrap().events();
    until_event(&mut events, |event| matches!(event, NodeEvent::Members(members) if members.len() == 3))
        .await;
    until_event(&mut events, |event| *event == NodeEvent::Ready(true)).await;

    admin.transfer_leader(Some(own)).await.unwrap();
    until_event(&mut events, |event| *event == NodeEvent::Role(MemberRole::Leader)).await;
    cluster.kill(other).await;
    until_event(&mut events, |event| matches!(event, NodeEvent::Health(it) if it.silent_members == [other]))
        .await;
    admin.remove_member(other).await.unwrap();
    until_event(&mut events, |event| matches!(event, NodeEvent::Members(members) if members.len() == 2))
        .await;
    cluster.kill(last).await;
    until_event(&mut events, |event| *event == NodeEvent::Ready(false)).await;
    assert!(matches!(admin.transfer_leader(None).await, Err(AdminError::Unreachable(_))));
}

#[tokio::test]
async fn metrics_join_the_hosts_registry_and_end_with_the_node() {
    let directory = tempdir().unwrap();
    let node = Node::builder(1, directory.path()).start().await.unwrap();
    let metrics = node.metrics();
    let mut registry = Registry::default();
    registry.register_collector(Box::new(metrics.clone()));
    let scrape = || {
        let mut text = String::new();
        encode(&mut text, &registry).map(|()| text).unwrap()
    };
    let client = node.client().await.unwrap();
    client.create("/mine", "", Ephemeral).await.unwrap();

    assert!(scrape().contains("\nzabra_ephemerals 1\n") && metrics.to_string().contains("\nzabra_ready 1\n"));
    assert!(metrics.read().iter().any(|it| it.name == "zabra_sessions" && it.value == MetricValue::Gauge(1)));
    node.shutdown().await.unwrap();
    assert_eq!(scrape(), "# EOF\n");
}

#[tokio::test]
async fn a_session_moves_away_while_its_node_is_cut_off_from_the_leader_and_then_comes_home() {
    let directory = tempdir().unwrap();
    let ports = PortBlock::reserve();
    let secret = generate_secret().unwrap();
    let address = |id: u64| ports.address(id as u16);
    // Members 1 and 3 reach each other only through these. Member 3 cannot lead, so the cut changes no leader.
    let proxies = [3, 1].map(|id| Proxy::start(address(id)).unwrap());
    let mut nodes = Vec::new();
    for id in 1..=3 {
        let member = |other: u64| match (id, other) {
            (1, 3) => zabra::Member::new(3, proxies[0].address().to_string()).observer(),
            (3, 1) => zabra::Member::new(1, proxies[1].address().to_string()),
            (_, 3) => zabra::Member::new(3, address(3).to_string()).observer(),
            _ => zabra::Member::new(other, address(other).to_string()),
        };
        let builder = Node::builder(id, directory.path().join(id.to_string())).members((1..=3).map(member));
        nodes.push(builder.secret(&secret).start().await.unwrap());
    }
    let client = soon(nodes[2].client_with_timeout(Duration::from_secs(30))).await.unwrap();
    nodes[2].admin().transfer_leader(Some(1)).await.unwrap();
    let lock = client.lock("/lock").await.unwrap();
    client.create("/local", "", Persistent).await.unwrap();
    client
        .set_acl(
            "/local",
            vec![Acl { permissions: Permissions::ALL, identity: Identity::new("ip", "127.0.0.1") }],
        )
        .await
        .unwrap();
    let (_, _, changed) = client.get_and_watch("/local").await.unwrap();
    let hosts = async || -> BTreeSet<u64> {
        let members = nodes[1].members().await.unwrap().into_iter();
        members
            .filter(|it| it.health.as_ref().is_ok_and(|health| health.sessions > 0))
            .map(|it| it.id)
            .collect()
    };

    proxies.iter().for_each(|proxy| proxy.set_cut(true));
    until(async || !nodes[2].is_ready()).await;
    soon(lock.transaction().set("/local", "from afar").commit()).await.unwrap();
    soon(changed).await.unwrap();
    assert_eq!(hosts().await, [2].into());

    proxies.iter().for_each(|proxy| proxy.set_cut(false));
    until(async || hosts().await == [3].into()).await;
    soon(lock.transaction().set("/local", "at home").commit()).await.unwrap();
    assert!(lock.is_held());
}

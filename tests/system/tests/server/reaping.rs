//! Container and TTL znodes, which the leader deletes.

use std::time::{Duration, Instant};

use zabra_harness::request::*;
use zabra_harness::{Client, Ensemble};
use zabra_types::EventKind::Deleted;
use zabra_types::{Code, Create, NodeKind};

use crate::standalone;
use crate::support::trio;

fn reaping_trio() -> Ensemble {
    trio().set("extendedTypesEnabled", true).set("znode.container.checkIntervalMs", 100).start()
}

fn of_kind(path: &str, kind: NodeKind) -> Create {
    Create { kind, ..node(path, "") }
}

/// Watches `path`, which may be gone already, until it is gone.
#[track_caller]
fn wait_until_reaped(client: &mut Client, path: &str) {
    if client.call(watch_data(path)) != Err(Code::NoNode) {
        let event = client.next_event();
        assert_eq!((event.kind, event.path.as_str()), (Deleted, path));
    }
    assert_eq!(client.stat(path), None);
}

#[test]
fn a_container_goes_only_after_losing_its_last_child() {
    let ensemble = reaping_trio();
    let mut client = ensemble.client(ensemble.followers()[0]);
    for path in ["/unused", "/occupied", "/outer", "/outer/inner"] {
        client.create_node(of_kind(path, NodeKind::Container));
    }
    client.create("/occupied/child", "");
    client.create("/outer/inner/child", "");

    client.must(delete("/outer/inner/child"));
    wait_until_reaped(&mut client, "/outer");

    assert_eq!(client.children("/"), ["occupied", "unused", "zookeeper"]);
    assert_eq!(client.stat("/unused").unwrap().ephemeral_owner, 0);
}

#[test]
fn a_ttl_znode_goes_only_when_old_and_childless() {
    let ensemble = reaping_trio();
    let mut client = ensemble.client(ensemble.followers()[0]);
    client.create_node(of_kind("/young", NodeKind::Ttl(3_600_000)));
    client.pipeline(&[create(of_kind("/parent", NodeKind::Ttl(1000))), create(node("/parent/child", ""))]);
    let before_create = Instant::now();
    client.create_node(of_kind("/old", NodeKind::Ttl(1500)));

    wait_until_reaped(&mut client, "/old");

    assert!(
        before_create.elapsed() >= Duration::from_millis(1500),
        "gone after {:?}",
        before_create.elapsed()
    );
    assert_eq!(client.children("/"), ["parent", "young", "zookeeper"]);
    client.must(delete("/parent/child"));
    wait_until_reaped(&mut client, "/parent");
}

#[test]
fn a_new_leader_goes_on_reaping() {
    let mut ensemble = reaping_trio();
    let mut client = ensemble.client(0);
    client.create_node(of_kind("/box", NodeKind::Container));
    client.create("/box/child", "");

    ensemble.kill(ensemble.leader());

    let mut client = ensemble.client(ensemble.leader());
    client.must(delete("/box/child"));
    wait_until_reaped(&mut client, "/box");
}

#[test]
fn ttl_znodes_must_be_enabled_and_in_range() {
    let request = |ttl_ms: i64| create(of_kind("/a", NodeKind::Ttl(ttl_ms)));
    let disabled = standalone().start();
    assert_eq!(disabled.client(0).call(request(1000)), Err(Code::Unimplemented));
    drop(disabled);

    let enabled = standalone().set("extendedTypesEnabled", true).start();
    let mut client = enabled.client(0);
    for ttl_ms in [0, -1, NodeKind::MAX_TTL_MS + 1] {
        assert_eq!(client.call(request(ttl_ms)), Err(Code::BadArguments), "{ttl_ms}");
    }
    client.must(request(NodeKind::MAX_TTL_MS));
}

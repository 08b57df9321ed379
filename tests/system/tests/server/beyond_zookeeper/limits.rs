//! What happens past the limits of `docs/limits.md`.

use std::time::{Duration, Instant};

use zabra_harness::request::{add_watch, create, delete, ephemeral, node, set_acl, set_data};
use zabra_harness::{Client, ConnectError, Connection, metrics, wait_for, wait_until};
use zabra_types::{Acl, Code, Identity, Permissions, Request, WatchMode};

use crate::standalone;

#[test]
fn connections_are_limited_in_all_and_a_silent_one_gives_up_its_place() {
    let server = standalone().set("maxCnxns", 2).start();
    let connect = || wait_for("a place", || Client::connect(server.address(0)).ok());
    let mut first = connect();
    let (opened, mut silent) = wait_for("a silent connection", || {
        let (opened, mut silent) = (Instant::now(), Connection::open(server.address(0)).ok()?);
        silent.set_read_timeout(Duration::from_millis(500)).unwrap();
        (silent.receive().unwrap_err().kind() == std::io::ErrorKind::WouldBlock).then_some((opened, silent))
    });
    assert!(matches!(Client::connect(server.address(0)), Err(ConnectError::Unanswered(_))));
    first.must(Request::Ping);
    silent.set_read_timeout(zabra_harness::PATIENCE).unwrap();
    silent.expect_close();
    assert!(opened.elapsed() >= Duration::from_secs(10));
    connect().must(Request::Ping);
}

#[test]
fn a_path_may_be_16384_names_deep() {
    let server = standalone().start();
    let mut client = server.client(0);
    assert_eq!(client.call(create(node(&"/a".repeat(16_384), ""))), Err(Code::NoNode));
    assert_eq!(client.call(create(node(&"/a".repeat(16_385), ""))), Err(Code::BadArguments));
}

#[test]
fn a_full_tree_refuses_to_grow_until_something_is_deleted() {
    let server = standalone().set("zabra.maxDataBytes", 10_000).start();
    let mut client = server.client(0);
    client.create("/small", "12");
    client.create("/big", [0; 10_000]);
    assert_eq!(client.call(create(node("/more", ""))), Err(Code::QuotaExceeded));
    assert_eq!(client.call(set_data("/small", "123")), Err(Code::QuotaExceeded));
    client.set("/small", "ab");
    client.must(delete("/big"));
    client.create("/more", "");
}

#[test]
fn acls_count_towards_a_full_tree() {
    let server = standalone().set("zabra.maxDataBytes", 10_000).start();
    let mut client = server.client(0);
    let with_hosts = |count: u8| {
        let host = |number| Identity { scheme: "ip".into(), id: format!("10.0.0.{number}") };
        let hosts = (0..count).map(|number| Acl { permissions: Permissions::READ, identity: host(number) });
        hosts.chain([Acl::anyone(Permissions::ALL)]).collect::<Vec<Acl>>()
    };
    client.create("/a", "");
    client.must(set_acl("/a", with_hosts(100)));
    assert_eq!(client.call(create(node("/more", ""))), Err(Code::QuotaExceeded));
    assert_eq!(client.call(set_acl("/", with_hosts(2))), Err(Code::QuotaExceeded));
    // A list may be shared, and replacing one that is shared would free nothing.
    client.must(set_acl("/", with_hosts(100)));
    assert_eq!(client.call(set_acl("/a", with_hosts(99))), Err(Code::QuotaExceeded));
    client.must(set_acl("/", with_hosts(0)));
    client.must(set_acl("/a", with_hosts(0)));
    client.create("/more", "");
}

#[test]
fn a_session_owns_at_most_128_mib_of_ephemeral_paths() {
    let server = standalone().start();
    let (mut owner, mut other) = (server.client(0), server.client(0));
    // With a slash and three digits, each path has half a MiB.
    let parent = format!("/{}", "p".repeat((1 << 19) - 5));
    owner.create(&parent, "");
    let child = |number: usize| ephemeral(&format!("{parent}/{number:03}"));
    (0..256).for_each(|number| _ = owner.create_node(child(number)));
    assert_eq!(owner.call(create(child(256))), Err(Code::QuotaExceeded));
    other.create_node(child(256));
    owner.must(delete(&child(0).path));
    owner.create_node(child(257));
}

#[test]
fn a_client_that_does_not_read_its_events_loses_its_connection_and_keeps_its_session() {
    let server = standalone().start();
    let (mut deaf, mut writer) = (server.client(0), server.client(0));
    let path = format!("/{}", "p".repeat(500_000));
    writer.create(&path, "");
    deaf.must(add_watch("/", WatchMode::Recursive));
    wait_until("the server to give up on it", || {
        writer.set(&path, "");
        metrics(server.address(0))["zk_watch_count"] == "0"
    });
    assert!(writer.stat(&path).unwrap().version as usize * path.len() >= 32 << 20, "it gave up early");
    Client::resume(server.address(0), deaf.session()).unwrap().must(Request::Ping);
}

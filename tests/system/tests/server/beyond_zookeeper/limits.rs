//! What happens past the limits of `docs/limits.md`.

use std::time::{Duration, Instant};

use zabra_harness::request::{create, delete, node, set_data};
use zabra_harness::{Client, ConnectError, Connection, wait_for};
use zabra_types::{Code, Request};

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

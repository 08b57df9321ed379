//! The first frame each way.

use std::time::Duration;

use zabra_harness::request::*;
use zabra_harness::{Client, ConnectError, Connection, Session, wait_for};
use zabra_types::Request;
use zabra_wire::{ConnectRequest, ConnectResponse, Reader, encode_request};

use crate::{resume, standalone};

fn encoded(request: &ConnectRequest) -> Vec<u8> {
    let mut frame = Vec::new();
    request.encode(&mut frame);
    frame
}

fn new_session() -> ConnectRequest {
    ConnectRequest { timeout_ms: 30_000, read_only: Some(false), ..ConnectRequest::default() }
}

#[test]
fn the_read_only_flag_is_answered_only_if_sent() {
    let server = standalone().start();
    for (read_only, length, answer) in
        [(None, 36, None), (Some(false), 37, Some(false)), (Some(true), 37, Some(false))]
    {
        let mut connection = Connection::open(server.address(0)).unwrap();
        connection.send(&encoded(&ConnectRequest { read_only, ..new_session() })).unwrap();
        let frame = connection.receive().unwrap();
        assert_eq!(frame.len(), length);
        let granted = ConnectResponse::decode(frame).unwrap();
        assert_eq!((granted.timeout_ms, granted.password.len(), granted.read_only), (30_000, 16, answer));
        assert_ne!(granted.session, 0);
    }
}

#[test]
fn the_timeout_is_clamped_and_a_resume_renegotiates_it() {
    let server = standalone().set("minSessionTimeout", 5000).set("maxSessionTimeout", 9000).start();
    for (asked, granted) in [(1, 5), (7, 7), (60, 9)] {
        let client = Client::connect_with_timeout(server.address(0), Duration::from_secs(asked)).unwrap();
        assert_eq!(client.session().timeout, Duration::from_secs(granted));
        let longer = Session { timeout: Duration::from_secs(8), ..client.session().clone() };
        assert_eq!(resume(&server, 0, &longer).session().timeout, longer.timeout);
    }
}

#[test]
fn unknown_closed_and_wrongly_claimed_sessions_get_one_answer() {
    let server = standalone().start();
    let live = server.client(0).session().clone();
    let closing = server.client(0);
    let closed = closing.session().clone();
    closing.close();

    for (session, password) in
        [(live.id + 1000, &live.password), (closed.id, &closed.password), (live.id, &closed.password)]
    {
        let mut connection = Connection::open(server.address(0)).unwrap();
        let answer =
            connection.handshake(&ConnectRequest { session, password: password.clone(), ..new_session() });
        let expired = ConnectResponse {
            extensions: false,
            timeout_ms: 0,
            session: 0,
            password: vec![0; 16],
            read_only: Some(false),
        };
        assert_eq!(answer.unwrap(), expired);
        connection.expect_close();
    }
    resume(&server, 0, &live).must(Request::Ping);
}

#[test]
fn a_client_that_has_seen_more_than_the_server_is_turned_away() {
    let server = standalone().start();
    let mut client = server.client(0);
    client.create("/a", "");
    let session = client.session().clone();
    for (id, password) in [(0, Vec::new()), (session.id, session.password.clone())] {
        let ahead = ConnectRequest {
            last_zxid_seen: session.last_zxid + 1000,
            session: id,
            password,
            ..new_session()
        };
        let mut connection = Connection::open(server.address(0)).unwrap();
        connection.send(&encoded(&ahead)).unwrap();
        connection.expect_close();
    }
    assert!(Client::resume(server.address(0), &session).unwrap().stat("/a").is_some());
}

#[test]
fn requests_may_follow_the_handshake_without_waiting() {
    let server = standalone().start();
    let mut frames = encoded(&new_session());
    encode_request(7, &create(node("/eager", "")), &mut frames);
    let mut connection = Connection::open(server.address(0)).unwrap();
    connection.send(&frames).unwrap();

    assert_eq!(ConnectResponse::decode(connection.receive().unwrap()).unwrap().timeout_ms, 30_000);
    let mut reply = Reader::new(connection.receive().unwrap());
    assert_eq!((reply.int(), reply.long().is_ok(), reply.int()), (Ok(7), true, Ok(0)));
    assert_eq!(reply.string().unwrap(), "/eager");
}

#[test]
fn a_resume_closes_the_earlier_connection() {
    let server = standalone().start();
    let mut first = server.client(0);
    first.create_node(ephemeral("/mine"));
    let mut second = resume(&server, 0, first.session());
    first.connection().expect_close();
    assert_eq!(second.stat("/mine").unwrap().ephemeral_owner, first.session().id);
}

#[test]
fn connections_from_one_address_are_limited() {
    let server = standalone().set("maxClientCnxns", 2).start();
    let (first, mut second) = (server.client(0), server.client(0));
    assert!(matches!(Client::connect(server.address(0)), Err(ConnectError::Unanswered(_))));
    second.must(Request::Ping);
    drop(first);
    wait_for("the freed place", || Client::connect(server.address(0)).ok()).must(Request::Ping);
}

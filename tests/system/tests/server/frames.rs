//! A malformed or oversized request costs at most its own connection.

use zabra_harness::request::*;
use zabra_harness::{Connection, Ensemble};
use zabra_types::{Request, Response};
use zabra_wire::{Reader, encode_request, opcode};

use crate::{resume, standalone};

/// A setData on `/a` whose frame is `length` bytes long after its length.
fn set_data_of_length(length: usize) -> Request {
    let mut empty = Vec::new();
    encode_request(1, &set_data("/a", ""), &mut empty);
    set_data("/a", vec![b'x'; length - (empty.len() - 4)])
}

fn check_limit(server: &Ensemble, limit: usize) {
    let (mut client, mut bystander) = (server.client(0), server.client(0));
    client.create("/a", "");
    client.must(set_data_of_length(limit));

    // The server may hang up while the rest is still being sent.
    _ = client.send(&[set_data_of_length(limit + 1)]);
    client.connection().expect_close();

    assert_eq!(bystander.stat("/a").unwrap().version, 1);
    assert_eq!(resume(server, 0, client.session()).text("/a").len(), limit - 22);
}

#[test]
fn the_default_limit_is_exact_and_the_session_survives_it() {
    check_limit(&standalone().start(), 1_048_575);
}

#[test]
fn jute_maxbuffer_moves_the_limit() {
    check_limit(&standalone().set("jute.maxbuffer", 4096).start(), 4096);
}

#[test]
fn an_impossible_length_closes_only_that_connection() {
    let server = standalone().start();
    let mut bystander = server.client(0);
    for length in [-1, i32::MIN, i32::MAX] {
        let mut client = server.client(0);
        client.connection().send(&length.to_be_bytes()).unwrap();
        client.connection().expect_close();
        resume(&server, 0, client.session()).must(Request::Ping);

        let mut stranger = Connection::open(server.address(0)).unwrap();
        stranger.send(&length.to_be_bytes()).unwrap();
        stranger.expect_close();
    }
    bystander.create("/fine", "");
}

#[test]
fn a_truncated_handshake_or_header_closes_only_that_connection() {
    let server = standalone().start();
    let three_bytes = [0, 0, 0, 3, 1, 2, 3];
    let mut stranger = Connection::open(server.address(0)).unwrap();
    stranger.send(&three_bytes).unwrap();
    stranger.expect_close();

    let mut client = server.client(0);
    client.connection().send(&three_bytes).unwrap();
    client.connection().expect_close();
    resume(&server, 0, client.session()).create("/fine", "");
}

#[test]
fn a_short_body_is_refused_and_a_long_one_accepted() {
    let server = standalone().start();
    let mut client = server.client(0);
    assert_eq!(client.call_raw(opcode::GET_DATA, |body| _ = body.string("/")).error, -5);
    assert_eq!(client.call_raw(opcode::CREATE, |body| _ = body.string("/a")).error, -5);
    assert_eq!(client.call_raw(opcode::GET_DATA, |body| _ = body.int(1000)).error, -5);
    assert_eq!(client.call_raw(opcode::ADD_WATCH, |body| _ = body.string("/").int(2)).error, -5);
    let padded = client.call_raw(opcode::EXISTS, |body| _ = body.string("/").bool(false).long(99));
    assert_eq!((padded.error, padded.body.len()), (0, 68));
    assert_eq!(client.children("/"), ["zookeeper"]);
}

#[test]
fn an_unknown_opcode_is_answered_and_then_closed() {
    let server = standalone().start();
    let mut client = server.client(0);
    let reply = client.call_raw(999, |_| {});
    assert_eq!((reply.zxid, reply.error, reply.body.len()), (-1, -6, 0));
    client.connection().expect_close();
    resume(&server, 0, client.session()).must(Request::Ping);
}

#[test]
fn a_request_may_arrive_a_byte_at_a_time_under_any_xid() {
    let server = standalone().start();
    let mut client = server.client(0);
    for (request, xid, answered_as) in
        [(exists("/"), i32::MIN, i32::MIN), (exists("/"), 0, 0), (Request::Ping, 5, -2)]
    {
        let mut frame = Vec::new();
        encode_request(xid, &request, &mut frame);
        frame.chunks(1).for_each(|byte| client.connection().send(byte).unwrap());
        assert_eq!(Reader::new(client.connection().receive().unwrap()).int(), Ok(answered_as));
    }
}

#[test]
fn closing_the_session_is_answered_before_the_socket_closes() {
    let server = standalone().start();
    let mut client = server.client(0);
    assert_eq!(client.call(Request::CloseSession), Ok(Response::Empty));
    client.connection().expect_close();
}

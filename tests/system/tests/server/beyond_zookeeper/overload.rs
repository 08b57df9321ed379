//! Clients that ask for too much cost the server little, and others nothing.

use zabra_harness::request::{ephemeral, get_data, set_data};
use zabra_harness::{Client, ConnectError, Ensemble, Session, metrics, wait_until};
use zabra_types::{Op, Read, Request};

use crate::standalone;

/// The most memory that the server has held so far.
fn peak_mib(server: &mut Ensemble) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", server.process(0).id())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<u64>().unwrap() / 1024
}

/// Sends `round` 1,500 times, and reads nothing until the server has stopped answering.
fn ask_and_never_read(round: &[Request]) {
    let mut server = standalone().start();
    let (mut greedy, mut other) = (server.client(0), server.client(0));
    other.create("/big", vec![b'x'; 1_000_000]);
    other.create("/small", "");
    let before = peak_mib(&mut server);
    let requests: Vec<Request> = round.iter().cycle().take(1500 * round.len()).cloned().collect();
    greedy.send(&requests).unwrap();

    // Each write of the other client gives the server a turn, and is the one reply that it sends.
    let sent = || metrics(server.address(0))["zk_packets_sent"].parse::<u64>().unwrap();
    let (mut last, mut quiet_turns) = (sent(), 0);
    wait_until("the server to stop answering", || {
        other.set("/small", "carries on");
        let grown = sent() - last;
        (last, quiet_turns) = (last + grown, if grown <= 2 { quiet_turns + 1 } else { 0 });
        quiet_turns == 10
    });
    let grown = peak_mib(&mut server) - before;
    assert!(grown < 64, "the server grew by {grown} MiB");
    // It was held back, not cut off.
    for _ in 0..2 * round.len() {
        greedy.next_reply().unwrap().result.unwrap();
    }
}

fn multi_read(parts: usize) -> Request {
    Request::MultiRead(vec![Read::Data { path: "/big".to_owned(), watch: false }; parts])
}

#[test]
fn a_client_that_never_reads_is_held_back() {
    ask_and_never_read(&[get_data("/big")]);
}

#[test]
fn a_client_that_never_reads_is_held_back_behind_its_writes() {
    ask_and_never_read(&[set_data("/", ""), get_data("/big")]);
}

#[test]
fn a_client_that_never_reads_its_multi_reads_is_held_back() {
    ask_and_never_read(&[multi_read(2)]);
    ask_and_never_read(&[set_data("/", ""), multi_read(4)]);
}

#[test]
fn a_session_with_ten_megabytes_of_ephemeral_paths_closes_cleanly() {
    let mut server = standalone().start();
    let (mut owner, mut other) = (server.client(0), server.client(0));
    other.create("/e", "");
    for batch in 0..20 {
        let create = |number| Op::Create(ephemeral(&format!("/e/{batch:02}{number:05000}")));
        owner.must(Request::Multi((0..100).map(create).collect()));
    }
    assert_eq!(other.stat("/e").unwrap().num_children, 2000);
    owner.close();
    assert_eq!(other.stat("/e").unwrap().num_children, 0);
    server.kill(0);
    server.start(0);
    assert_eq!(server.client(0).stat("/e").unwrap().cversion, 4000);
}

#[test]
fn a_wrong_session_password_evicts_nobody() {
    let server = standalone().start();
    let mut owner = server.client(0);
    owner.create_node(ephemeral("/mine"));
    for password in [vec![0; 16], Vec::new()] {
        let claim = Session { password, ..owner.session().clone() };
        assert!(matches!(Client::resume(server.address(0), &claim), Err(ConnectError::Expired)));
    }
    assert_eq!(owner.set("/mine", "still").ephemeral_owner, owner.session().id);
}

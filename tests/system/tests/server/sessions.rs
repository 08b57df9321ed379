//! When a session lives, moves and ends. Locks rest on this.

use std::thread;
use std::time::{Duration, Instant};

use zabra_harness::request::*;
use zabra_harness::{Client, ConnectError, Ensemble, wait_for, wait_until};
use zabra_types::EventKind::{ChildrenChanged, Deleted};
use zabra_types::{Code, Request};

use crate::resume;
use crate::support::trio;

const TIMEOUT: Duration = Duration::from_secs(3);

#[track_caller]
fn short_session(ensemble: &Ensemble, member: usize, timeout: Duration) -> Client {
    let client =
        wait_for("a session", || Client::connect_with_timeout(ensemble.address(member), timeout).ok());
    assert_eq!(client.session().timeout, timeout);
    client
}

#[test]
fn a_silent_session_expires_but_not_early() {
    let ensemble = trio().start();
    let followers = ensemble.followers();
    let mut watcher = ensemble.client(followers[1]);
    let mut owner = short_session(&ensemble, followers[0], TIMEOUT);
    let before_last_request = Instant::now();
    owner.create_node(ephemeral("/lock"));
    watcher.sync();
    watcher.must(watch_data("/lock"));

    let event = watcher.next_event();

    let silence = before_last_request.elapsed();
    assert_eq!((event.kind, event.path.as_str()), (Deleted, "/lock"));
    assert!(silence >= TIMEOUT && silence < TIMEOUT * 3, "expired after {silence:?}");
    owner.connection().expect_close();
    assert!(matches!(
        Client::resume(ensemble.address(followers[1]), owner.session()),
        Err(ConnectError::Expired)
    ));
}

#[test]
fn pings_or_reads_on_a_follower_keep_a_session() {
    let ensemble = trio().start();
    let followers = ensemble.followers();
    let mut pinger = short_session(&ensemble, followers[0], TIMEOUT);
    let mut reader = short_session(&ensemble, followers[1], TIMEOUT);
    pinger.create_node(ephemeral("/pinger"));
    reader.create_node(ephemeral("/reader"));
    // A younger session with a longer timeout is the clock: when it is gone, the others were overdue.
    short_session(&ensemble, followers[0], TIMEOUT * 2).create_node(ephemeral("/silent"));
    reader.sync();

    wait_until("the silent session to expire", || {
        pinger.must(Request::Ping);
        reader.stat("/silent").is_none()
    });

    assert_eq!(reader.children("/"), ["pinger", "reader", "zookeeper"]);
}

#[test]
fn a_close_deletes_all_ephemerals_under_one_zxid() {
    let ensemble = trio().start();
    let (mut owner, mut watcher) = (ensemble.client(0), ensemble.client(1));
    for parent in ["/x", "/y"] {
        owner.create(parent, "");
        owner.create_node(ephemeral(&format!("{parent}/e")));
    }
    owner.must(watch_data("/y/e"));
    watcher.sync();
    watcher.must(watch_children("/x"));

    let closed = owner.try_call(Request::CloseSession).unwrap();

    assert_eq!(owner.take_events().iter().map(|event| event.kind).collect::<Vec<_>>(), [Deleted]);
    watcher.expect_events(&[(ChildrenChanged, "/x")]);
    for parent in ["/x", "/y"] {
        let stat = watcher.stat(parent).unwrap();
        assert_eq!((stat.num_children, stat.cversion, stat.pzxid), (0, 2, closed.zxid));
    }
}

#[test]
fn the_old_connection_of_a_moved_session_cannot_write() {
    let ensemble = trio().start();
    for (from, to) in [(0, 1), (1, 2), (2, 0)] {
        let mut stale = ensemble.client(from);
        let path = stale.create_node(ephemeral(&format!("/from-{from}")));
        let mut current = resume(&ensemble, to, stale.session());
        current.set(&path, "newer");

        if let Ok(reply) = stale.try_call(set_data(&path, "delayed")) {
            assert_eq!(reply.result, Err(Code::SessionMoved));
        }

        current.sync();
        assert_eq!(current.text(&path), "newer");
        assert_eq!(current.stat(&path).unwrap().ephemeral_owner, stale.session().id);
    }
}

mod beyond_zookeeper {
    use super::*;

    /// The others could expire the session one timeout after they last heard from `member`.
    fn check_silence_before_expiry(mut ensemble: Ensemble, member: usize) {
        // One timeout is shorter than it takes a member to give up on its quorum, and one is longer.
        let clients = [Duration::from_millis(1500), Duration::from_secs(4)]
            .map(|timeout| short_session(&ensemble, member, timeout));
        (0..3).filter(|&other| other != member).for_each(|other| ensemble.pause(other));
        let cut_off = Instant::now();

        thread::scope(|scope| {
            for mut client in clients {
                scope.spawn(move || {
                    let timeout = client.session().timeout;
                    client.connection().set_read_timeout(timeout).unwrap();
                    let mut requests = [Request::Ping, exists("/")].into_iter().cycle();
                    wait_until("the member to stop answering", || {
                        let asked_after = cut_off.elapsed();
                        let answered = client.try_call(requests.next().unwrap()).is_ok();
                        assert!(
                            !answered || asked_after < timeout,
                            "answered {asked_after:?} into {timeout:?}"
                        );
                        !answered
                    });
                });
            }
        });
    }

    #[test]
    fn a_follower_without_a_quorum_falls_silent_before_a_session_can_expire() {
        let ensemble = trio().start();
        let follower = ensemble.followers()[0];
        check_silence_before_expiry(ensemble, follower);
    }

    #[test]
    fn a_leader_without_a_quorum_falls_silent_before_a_session_can_expire() {
        let ensemble = trio().start();
        let leader = ensemble.leader();
        check_silence_before_expiry(ensemble, leader);
    }

    #[test]
    fn a_leader_that_wakes_from_a_stall_expires_no_live_session() {
        let mut ensemble = trio().start();
        let (leader, follower) = (ensemble.leader(), ensemble.followers()[0]);
        let mut owner = short_session(&ensemble, follower, TIMEOUT);
        owner.create_node(ephemeral("/lock"));
        short_session(&ensemble, follower, TIMEOUT + Duration::from_secs(1))
            .create_node(ephemeral("/silent"));

        ensemble.pause(leader);
        wait_until("the new leader to expire the silent session", || owner.stat("/silent").is_none());
        ensemble.unpause(leader);

        let mut witness = wait_for("the old leader to serve again", || {
            owner.must(Request::Ping);
            Client::connect(ensemble.address(leader)).ok()
        });
        witness.sync();
        assert_eq!(witness.children("/"), ["lock", "zookeeper"]);
        assert_eq!(owner.set("/lock", "still mine").ephemeral_owner, owner.session().id);
    }
}

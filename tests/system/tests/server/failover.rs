//! Losing the leader.

use std::time::{Duration, Instant};

use zabra_harness::request::*;
use zabra_harness::{Client, Ensemble, Mode, mode};
use zabra_types::{Code, EventKind, OpResult, Request, Response, WatchMode, Zxid};

use crate::resume;
use crate::support::{trio, wait_for_equal_digests};

fn epoch(zxid: Zxid) -> i64 {
    zxid >> 32
}

#[test]
fn a_session_of_the_killed_leader_moves_with_its_ephemerals() {
    let mut ensemble = trio().start();
    let (leader, follower) = (ensemble.leader(), ensemble.followers()[0]);
    let mut client = ensemble.client(leader);
    client.create_node(ephemeral("/mine"));

    ensemble.kill(leader);
    ensemble.leader();

    let stat = resume(&ensemble, follower, client.session()).set("/mine", "again");
    assert_eq!(stat.ephemeral_owner, client.session().id);
    assert!(epoch(stat.mzxid) > epoch(stat.czxid), "{stat:x?}");
}

#[test]
fn no_write_is_acknowledged_without_a_majority() {
    let mut ensemble = trio().start();
    let (leader, followers) = (ensemble.leader(), ensemble.followers());
    let mut client = ensemble.client(leader);
    ensemble.kill(followers[0]);
    client.create("/with-two", "");

    ensemble.kill(followers[1]);
    let outcome = client.try_call(create(node("/with-one", ""))).map(|reply| reply.result);
    assert!(matches!(outcome, Err(_) | Ok(Err(Code::ConnectionLoss))), "{outcome:?}");

    // The one acknowledged write must be on the other member of its majority.
    ensemble.kill(leader);
    followers.iter().for_each(|&follower| ensemble.spawn(follower));
    assert_eq!(ensemble.client(ensemble.leader()).children("/"), ["with-two", "zookeeper"]);
    ensemble.start(leader);
    let mut reader = ensemble.client(leader);
    reader.sync();
    assert_eq!(reader.children("/"), ["with-two", "zookeeper"]);
}

mod beyond_zookeeper {
    use super::*;

    const WINDOW: usize = 200;

    /// Writes numbered znodes on one connection. A lost, doubled or reordered write shifts every later name.
    struct NumberedWriter {
        client: Client,
        sent: usize,
        acknowledged: usize,
    }

    impl NumberedWriter {
        fn on(ensemble: &Ensemble, member: usize) -> Self {
            let mut client = ensemble.client(member);
            client.create("/log", "");
            client.must(add_watch("/log", WatchMode::Recursive));
            Self { client, sent: 0, acknowledged: 0 }
        }

        fn path(number: usize) -> String {
            format!("/log/{number}-{number:010}")
        }

        fn send(&mut self, count: usize) {
            let numbers = self.sent..self.sent + count;
            let requests: Vec<Request> =
                numbers.map(|number| create(sequential(&format!("/log/{number}-"), ""))).collect();
            self.client.send(&requests).expect("the connection is still open");
            self.sent += count;
        }

        fn receive(&mut self, count: usize) {
            for _ in 0..count {
                let reply = self.client.next_reply().expect("the connection is still open");
                let path = Self::path(self.acknowledged);
                assert_eq!(reply.result, Ok(Response::Written(OpResult::Created { path, stat: None })));
                self.acknowledged += 1;
            }
        }

        /// Leaves writes at every stage: answered, being committed and not yet forwarded.
        fn get_up_to_speed(&mut self) {
            self.send(WINDOW);
            for _ in 0..10 {
                self.receive(WINDOW / 4);
                self.send(WINDOW / 4);
            }
        }

        fn drain(&mut self) {
            self.send(WINDOW);
            self.receive(self.sent - self.acknowledged);
        }

        fn verify(mut self, ensemble: &Ensemble) {
            let paths: Vec<String> = (0..self.sent).map(Self::path).collect();
            let events: Vec<(EventKind, &str)> =
                paths.iter().map(|path| (EventKind::Created, path.as_str())).collect();
            self.client.expect_events(&events);
            let stat = self.client.stat("/log").unwrap();
            assert_eq!(stat.num_children as usize, self.sent);
            assert!(epoch(stat.pzxid) > epoch(stat.czxid), "there was no election: {stat:x?}");
            wait_for_equal_digests(ensemble);
        }
    }

    #[test]
    fn pipelined_writes_apply_once_and_in_order_across_leader_kills() {
        let mut ensemble = trio().start();
        let home = ensemble.followers()[0];
        let mut writer = NumberedWriter::on(&ensemble, home);
        // Whoever wins an election may be the writer's own member, which ends the rounds.
        for _ in 0..3 {
            let leader = ensemble.leader();
            if leader == home {
                break;
            }
            writer.get_up_to_speed();
            ensemble.kill(leader);
            writer.drain();
            ensemble.start(leader);
        }
        writer.verify(&ensemble);
    }

    #[test]
    fn writes_that_a_stalled_leader_still_holds_are_not_applied_again() {
        let mut ensemble = trio().start();
        let leader = ensemble.leader();
        let mut writer = NumberedWriter::on(&ensemble, ensemble.followers()[0]);
        writer.get_up_to_speed();

        ensemble.pause(leader);
        writer.drain();
        ensemble.unpause(leader);

        writer.drain();
        writer.verify(&ensemble);
    }

    #[test]
    fn sigterm_hands_the_lead_over_and_exits_within_two_seconds() {
        let mut ensemble = trio().start();
        let leader = ensemble.leader();
        let _client_of_the_leader = ensemble.client(leader);
        let mut writer = NumberedWriter::on(&ensemble, ensemble.followers()[0]);
        writer.get_up_to_speed();

        let signalled = Instant::now();
        let status = ensemble.terminate(leader);
        let took = signalled.elapsed();

        assert_eq!(status.code(), Some(0));
        assert!(took < Duration::from_secs(2), "exiting took {took:?}");
        // Without a handover the others would still be waiting for the old leader's heartbeats.
        let leads = |member: usize| mode(ensemble.address(member)) == Some(Mode::Leader);
        assert!(ensemble.running().any(leads), "nobody led when the old leader had exited");
        writer.drain();
        writer.verify(&ensemble);
    }
}

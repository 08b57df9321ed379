//! Small histories, each sound until one thing in it is changed. They cover what no mutant does.

use zabra_types::{ANY_VERSION, Zxid};

use crate::history::{Action, Answer, History, Operation, Outcome, Record, Tenure, Time, Witness};
use crate::judge::judge;
use crate::verdict::Promise::{self, *};

/// An operation that takes from `start` to just after, in a session of its own.
fn done(start: Time, action: Action, path: &str, answer: Answer) -> Operation {
    let by = Witness { session: start as i64, member: 2, ..Witness::default() };
    let outcome = Outcome::Done(answer);
    Operation { by, start, end: start + 1, action, path: path.to_owned(), follows_sync: false, outcome }
}

fn at(zxid: Zxid, version: i32, values: &[i64]) -> Answer {
    Answer { zxid, version, values: values.to_vec(), names: Vec::new() }
}

fn named(zxid: Zxid, names: &[&str]) -> Answer {
    Answer { zxid, names: names.iter().map(ToString::to_string).collect(), ..Answer::default() }
}

fn set(value: i64, expected_version: i32) -> Action {
    Action::Set { value, expected_version }
}

fn records(operations: impl IntoIterator<Item = Operation>) -> Vec<Record> {
    operations.into_iter().map(Record::Operation).collect()
}

/// `history(true)` must break `promise`, and `history(false)` must not.
#[track_caller]
fn assert_tells_apart(workload: &str, promise: Promise, history: impl Fn(bool) -> Vec<Record>) {
    for is_wrong in [false, true] {
        let began =
            Record::Began { seed: 0, members: 3, is_zookeeper: false, workloads: vec![workload.to_owned()] };
        let verdict = judge(&History([vec![began], history(is_wrong), vec![Record::Ended]].concat()));
        assert_eq!(verdict.violation(promise).is_some(), is_wrong, "{verdict}");
    }
}

#[test]
fn an_empty_history_passes_no_workload() {
    for workload in crate::workloads::ALL {
        let workloads = vec![workload.name.to_owned()];
        let began = Record::Began { seed: 0, members: 3, is_zookeeper: false, workloads };
        assert!(!judge(&History(vec![began, Record::Ended])).has_passed(), "{}", workload.name);
    }
    assert!(!judge(&History::default()).has_passed());
}

#[test]
fn a_register_takes_writes_in_real_time_and_at_the_expected_version() {
    let write = |start, action, version| done(start, action, "/register-a", at(start as Zxid, version, &[]));
    assert_tells_apart("register", OneOrder, |is_wrong| {
        let versions = if is_wrong { [2, 1] } else { [1, 2] };
        records([write(10, set(7, ANY_VERSION), versions[0]), write(20, set(8, ANY_VERSION), versions[1])])
    });
    assert_tells_apart("register", OneOrder, |is_wrong| {
        records([write(10, set(7, 0), 1), write(20, set(8, if is_wrong { 0 } else { 1 }), 2)])
    });
}

#[test]
fn an_unknown_write_may_be_read_and_a_failed_one_may_not() {
    assert_tells_apart("register", OneOrder, |is_wrong| {
        let outcome = if is_wrong { Outcome::Failed(-1) } else { Outcome::Unknown };
        let write = Operation { outcome, ..done(10, set(7, 0), "/register-a", Answer::default()) };
        records([write, done(20, Action::Get, "/register-a", at(1, 1, &[7]))])
    });
}

#[test]
fn money_is_conserved() {
    assert_tells_apart("bank", OneOrder, |is_wrong| {
        let mut audit = done(10, Action::MultiRead, "", at(1, 0, &[5, -5, 0, i64::from(is_wrong)]));
        audit.by.workload = "bank".to_owned();
        records([audit])
    });
}

#[test]
fn neither_sequential_names_nor_zxids_repeat() {
    let draw = |start, zxid, name| done(start, Action::Create, "/sequence/n-", named(zxid, &[name]));
    assert_tells_apart("sequence", OneOrder, |is_wrong| {
        records([draw(10, 1, "n-1"), draw(20, 2, if is_wrong { "n-1" } else { "n-2" })])
    });
    assert_tells_apart("sequence", OneOrder, |is_wrong| {
        records([draw(10, 1, "n-1"), draw(10, if is_wrong { 1 } else { 2 }, "n-2")])
    });
}

#[test]
fn a_read_sees_no_later_write_of_its_own() {
    assert_tells_apart("pipeline", ClientOrder, |is_wrong| {
        let seen = if is_wrong { at(2, 2, &[2]) } else { at(1, 1, &[1]) };
        let write = done(10, set(1, ANY_VERSION), "/pipeline-a", at(1, 1, &[]));
        records([write, done(20, Action::Get, "/pipeline-a", seen)])
    });
}

#[test]
fn a_session_never_goes_back_in_time() {
    assert_tells_apart("set", ClientOrder, |is_wrong| {
        let first = done(10, Action::Get, "/a", at(5, 0, &[]));
        let second = done(20, Action::Get, "/b", at(if is_wrong { 4 } else { 5 }, 0, &[]));
        records([first.clone(), Operation { by: first.by, ..second }])
    });
}

#[test]
fn events_come_in_zxid_order() {
    assert_tells_apart("watches", Watches, |is_wrong| {
        let by = Witness { workload: "watches".to_owned(), ..Witness::default() };
        let mut paths = ["/watched/a", "/watched/b"];
        let mut history = records(
            paths.map(|path| Operation { by: by.clone(), ..done(1, Action::Get, path, at(1, 0, &[0])) }),
        );
        history.extend(records([
            done(10, set(0, ANY_VERSION), paths[0], at(2, 1, &[])),
            done(20, set(0, ANY_VERSION), paths[1], at(3, 1, &[])),
        ]));
        paths.rotate_left(usize::from(is_wrong));
        history.extend(paths.map(|path| Record::Notified {
            by: by.clone(),
            at: 30,
            path: path.to_owned(),
            zxid: -1,
        }));
        history
    });
}

#[test]
fn events_for_children_are_neither_lost_nor_doubled() {
    let by = Witness { workload: "watches".to_owned(), ..Witness::default() };
    for (path, due) in [("/watched-parent", 2), ("/watched-parent-once", 1)] {
        let list = |start, cversion| {
            let listing = done(start, Action::List, path, at(start as Zxid, cversion, &[]));
            records([Operation { by: by.clone(), ..listing }])
        };
        let event = Record::Notified { by: by.clone(), at: 15, path: path.to_owned(), zxid: -1 };
        for wrong in [due - 1, due + 1] {
            assert_tells_apart("watches", Watches, |is_wrong| {
                [list(10, 3), vec![event.clone(); if is_wrong { wrong } else { due }], list(20, 5)].concat()
            });
        }
    }
}

#[test]
fn an_ephemeral_goes_with_its_session() {
    assert_tells_apart("sessions", Sessions, |is_wrong| {
        let create = done(10, Action::Create, "/sessions/10", at(1, 0, &[]));
        let of_the_session = |operation| Operation { by: create.by.clone(), ..operation };
        let listing = done(30, Action::List, "/sessions", named(2, if is_wrong { &["10"] } else { &[] }));
        records([
            of_the_session(done(5, Action::Connect { timeout: 1000 }, "", Answer::default())),
            create.clone(),
            of_the_session(done(20, Action::Close, "", at(2, 0, &[]))),
            Operation { follows_sync: true, ..listing },
            done(40, Action::List, "/sessions", named(3, &[])),
        ])
    });
}

#[test]
fn holders_neither_overlap_nor_share_a_token() {
    let held =
        |start, end, token| Record::Held(Tenure { client: 0, path: "/lock".to_owned(), token, start, end });
    assert_tells_apart("locks", Locks, |is_wrong| {
        vec![held(0, 10, 1), held(if is_wrong { 9 } else { 11 }, 20, 2)]
    });
    assert_tells_apart("locks", Locks, |is_wrong| {
        vec![held(0, 10, 1), held(11, 20, if is_wrong { 1 } else { 2 })]
    });
}

#[test]
fn a_former_holder_writes_nothing_after_a_later_one() {
    let fenced = |token, version| Record::Fenced { path: "/lock".to_owned(), token, version };
    assert_tells_apart("locks", Locks, |is_wrong| {
        vec![fenced(1, Some(1)), fenced(2, Some(2)), fenced(1, is_wrong.then_some(3))]
    });
    // Versions give the order, however late a reply comes.
    assert_tells_apart("locks", Locks, |is_wrong| {
        vec![fenced(2, Some(2)), fenced(1, Some(if is_wrong { 3 } else { 1 }))]
    });
}

#[test]
fn digests_must_be_equal() {
    assert_tells_apart("set", OneOrder, |is_wrong| {
        vec![Record::Digests(vec!["1".to_owned(), if is_wrong { "2" } else { "1" }.to_owned()])]
    });
}

#[test]
fn only_the_old_leader_may_drop_its_clients() {
    assert_tells_apart("set", InvisibleElections, |is_wrong| {
        let read = done(10, Action::Get, "/a", Answer::default());
        let loss = Record::Disconnected { by: read.by.clone(), at: 30, cause: String::new() };
        let leader = if is_wrong { 1 } else { read.by.member };
        vec![
            Record::Operation(read),
            loss,
            Record::Failover { leader, start: 20, end: 40, probes: vec![(3, None)] },
        ]
    });
}

#[test]
fn a_failover_needs_probes_and_must_keep_them() {
    let failover = |probes| Record::Failover { leader: 1, start: 20, end: 40, probes };
    assert_tells_apart("set", InvisibleElections, |is_wrong| {
        vec![failover(vec![(2, None), (3, is_wrong.then(|| "closed".to_owned()))])]
    });
    for probes in [vec![], vec![(2, None)]] {
        let began = Record::Began { seed: 0, members: 3, is_zookeeper: false, workloads: Vec::new() };
        let verdict = judge(&History(vec![began, failover(probes.clone()), Record::Ended]));
        assert_eq!(verdict.has_passed(), !probes.is_empty(), "{verdict}");
    }
}

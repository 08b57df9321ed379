//! Changes of members and of the leader, each under write load.

use serde_json::{Value, json};
use zabra_harness::request::watch_data;
use zabra_harness::{Ensemble, Mode, PortBlock, mode, wait_until};
use zabra_types::{Code, EventKind, Reconfig, Request};

use super::load::Load;
use super::program::Zabra;
use crate::support::{server, trio};

/// Room for `size` members, of which the first three are up and know of no others.
pub(super) fn trio_with_room_for(size: usize) -> Ensemble {
    let mut ensemble = Ensemble::builder(server(), size).prepare();
    (0..size).for_each(|member| ensemble.list_members(member, 0..=member.max(2)));
    (0..3).for_each(|member| ensemble.spawn(member));
    (0..3).for_each(|member| ensemble.wait_until_serving(member));
    ensemble
}

fn id(member: usize) -> String {
    (member + 1).to_string()
}

pub(super) fn server_line(ensemble: &Ensemble, member: usize) -> String {
    let layout = ensemble.layout(member);
    format!("{}:{}", layout.peer_address, layout.election_address.port())
}

fn role_of(zabra: &Zabra, member: usize) -> Value {
    let members = zabra.json(&["member", "list"]);
    let found = members.as_array().unwrap().iter().find(|entry| entry["id"] == member + 1);
    found.map_or(Value::Null, |entry| entry["role"].clone())
}

/// Waits until the members are exactly the running ones, and all of them vote.
#[track_caller]
pub(super) fn wait_until_all_vote(ensemble: &Ensemble) {
    let (zabra, expected) =
        (Zabra::client_of(ensemble), ensemble.running().map(|member| json!([member + 1, true])));
    let expected: Vec<Value> = expected.collect();
    wait_until("the running members, and no others, to vote", || {
        let members = zabra.json(&["member", "list"]);
        let vote =
            |entry: &Value| json!([entry["id"], entry["role"] == "leader" || entry["role"] == "follower"]);
        members.as_array().unwrap().iter().map(vote).collect::<Vec<Value>>() == expected
    });
}

#[test]
fn three_members_grow_to_five_and_shrink_back_without_their_leader() {
    let mut ensemble = trio_with_room_for(5);
    let (zabra, load) = (Zabra::operator_of(&ensemble), Load::start(&ensemble));

    // One is added before it starts, and the other after.
    assert_eq!(zabra.json(&["member", "add", "4", &server_line(&ensemble, 3)]), json!({ "added": 4 }));
    assert_eq!(role_of(&zabra, 3), "joining");
    ensemble.start(3);
    ensemble.spawn(4);
    ensemble.process(4).wait_for_output("5 is not a member");
    zabra.text(&["member", "add", "5", &server_line(&ensemble, 4)]);
    wait_until_all_vote(&ensemble);
    load.wait_for_writes(&ensemble);

    // Only a majority of five survives the loss of two of the first three.
    ensemble.kill(0);
    ensemble.kill(1);
    load.wait_for_writes(&ensemble);
    ensemble.start_all();

    for is_leader in [true, false] {
        let leaving = if is_leader { ensemble.leader() } else { ensemble.followers()[0] };
        let through_itself = Zabra { hosts: ensemble.address(leaving).to_string(), ..zabra.clone() };
        assert_eq!(
            through_itself.json(&["member", "remove", &id(leaving)]),
            json!({ "removed": leaving + 1 })
        );
        wait_until("the removed member to stop serving", || mode(ensemble.address(leaving)).is_none());
        assert!(ensemble.terminate(leaving).success());
        wait_until_all_vote(&ensemble);
        load.wait_for_writes(&ensemble);
    }

    // Two are a majority again.
    ensemble.kill(ensemble.leader());
    load.assert_nothing_lost(&ensemble);
}

#[test]
fn a_dead_member_is_replaced_by_another_with_a_new_id() {
    let mut ensemble = trio_with_room_for(4);
    let (zabra, load, dead) = (Zabra::operator_of(&ensemble), Load::start(&ensemble), ensemble.leader());
    ensemble.kill(dead);
    load.wait_for_writes(&ensemble);

    zabra.text(&["member", "remove", &id(dead)]);
    zabra.text(&["member", "add", "4", &server_line(&ensemble, 3)]);
    ensemble.start(3);
    wait_until_all_vote(&ensemble);

    ensemble.kill((dead + 1) % 3);
    load.assert_nothing_lost(&ensemble);
}

#[test]
fn a_dead_member_is_replaced_by_an_empty_one_with_its_id() {
    let mut ensemble = trio().start();
    let (load, dead) = (Load::start(&ensemble), ensemble.leader());
    ensemble.kill(dead);
    ensemble.wipe(dead);
    load.wait_for_writes(&ensemble);

    ensemble.start(dead);
    wait_until_all_vote(&ensemble);
    // Until the change that gives it the vote is committed, the others are both needed.
    load.wait_for_writes(&ensemble);

    ensemble.kill((dead + 1) % 3);
    load.assert_nothing_lost(&ensemble);
}

#[test]
fn a_removed_member_can_be_added_again_with_its_old_data() {
    let mut ensemble = trio().start();
    let (zabra, load, member) =
        (Zabra::operator_of(&ensemble), Load::start(&ensemble), ensemble.followers()[0]);
    zabra.text(&["member", "remove", &id(member)]);
    ensemble.process(member).wait_for_output("is not a member");

    zabra.text(&["member", "add", &id(member), &server_line(&ensemble, member)]);
    wait_until_all_vote(&ensemble);
    load.assert_nothing_lost(&ensemble);
}

#[test]
fn an_observer_serves_reads_and_watches_and_votes_once_promoted() {
    let mut ensemble = trio_with_room_for(4);
    let (zabra, load) = (Zabra::operator_of(&ensemble), Load::start(&ensemble));
    let (mut writer, line) = (ensemble.client(0), server_line(&ensemble, 3));
    writer.create("/setting", "old");
    zabra.text(&["member", "add", "4", &format!("{line}:observer")]);
    zabra.refuses(&["member", "promote", "4"], "member 4 does not answer");
    ensemble.edit_config(3, |text| text.replace(&line, &format!("{line}:observer")));
    ensemble.start(3);

    assert_eq!((mode(ensemble.address(3)), role_of(&zabra, 3)), (Some(Mode::Observer), json!("observer")));
    let mut reader = ensemble.client(3);
    assert_eq!(reader.text("/setting"), "old");
    reader.must(watch_data("/setting"));
    writer.set("/setting", "new");
    reader.expect_events(&[(EventKind::DataChanged, "/setting")]);
    assert_eq!(reader.text("/setting"), "new");
    zabra.refuses(&["leader", "transfer", "4"], "member 4 is not a voter");

    // Two of four would be no majority.
    ensemble.kill(3);
    ensemble.kill(2);
    load.wait_for_writes(&ensemble);
    ensemble.start_all();

    assert_eq!(zabra.json(&["member", "promote", "4"]), json!({ "promoted": 4 }));
    assert_eq!(zabra.text(&["leader", "transfer", "4"]), "Member 4 leads.\n");
    assert_eq!(ensemble.leader(), 3);
    load.assert_nothing_lost(&ensemble);
}

#[test]
fn the_leadership_goes_where_it_is_sent() {
    // With a long timeout, no election comes by itself between the steps.
    let ensemble = trio().set("zabra.electionTimeout", 3000).start();
    let (zabra, load) = (Zabra::operator_of(&ensemble), Load::start(&ensemble));
    for member in [2, 0, 0, 1] {
        assert_eq!(zabra.json(&["leader", "transfer", &id(member)]), json!({ "leader": member + 1 }));
        assert_eq!(ensemble.leader(), member);
        load.wait_for_writes(&ensemble);
    }
    let answer = zabra.json(&["leader", "transfer"]);
    assert_ne!(ensemble.leader(), 1);
    assert_eq!(answer, json!({ "leader": ensemble.leader() + 1 }));
    zabra.refuses(&["leader", "transfer", "9"], "9 is not a");
    load.assert_nothing_lost(&ensemble);
}

#[test]
fn a_change_that_would_lose_the_quorum_or_makes_no_sense_is_refused() {
    let mut ensemble = trio().start();
    let (zabra, load) = (Zabra::operator_of(&ensemble), Load::start(&ensemble));
    ensemble.kill(2);
    load.wait_for_writes(&ensemble);

    zabra.refuses(&["member", "remove", "1"], "that would lose the quorum: of 2 voters, 3 would be down");
    zabra.refuses(&["member", "remove", "2"], "that would lose the quorum");
    zabra.refuses(&["member", "remove", "9"], "9 is not a member");
    zabra.refuses(&["member", "promote", "9"], "9 is not a member");
    zabra.refuses(&["member", "add", "3", &server_line(&ensemble, 1)], "3 is a member already");
    zabra.refuses(&["member", "add", "4", &server_line(&ensemble, 2)], "member 3 has the address");
    zabra.refuses(&["member", "add", "4", "nonsense"], "expected host:port");
    zabra.refuses(&["leader", "transfer", "3"], "member 3 is not a voter that answers");
    assert_eq!(zabra.json(&["member", "list"]).as_array().unwrap().len(), 3);

    zabra.text(&["member", "remove", "3"]);
    zabra.text(&["member", "remove", "2"]);
    ensemble.kill(1);
    zabra.refuses(&["member", "remove", "1"], "that would leave no member to vote");
    load.assert_nothing_lost(&ensemble);
}

#[test]
fn of_two_reconfigs_that_expect_the_same_version_exactly_one_succeeds() {
    let ensemble = trio().set("reconfigEnabled", true).set("skipACL", "yes").start();
    let (mut clients, spare) = ([0, 1, 2].map(|member| ensemble.client(member)), PortBlock::reserve());
    for round in 0..6 {
        clients[0].sync();
        let version = clients[0].stat("/zookeeper/config").unwrap().mzxid;
        let racers = [round % 3, (round + 1) % 3];
        for (place, racer) in racers.into_iter().enumerate() {
            let number = 2 * round + place;
            let joining =
                Some(format!("server.{}={}:3888:observer", 10 + number, spare.address(number as u16)));
            let request = Reconfig { joining, leaving: None, members: None, version };
            clients[racer].send(&[Request::Reconfig(Box::new(request))]).unwrap();
        }
        let mut refusals = racers.map(|racer| clients[racer].next_reply().unwrap().result.err());
        refusals.sort_by_key(Option::is_some);
        assert_eq!(refusals, [None, Some(Code::BadVersion)], "round {round}");
    }
    clients[0].sync();
    assert_eq!(clients[0].text("/zookeeper/config").matches("server.").count(), 3 + 6);
}

#[test]
fn orders_and_backups_need_the_secret() {
    let (ensemble, directory) = (trio().start(), tempfile::tempdir().unwrap());
    let (without, load) = (Zabra::client_of(&ensemble), Load::start(&ensemble));
    let (secret, backup) = (directory.path().join("secret"), directory.path().join("backup"));
    std::fs::write(&secret, without.text(&["secret"])).unwrap();
    let wrong = Zabra { secret_file: Some(secret), ..without.clone() };
    let orders: [&[&str]; 5] = [
        &["member", "add", "4", &server_line(&ensemble, 0)],
        &["member", "promote", "1"],
        &["member", "remove", "1"],
        &["leader", "transfer"],
        &["backup", backup.to_str().unwrap()],
    ];
    for order in orders {
        without.refuses(order, "this needs the ensemble's secret");
        wrong.refuses(order, "it has a different secret");
    }
    assert_eq!(std::fs::read_dir(&directory).unwrap().count(), 1, "only the secret is there");
    wait_until_all_vote(&ensemble);
    load.assert_nothing_lost(&ensemble);
}

#[test]
fn all_members_restart_one_by_one() {
    let mut ensemble = trio().start();
    let load = Load::start(&ensemble);
    // The first round follows the leadership around; the second leaves nobody out.
    for turn in 0..6 {
        let member = if turn < 3 { ensemble.leader() } else { turn - 3 };
        assert!(ensemble.terminate(member).success());
        load.wait_for_writes(&ensemble);
        ensemble.start(member);
    }
    load.assert_nothing_lost(&ensemble);
}

#[test]
fn status_shows_each_member_and_fails_without_a_leader() {
    let mut ensemble = trio().set("zabra.electionTimeout", 2000).start();
    let (zabra, leader, followers) = (Zabra::client_of(&ensemble), ensemble.leader(), ensemble.followers());
    let mut client = ensemble.client(1);
    client.create("/a", "");
    let zxid = client.stat("/a").unwrap().czxid;
    let row = |member: usize| {
        json!({
            "id": member + 1, "address": ensemble.layout(member).peer_address.to_string(),
            "role": if member == leader { "leader" } else { "follower" }, "ready": true, "zxid": zxid, "lag": 0,
            "sessions": u8::from(member == 1), "digestAgrees": true,
        })
    };
    wait_until("all to have the write", || zabra.json(&["status"]) == json!([row(0), row(1), row(2)]));
    let table = zabra.text(&["status"]);
    let cells = |line: usize| table.lines().nth(line).unwrap().split_whitespace().collect::<Vec<&str>>();
    assert_eq!(cells(0), ["ID", "ADDRESS", "ROLE", "STATE", "ZXID", "LAG", "SESSIONS", "DIGEST"]);
    assert_eq!(cells(2)[3..], ["ready", &format!("{zxid:#x}"), "0", "1", "agrees"]);
    let one = Zabra { hosts: ensemble.address(leader).to_string(), secret_file: None };
    assert_eq!(one.json(&["ready"]), json!({ "ready": true }));

    followers.iter().for_each(|&follower| ensemble.kill(follower));
    wait_until("the last member to stop serving", || mode(ensemble.address(leader)).is_none());
    let table = zabra.refuses(&["status"], "the ensemble has no leader");
    assert_eq!((table.matches("unreachable").count(), table.matches("no quorum").count()), (2, 1), "{table}");
    one.refuses(&["ready"], "is not in touch with a quorum");
    Zabra::operator_of(&ensemble)
        .refuses(&["member", "remove", &id(followers[0])], "not in touch with a quorum");
}

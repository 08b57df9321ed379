//! The details of `reconfig` that operators' scripts depend on.

use std::fs;
use std::net::TcpStream;
use std::path::PathBuf;

use zabra_harness::request::watch_data;
use zabra_harness::{Client, Ensemble, EnsembleBuilder, PortBlock, mode, wait_for, wait_until};
use zabra_types::{Code, EventKind, Reconfig, Request};

use crate::support::{published_lines, server, trio, wait_for_latest_version};

fn with_reconfig(builder: EnsembleBuilder) -> EnsembleBuilder {
    builder.set("reconfigEnabled", true).set("skipACL", "yes")
}

/// A member's whole line, with a bare client port.
fn line(ensemble: &Ensemble, member: usize, role: &str) -> String {
    format!("{}:{role};{}", ensemble.server_line(member, member), ensemble.address(member).port())
}

fn reconfig(client: &mut Client, joining: Option<&str>, leaving: Option<&str>) -> Result<(), Code> {
    let joining = joining.map(str::to_owned);
    let leaving = leaving.map(str::to_owned);
    let request = Reconfig { joining, leaving, members: None, version: -1 };
    client.try_call(Request::Reconfig(Box::new(request))).unwrap().result.map(drop)
}

/// Moves every member's server lines to a dynamic file, with client parts, and takes the client port out of `zoo.cfg`.
fn use_dynamic_files(ensemble: &Ensemble, listed: usize) {
    for member in 0..ensemble.size() {
        let path = ensemble.layout(member).home().join("zoo.cfg.dynamic");
        let lines: Vec<String> =
            (0..listed.max(member + 1)).map(|other| line(ensemble, other, "participant")).collect();
        fs::write(&path, lines.join("\n")).unwrap();
        ensemble.list_members(member, []);
        ensemble.edit_config(member, |text| {
            text.lines().filter(|it| !it.starts_with("clientPort")).map(|it| format!("{it}\n")).collect()
        });
        ensemble.set(member, "dynamicConfigFile", path.display());
    }
}

/// The contents of the dynamic file that a member's `zoo.cfg` names now.
fn dynamic_file(ensemble: &Ensemble, member: usize) -> String {
    let config = fs::read_to_string(&ensemble.layout(member).config_file).unwrap();
    let path = config.lines().find_map(|line| line.strip_prefix("dynamicConfigFile=")).map(PathBuf::from);
    path.and_then(|path| fs::read_to_string(path).ok()).unwrap_or_default()
}

#[test]
fn a_request_that_names_nobody_succeeds_and_fires_the_watch() {
    let ensemble = with_reconfig(trio()).start();
    wait_for_latest_version(&ensemble);
    let mut watcher = ensemble.client(0);
    let mut admin = ensemble.client(1);
    let lines = published_lines(&ensemble, 0);
    for leaving in [None, Some("9")] {
        let version = watcher.stat("/zookeeper/config").unwrap().mzxid;
        watcher.must(watch_data("/zookeeper/config"));
        assert_eq!(reconfig(&mut admin, None, leaving), Ok(()));
        watcher.expect_events(&[(EventKind::DataChanged, "/zookeeper/config")]);
        assert!(watcher.stat("/zookeeper/config").unwrap().mzxid > version);
        assert_eq!(published_lines(&ensemble, 0), lines);
    }
}

#[test]
fn going_down_to_one_voter_takes_standalone_to_be_disabled() {
    for (is_standalone_enabled, expected) in [(true, Err(Code::BadArguments)), (false, Ok(()))] {
        let ensemble = with_reconfig(trio()).set("standaloneEnabled", is_standalone_enabled).start();
        let leader = ensemble.leader();
        let others: Vec<String> =
            ensemble.followers().iter().map(|follower| (follower + 1).to_string()).collect();
        assert_eq!(reconfig(&mut ensemble.client(leader), None, Some(&others.join(","))), expected);
        assert_eq!(published_lines(&ensemble, leader).len(), if is_standalone_enabled { 3 } else { 1 });
    }
}

#[test]
fn half_of_the_voters_may_not_be_absent_and_a_removed_member_that_runs_is_present() {
    let mut ensemble = with_reconfig(trio()).start();
    let leader = ensemble.leader();
    let followers = ensemble.followers();
    let spare = PortBlock::reserve();
    let mut admin = ensemble.client(leader);
    let absent = |id: u16| {
        let [peer, election, client] = [0, 1, 2].map(|offset| spare.address(3 * id + offset));
        format!("server.{id}={peer}:{};{client}", election.port())
    };
    let three_absent = [4, 5, 6].map(absent).join(",");
    assert_eq!(reconfig(&mut admin, Some(&three_absent), None), Err(Code::NewConfigNoQuorum));

    assert_eq!(reconfig(&mut admin, None, Some(&(followers[0] + 1).to_string())), Ok(()));
    // Of the leader and the removed member, one absent would be half.
    let removed = line(&ensemble, followers[0], "participant");
    let replaced = (followers[1] + 1).to_string();
    assert_eq!(reconfig(&mut admin, Some(&absent(4)), Some(&replaced)), Err(Code::NewConfigNoQuorum));
    // ZooKeeper counts it only once it has connected to the leader again.
    wait_until("the swap", || reconfig(&mut admin, Some(&removed), Some(&replaced)).is_ok());
    ensemble.kill(followers[1]);
    wait_until("both to serve", || {
        ensemble.running().all(|member| published_lines(&ensemble, member).len() == 2)
    });
    ensemble.client(followers[0]).create("/after", "");
}

#[test]
fn a_new_member_starts_from_the_reply_and_dynamic_files_show_each_role() {
    let mut ensemble = with_reconfig(Ensemble::builder(server(), 4)).prepare();
    use_dynamic_files(&ensemble, 3);
    (0..3).for_each(|member| ensemble.spawn(member));
    (0..3).for_each(|member| ensemble.wait_until_serving(member));
    let mut admin = ensemble.client(ensemble.leader());
    let published = |role: &str| line(&ensemble, 3, role).replace(';', ";0.0.0.0:");
    let as_observer = published("observer");
    let as_voter = published("participant");

    assert_eq!(reconfig(&mut admin, Some(&line(&ensemble, 3, "observer")), None), Ok(()));
    let reply = published_lines(&ensemble, ensemble.leader());
    assert_eq!(reply[3], as_observer);
    fs::write(ensemble.layout(3).home().join("zoo.cfg.dynamic"), reply.join("\n")).unwrap();
    ensemble.start(3);

    wait_until("the promotion", || {
        reconfig(&mut admin, Some(&line(&ensemble, 3, "participant")), None).is_ok()
    });
    for member in 0..4 {
        wait_until("the dynamic file", || {
            dynamic_file(&ensemble, member).lines().any(|line| line == as_voter)
        });
    }
    // The files that they have written are good to start from, and are no edit.
    (0..4).for_each(|member| ensemble.restart(member));
    assert_eq!(published_lines(&ensemble, 0)[3], as_voter);
}

#[test]
fn changed_ports_move_the_listeners_also_across_a_restart() {
    let mut ensemble = with_reconfig(trio()).prepare();
    use_dynamic_files(&ensemble, 3);
    ensemble.start_all();
    let leader = ensemble.leader();
    let spare = PortBlock::reserve();
    // ZooKeeper elects anew when its leader's line changes.
    let moved = ensemble.followers()[0];
    let before = ensemble.layout(moved).clone();
    ensemble.members[moved].layout.client_address = spare.address(0);

    assert_eq!(
        reconfig(&mut ensemble.client(leader), Some(&line(&ensemble, moved, "participant")), None),
        Ok(())
    );
    wait_for("the new port to serve", || mode(spare.address(0)));
    wait_until("the old port to close", || TcpStream::connect(before.client_address).is_err());

    ensemble.members[moved].layout.peer_address = spare.address(1);
    assert_eq!(
        reconfig(&mut ensemble.client(leader), Some(&line(&ensemble, moved, "participant")), None),
        Ok(())
    );
    wait_until("the dynamic file", || dynamic_file(&ensemble, moved).contains(&spare.address(1).to_string()));
    ensemble.restart(moved);
    ensemble.client(moved).create("/after", "");
}

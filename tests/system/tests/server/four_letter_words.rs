//! The plain-text commands that monitoring and clients parse.

use zabra_harness::request::*;
use zabra_harness::{Client, ConnectError, Ensemble, Mode, four_letter_word, metrics, mode, wait_until};

use crate::standalone;
use crate::support::trio;

#[track_caller]
fn ask(ensemble: &Ensemble, member: usize, word: &str) -> String {
    four_letter_word(ensemble.address(member), word).expect("an answer")
}

#[track_caller]
fn assert_has_lines(answer: &str, expected: &[&str]) {
    for line in expected {
        assert!(answer.lines().any(|actual| actual == *line), "no line {line:?} in:\n{answer}");
    }
}

#[test]
fn the_short_answers_are_exact() {
    let server = standalone().start();
    assert_eq!(ask(&server, 0, "ruok"), "imok");
    assert_eq!(ask(&server, 0, "ruok\n"), "imok");
    assert_eq!(ask(&server, 0, "isro"), "rw");
    assert_eq!(ask(&server, 0, "what"), "");
}

#[test]
fn srvr_and_stat_have_their_lines_in_order() {
    let server = standalone().start();
    let mut client = server.client(0);
    client.create("/a", "");

    let srvr = ask(&server, 0, "srvr");
    let labels: Vec<&str> = srvr.lines().map(|line| line.split(':').next().unwrap()).collect();
    let expected =
        "Zookeeper version,Latency min/avg/max,Received,Sent,Connections,Outstanding,Zxid,Mode,Node count";
    assert_eq!(labels.join(","), expected);
    let zxid = format!("Zxid: {:#x}", client.session().last_zxid);
    assert_has_lines(&srvr, &[&zxid, "Mode: standalone", "Node count: 6"]);

    let stat = ask(&server, 0, "stat");
    let lines: Vec<&str> = stat.lines().collect();
    assert_eq!(lines[..2], [srvr.lines().next().unwrap(), "Clients:"]);
    assert!(lines[2].starts_with(" /127.0.0.1:"), "{stat}");
    assert_has_lines(&stat, &["", &zxid, "Mode: standalone"]);
}

#[test]
fn mntr_counts_what_is_there() {
    let server = standalone().start();
    let mut client = server.client(0);
    client.create("/a", "");
    client.create_node(ephemeral("/b"));
    client.must(watch_data("/a"));

    let mntr = ask(&server, 0, "mntr");
    assert!(mntr.lines().all(|line| line.starts_with("zk_") && line.contains('\t')), "{mntr}");
    assert_has_lines(
        &mntr,
        &[
            "zk_server_state\tstandalone",
            "zk_znode_count\t7",
            "zk_ephemerals_count\t1",
            "zk_watch_count\t1",
            "zk_global_sessions\t1",
        ],
    );
}

#[test]
fn conf_and_envi_describe_the_server() {
    let server = standalone().set("maxClientCnxns", 17).start();
    let port = format!("clientPort={}", server.address(0).port());
    assert_has_lines(
        &ask(&server, 0, "conf"),
        &[&port, "tickTime=500", "maxClientCnxns=17", "minSessionTimeout=1000", "maxSessionTimeout=120000"],
    );
    let envi = ask(&server, 0, "envi");
    assert!(envi.starts_with("Environment:\nzookeeper.version=3."), "{envi}");
}

#[test]
fn only_whitelisted_words_and_srvr_are_answered() {
    let server = standalone().set("4lw.commands.whitelist", "ruok, conf").start();
    assert_eq!(ask(&server, 0, "ruok"), "imok");
    assert_has_lines(&ask(&server, 0, "conf"), &["tickTime=500"]);
    assert_has_lines(&ask(&server, 0, "srvr"), &["Mode: standalone"]);
    assert_eq!(ask(&server, 0, "mntr"), "mntr is not executed because it is not in the whitelist.\n");
}

#[test]
fn members_report_their_part_until_the_quorum_is_gone() {
    let mut ensemble = trio().start();
    let (leader, followers) = (ensemble.leader(), ensemble.followers());
    wait_until("two synced followers", || {
        metrics(ensemble.address(leader)).remove("zk_synced_followers").as_deref() == Some("2")
    });
    for &follower in &followers {
        assert_eq!(mode(ensemble.address(follower)), Some(Mode::Follower));
    }
    let config = ensemble.client(leader).text("/zookeeper/config");
    for layout in [0, 1, 2].map(|member| ensemble.layout(member)) {
        let line = format!(
            "server.{}={}:{}:participant",
            layout.id,
            layout.peer_address,
            layout.election_address.port()
        );
        assert_has_lines(&config, &[&line]);
    }

    followers.iter().for_each(|&follower| ensemble.kill(follower));

    wait_until("the last member to stop serving", || {
        four_letter_word(ensemble.address(leader), "srvr")
            .is_ok_and(|answer| answer == "This ZooKeeper instance is not currently serving requests\n")
    });
    assert_eq!(ask(&ensemble, leader, "ruok"), "imok");
    assert_eq!(ask(&ensemble, leader, "isro"), "null");
    assert!(matches!(Client::connect(ensemble.address(leader)), Err(ConnectError::Unanswered(_))));
}

mod beyond_zookeeper {
    use super::*;

    #[test]
    fn the_version_reads_as_zookeeper_3_9() {
        let server = standalone().start();
        let version = metrics(server.address(0)).remove("zk_version").unwrap();
        let (numbers, ours) = version.split_once("-zabra-").expect("our name in the version");
        assert!(numbers.strip_prefix("3.9.").is_some_and(|patch| patch.parse::<u32>().is_ok()), "{version}");
        assert!(ours.starts_with(env!("CARGO_PKG_VERSION")), "{version}");
        assert_has_lines(&ask(&server, 0, "srvr"), &[&format!("Zookeeper version: {version}")]);
        assert_has_lines(&ask(&server, 0, "envi"), &[&format!("zookeeper.version={version}")]);
    }
}

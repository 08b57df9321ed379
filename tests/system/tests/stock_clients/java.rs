//! The Java client and Curator. The scenarios are in `clients/java`.

use std::fs;
use std::process::Command;
use std::sync::LazyLock;

use zabra_harness::{Client, Process, Server, ZOOKEEPER_CLASS_PATH, java, wait_until};

use crate::CLIENTS;
use crate::support::{server, trio, wait_for_equal_digests};

/// Curator, and the parts of Netty that TLS needs and Debian's `zookeeper.jar` does not name.
const JARS: [&str; 7] = [
    "curator-client",
    "curator-framework",
    "curator-recipes",
    "guava",
    "netty-codec",
    "netty-resolver",
    "netty-transport-native-unix-common",
];

/// The scenarios, compiled on first use, and their libraries.
static CLASS_PATH: LazyLock<String> = LazyLock::new(|| {
    let jars = JARS.map(|name| format!("/usr/share/java/{name}.jar")).join(":");
    let libraries = format!("{ZOOKEEPER_CLASS_PATH}:{jars}");
    let classes = concat!(env!("CARGO_TARGET_TMPDIR"), "/java-clients");
    let sources = fs::read_dir(format!("{CLIENTS}/java")).unwrap().map(|entry| entry.unwrap().path());
    Process::spawn("javac", Command::new("javac").args(["-cp", &libraries, "-d", classes]).args(sources))
        .succeed();
    format!("{classes}:{libraries}")
});

pub fn start(class: &str, connect_string: &str) -> Process {
    start_with(class, &[connect_string])
}

pub fn start_with(class: &str, arguments: &[&str]) -> Process {
    Process::spawn(class, java(&CLASS_PATH).arg(class).args(arguments))
}

fn run_scenario(class: &str) {
    let ensemble = trio().start();
    start(class, &ensemble.connect_string()).succeed();
}

#[test]
fn a_data_watch_fires_once_and_only_for_its_own_znode() {
    run_scenario("DataWatches");
}

#[test]
fn a_group_loses_a_killed_member_and_is_deleted_children_first() {
    run_scenario("GroupMembership");
}

#[test]
fn exists_persistent_and_rearmed_watches_follow_a_znode_through_its_life() {
    run_scenario("LastingWatches");
}

#[test]
fn curator_operations_caches_mutex_and_latch_work() {
    run_scenario("CuratorRecipes");
}

#[track_caller]
fn wait_for_more_writes(observer: &mut Client) {
    let mut count = || observer.stat("/writes").map_or(0, |stat| stat.num_children);
    let target = count() + 200;
    wait_until("the writer to make progress", || count() >= target);
}

#[test]
fn killing_the_leader_under_a_writer_loses_no_write_and_no_session() {
    let mut ensemble = trio().start();
    let (leader, follower) = (ensemble.leader(), ensemble.followers()[0]);
    let mut writer = start("SteadyWriter", &ensemble.address(follower).to_string());
    writer.wait_for_output("writing");
    wait_for_more_writes(&mut ensemble.client(follower));

    ensemble.kill(leader);
    wait_for_more_writes(&mut ensemble.client(ensemble.leader()));
    ensemble.start(leader);
    wait_for_more_writes(&mut ensemble.client(leader));
    writer.type_line("stop");

    let report = writer.succeed();
    let figure = |name: &str| -> usize {
        report.lines().find_map(|line| line.strip_prefix(name)?.parse().ok()).unwrap()
    };
    let mut acknowledged: Vec<String> =
        (0..figure("acknowledged=")).map(|number| number.to_string()).collect();
    acknowledged.sort();
    for member in 0..3 {
        let mut reader = ensemble.client(member);
        reader.sync();
        assert!(
            reader.children("/writes") == acknowledged,
            "member {member} differs from the writer's {report}"
        );
    }
    wait_for_equal_digests(&ensemble);
    // ZooKeeper drops every connection in an election.
    if server() != Server::ZooKeeper {
        assert_eq!(figure("connectionLosses="), 0, "{report}");
    }
}

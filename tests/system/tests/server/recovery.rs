//! Coming back from disk, or from peers.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use zabra_harness::request::*;
use zabra_harness::{Client, Ensemble, metrics, mode, wait_until};
use zabra_types::{Acl, Create, NodeKind, Permissions, Request, Response, path};

use crate::resume;
use crate::support::{trio, wait_for_equal_digests};

/// One znode of every sort that has its own form on disk.
fn populate(client: &mut Client) {
    client.create("/app", "root");
    client.create_node(Create { data: None, ..node("/app/null", "") });
    client.create_node(Create { kind: NodeKind::Container, ..node("/app/container", "") });
    client.create_node(Create { acl: vec![Acl::anyone(Permissions::READ)], ..node("/app/read-only", "r") });
    client.create_node(ephemeral("/app/ephemeral"));
    let doomed = client.create_node(sequential("/app/s", ""));
    client.must(delete(&doomed));
    client.set("/app", "changed");
}

/// The data, `Stat` and ACL of everything under `/app`, as `member` has it.
fn contents(ensemble: &Ensemble, member: usize) -> Vec<(String, Response, Response)> {
    let mut client = ensemble.client(member);
    client.sync();
    let (mut found, mut unvisited) = (Vec::new(), vec!["/app".to_owned()]);
    while let Some(parent) = unvisited.pop() {
        unvisited.extend(client.children(&parent).iter().map(|name| path::join(&parent, name)));
        found.push((parent.clone(), client.must(get_data(&parent)), client.must(get_acl(&parent))));
    }
    client.close();
    found
}

fn check_restart_of_all(mut ensemble: Ensemble, stop_all: impl FnOnce(&mut Ensemble)) {
    let mut owner = ensemble.client(0);
    populate(&mut owner);
    let before = contents(&ensemble, 0);
    let mut abandoned = Client::connect_with_timeout(ensemble.address(1), Duration::from_secs(4)).unwrap();
    abandoned.create_node(ephemeral("/abandoned"));

    stop_all(&mut ensemble);
    ensemble.start_all();

    for member in 0..3 {
        assert_eq!(contents(&ensemble, member), before, "member {member}");
    }
    let mut resumed = resume(&ensemble, 2, owner.session());
    assert_eq!(resumed.create_node(sequential("/app/s", "")), "/app/s0000000005");
    assert!(resumed.session().last_zxid > abandoned.session().last_zxid);
    wait_until("the session that nobody resumed to expire", || resumed.stat("/abandoned").is_none());
    assert_eq!(resumed.stat("/app/ephemeral").unwrap().ephemeral_owner, owner.session().id);
    resumed.close();
    assert_eq!(ensemble.client(2).stat("/app/ephemeral"), None);
    wait_for_equal_digests(&ensemble);
}

#[test]
fn killing_all_members_keeps_data_sessions_and_ephemerals() {
    check_restart_of_all(trio().start(), Ensemble::kill_all);
}

#[test]
fn stopping_all_members_keeps_data_sessions_and_ephemerals() {
    check_restart_of_all(trio().start(), |ensemble| (0..3).for_each(|member| _ = ensemble.terminate(member)));
}

#[test]
fn a_restarted_member_serves_nothing_older_than_the_session_it_grants() {
    let mut ensemble = trio().start();
    let (leader, follower) = (ensemble.leader(), ensemble.followers()[0]);
    let mut writer = ensemble.client(leader);
    ensemble.kill(follower);
    populate(&mut writer);
    writer.pipeline(&vec![set_data("/app", "x"); 1000]);

    ensemble.start(follower);

    assert_eq!(ensemble.client(follower).stat("/app"), writer.stat("/app"));
    assert_eq!(contents(&ensemble, follower), contents(&ensemble, leader));
}

mod beyond_zookeeper {
    use super::*;

    const CHECKPOINT_BYTES: usize = 256 << 10;
    const VALUE_BYTES: usize = 16 << 10;

    #[track_caller]
    fn counter(ensemble: &Ensemble, member: usize, key: &str) -> u64 {
        metrics(ensemble.address(member)).get(key).and_then(|value| value.parse().ok()).expect(key)
    }

    fn size_of_files(directory: &Path) -> u64 {
        let entries = fs::read_dir(directory).expect("the log's directory");
        // A segment may be purged between the listing and the question.
        entries.filter_map(|entry| Some(entry.ok()?.metadata().ok()?.len())).sum()
    }

    /// Overwrites one znode until no running member's log can hold even half of what was written.
    fn write_until_purged(ensemble: &Ensemble, writer: &mut Client) {
        let mut written: u64 = 0;
        let mut random = fastrand::Rng::with_seed(1);
        wait_until("the log to be purged", || {
            let value: Vec<u8> = (0..VALUE_BYTES).map(|_| random.u8(..)).collect();
            // One at a time, because a purge may keep a number of entries rather than of bytes.
            for request in vec![set_data("/app", value); 64] {
                writer.must(request);
                written += VALUE_BYTES as u64;
            }
            let log_size =
                |member: usize| size_of_files(&ensemble.layout(member).data_log_dir.join("zabra/log"));
            ensemble.running().all(|member| log_size(member) < written / 2)
        });
    }

    #[test]
    fn a_member_behind_the_purged_log_is_caught_up_by_a_snapshot() {
        let mut ensemble = trio().set("zabra.checkpointBytes", CHECKPOINT_BYTES).start();
        let (leader, laggard) = (ensemble.leader(), ensemble.followers()[0]);
        let mut writer = ensemble.client(leader);
        writer.create("/deleted-meanwhile", "");
        ensemble.client(laggard).sync();
        ensemble.kill(laggard);
        writer.must(delete("/deleted-meanwhile"));
        populate(&mut writer);
        write_until_purged(&ensemble, &mut writer);
        assert!(counter(&ensemble, leader, "zk_checkpoints") >= 1);
        let expected = contents(&ensemble, leader);

        ensemble.start(laggard);

        assert!(contents(&ensemble, laggard) == expected, "the snapshot gave another tree");
        assert!(counter(&ensemble, laggard, "zk_snapshots_installed") >= 1);
        assert_eq!(resume(&ensemble, laggard, writer.session()).stat("/deleted-meanwhile"), None);

        // With the logs purged, this is a start from checkpoints: two written and one installed.
        ensemble.kill_all();
        ensemble.start_all();
        for member in 0..3 {
            assert!(contents(&ensemble, member) == expected, "member {member} restarted with another tree");
        }
        resume(&ensemble, laggard, writer.session()).must(Request::Ping);
        wait_for_equal_digests(&ensemble);
    }

    #[test]
    fn a_wiped_member_rejoins_and_counts_towards_the_quorum() {
        let mut ensemble = trio().start();
        let (leader, wiped) = (ensemble.leader(), ensemble.followers()[0]);
        populate(&mut ensemble.client(leader));
        let expected = contents(&ensemble, leader);

        ensemble.kill(wiped);
        ensemble.wipe(wiped);
        ensemble.start(wiped);

        assert_eq!(contents(&ensemble, wiped), expected);
        wait_until("the leader to count the member again", || {
            counter(&ensemble, leader, "zk_synced_followers") == 2
        });
        ensemble.kill(leader);
        ensemble.client(wiped).create("/after", "");
        wait_for_equal_digests(&ensemble);
    }

    #[test]
    fn a_wiped_member_does_not_help_a_stale_one_to_a_majority() {
        let mut ensemble = trio().start();
        let (leader, followers) = (ensemble.leader(), ensemble.followers());
        let (stale, wiped) = (followers[0], followers[1]);
        let mut writer = ensemble.client(leader);
        ensemble.kill(stale);
        writer.create("/acknowledged", "on two disks");
        ensemble.kill_all();
        ensemble.wipe(wiped);

        ensemble.spawn(stale);
        ensemble.spawn(wiped);

        // Nothing marks an election that does not happen, so allow the time of several.
        let started = Instant::now();
        wait_until("several election timeouts", || {
            assert_eq!([stale, wiped].map(|member| mode(ensemble.address(member))), [None, None]);
            started.elapsed() > Duration::from_secs(4)
        });
        ensemble.start_all();
        for member in 0..3 {
            assert_eq!(ensemble.client(member).text("/acknowledged"), "on two disks");
        }
    }
}

//! A member whose files are intact and wrong: its tree differs from the others', or is an older copy.

use std::fs;

use tempfile::TempDir;
use zabra_harness::request::*;
use zabra_harness::{Client, Ensemble, mode, wait_until};
use zabra_types::Response;

use super::load::Load;
use super::log_file::falsify;
use super::program::Zabra;
use super::specimen::copy_folder;
use crate::support::{figure, server, trio, wait_for_equal_digests};

const RIGHT: &str = "the right value";
const WRONG: &str = "the WRONG value";

fn has_set_its_data_aside(ensemble: &Ensemble, member: usize) -> bool {
    ensemble.layout(member).data_log_dir.join("zabra/log.old").exists()
}

/// What a member answers after a sync, if it serves.
fn served_by(ensemble: &Ensemble, member: usize) -> Option<String> {
    let mut client = Client::connect(ensemble.address(member)).ok()?;
    client.try_call(sync()).ok()?;
    let Ok(Response::Data { data, .. }) = client.try_call(get_data("/value")).ok()?.result else {
        panic!("no data")
    };
    Some(String::from_utf8(data?.to_vec()).unwrap())
}

/// Waits until `member`, and no other, has healed and votes again.
#[track_caller]
fn assert_heals(ensemble: &Ensemble, member: usize) {
    wait_until("the member to set its data aside", || has_set_its_data_aside(ensemble, member));
    wait_until("all to vote", || figure(ensemble, ensemble.leader(), "zk_synced_followers") == Some(2));
    (0..3).for_each(|member| assert_eq!(ensemble.client(member).text("/value"), RIGHT));
    ensemble.client(member).create("/written-through-it", "");
    wait_for_equal_digests(ensemble);
    assert!((0..3).all(|other| other == member || !has_set_its_data_aside(ensemble, other)));
}

#[test]
fn a_follower_whose_tree_differs_never_serves_it_and_heals_under_load() {
    let mut ensemble = trio().start();
    let (member, load) = (ensemble.followers()[0], Load::start(&ensemble));
    ensemble.client(member).create("/value", RIGHT);
    let mut bystander = ensemble.client(ensemble.leader());
    ensemble.terminate(member);
    falsify(&ensemble, member, RIGHT, WRONG);

    ensemble.spawn(member);

    assert_eq!(zabra_harness::wait_for("the member to serve", || served_by(&ensemble, member)), RIGHT);
    assert_heals(&ensemble, member);
    assert_eq!(bystander.text("/value"), RIGHT);
    load.assert_nothing_lost(&ensemble);
}

#[test]
fn a_leader_whose_tree_differs_gives_way_once_a_majority_can_tell() {
    let mut ensemble = trio().start();
    ensemble.client(0).create("/value", RIGHT);
    (0..3).for_each(|member| ensemble.client(member).sync());
    // Of the two that start first, only the one with the longer log can lead.
    ensemble.terminate(1);
    ensemble.client(0).create("/later", "");
    ensemble.kill_all();
    falsify(&ensemble, 0, RIGHT, WRONG);

    ensemble.spawn(0);
    ensemble.spawn(1);
    ensemble.process(1).wait_for_output("too few voters answer to tell which is right");
    wait_until("the leader to stop serving too", || mode(ensemble.address(0)).is_none());
    assert!(!has_set_its_data_aside(&ensemble, 0) && !has_set_its_data_aside(&ensemble, 1));

    ensemble.spawn(2);
    assert_heals(&ensemble, 0);
}

/// A copy of a member's directories, as a disk snapshot is.
pub struct Snapshot(TempDir);

impl Snapshot {
    pub fn of(ensemble: &mut Ensemble, member: usize) -> Self {
        ensemble.pause(member);
        let snapshot = Self::of_stopped(ensemble, member);
        ensemble.unpause(member);
        snapshot
    }

    pub fn of_stopped(ensemble: &Ensemble, member: usize) -> Self {
        let (folder, layout) = (tempfile::tempdir().unwrap(), ensemble.layout(member));
        copy_folder(&layout.data_dir, &folder.path().join("data"));
        copy_folder(&layout.data_log_dir, &folder.path().join("log"));
        Self(folder)
    }

    pub fn restore(&self, ensemble: &mut Ensemble, member: usize) {
        ensemble.wipe(member);
        copy_folder(&self.0.path().join("data"), &ensemble.layout(member).data_dir);
        copy_folder(&self.0.path().join("log"), &ensemble.layout(member).data_log_dir);
    }
}

#[test]
fn a_follower_started_from_an_older_copy_heals() {
    let mut ensemble = trio().start();
    let member = ensemble.followers()[0];
    let snapshot = Snapshot::of(&mut ensemble, member);
    ensemble.client(member).create("/value", RIGHT);
    ensemble.client(member).sync();
    ensemble.kill(member);
    snapshot.restore(&mut ensemble, member);

    ensemble.spawn(member);

    assert_heals(&ensemble, member);
}

#[test]
fn an_older_copy_heals_after_every_member_has_restarted() {
    let mut ensemble = trio().start();
    let snapshot = Snapshot::of(&mut ensemble, 2);
    ensemble.terminate(2);
    ensemble.start(2);
    ensemble.client(2).create("/value", RIGHT);
    ensemble.kill_all();
    snapshot.restore(&mut ensemble, 2);

    (0..3).for_each(|member| ensemble.spawn(member));

    assert_heals(&ensemble, 2);
}

#[test]
fn an_older_copy_does_not_help_a_stale_member_past_one_that_has_the_write() {
    let mut ensemble = trio().start();
    let (leader, followers) = (ensemble.leader(), ensemble.followers());
    let (stale, informed) = (followers[0], followers[1]);
    let mut writer = ensemble.client(leader);
    (0..3).for_each(|member| ensemble.client(member).sync());
    let snapshot = Snapshot::of(&mut ensemble, leader);
    ensemble.kill(stale);
    writer.create("/value", RIGHT);
    ensemble.kill_all();
    snapshot.restore(&mut ensemble, leader);
    // The informed member would stand for election last.
    ensemble.edit_config(informed, |text| text + "zabra.electionTimeout=2000\n");

    ensemble.spawn(informed);
    ensemble.process(informed).wait_for_output("is listening");
    ensemble.spawn(leader);
    ensemble.spawn(stale);

    (0..3).for_each(|member| assert_eq!(ensemble.client(member).text("/value"), RIGHT));
}

#[test]
fn an_older_copy_among_three_voters_waits_for_the_one_that_is_down_and_then_heals() {
    let mut ensemble = trio().start();
    let followers = ensemble.followers();
    let (member, absent) = (followers[0], followers[1]);
    let snapshot = Snapshot::of(&mut ensemble, member);
    ensemble.kill(absent);
    ensemble.client(member).create("/value", RIGHT);
    ensemble.kill(member);
    snapshot.restore(&mut ensemble, member);

    ensemble.spawn(member);
    ensemble.process(member).wait_for_output("is an older copy, and will heal when more voters are up");
    assert!(mode(ensemble.address(member)).is_none() && !has_set_its_data_aside(&ensemble, member));

    // It remembers, although the leader that could tell has restarted since.
    ensemble.kill_all();
    (0..3).for_each(|member| ensemble.spawn(member));
    assert_heals(&ensemble, member);
}

#[test]
fn an_older_copy_that_half_of_the_voters_need_for_a_quorum_catches_up_as_often_as_it_is_put_back() {
    for (size, is_leader) in [(2, false), (2, true), (4, false)] {
        let mut ensemble = Ensemble::builder(server(), size).start();
        let followers = ensemble.followers();
        let member = if is_leader { ensemble.leader() } else { followers[0] };
        ensemble.client(member).create("/value", "");
        let snapshot = Snapshot::of(&mut ensemble, member);
        followers.get(1).into_iter().for_each(|&absent| ensemble.kill(absent));

        for round in ["first", "second"] {
            ensemble.client(member).set("/value", round);
            ensemble.kill(member);
            snapshot.restore(&mut ensemble, member);
            ensemble.spawn(member);

            ensemble.process(member).wait_for_output("catching up from an older copy");
            assert_eq!(ensemble.client(member).text("/value"), round, "among {size} voters");
            ensemble.client(member).create(&format!("/{round}"), "");
        }
    }
}

#[tokio::test]
async fn an_embedded_node_heals_in_place_and_keeps_its_ports() {
    let mut ensemble = trio().start();
    ensemble.client(2).create("/value", RIGHT);
    ensemble.terminate(2);
    falsify(&ensemble, 2, RIGHT, WRONG);
    let members = (0..3).map(|member| (member as u64 + 1, ensemble.layout(member).peer_address.to_string()));
    let secret = fs::read(Zabra::operator_of(&ensemble).secret_file.unwrap()).unwrap();
    let builder =
        zabra::Node::builder(3, &ensemble.layout(2).data_dir).log_dir(&ensemble.layout(2).data_log_dir);

    let node = builder.members(members).secret(secret).client_listener("127.0.0.1:0").start().await.unwrap();

    assert_eq!(node.client().await.unwrap().get("/value").await.unwrap().0, RIGHT);
    assert_eq!(Client::connect(node.client_address().unwrap()).unwrap().text("/value"), RIGHT);
    assert!(has_set_its_data_aside(&ensemble, 2));
    node.shutdown().await.unwrap();
}

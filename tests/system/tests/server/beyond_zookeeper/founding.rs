//! Which data a new ensemble starts from, with which zxids, and that no second ensemble starts by mistake.

use zabra_faults::Control;
use zabra_harness::request::*;
use zabra_harness::{Ensemble, mode, wait_until};

use super::disks::{SHIM, disk_of, spawn_on};
use super::healing::Snapshot;
use super::log_file::{last_segment, save, vote_in_next_term};
use super::program::Zabra;
use crate::support::{figure, server, trio};

fn config(ensemble: &Ensemble, member: usize) -> &str {
    ensemble.layout(member).config_file.to_str().unwrap()
}

/// An ensemble of `size` that its first `founders` began, and whose files still list only themselves.
fn grown(founders: usize, size: usize) -> Ensemble {
    let mut ensemble = alone(founders, size);
    grow(&mut ensemble, founders);
    ensemble
}

/// The same, before the others are added.
fn alone(founders: usize, size: usize) -> Ensemble {
    let mut ensemble = Ensemble::builder(server(), size).set("standaloneEnabled", false).prepare();
    let is_about_a_later_member =
        |line: &&str| (founders + 1..=size).any(|id| line.starts_with(&format!("server.{id}=")));
    for member in 0..founders {
        ensemble.edit_config(member, |text| {
            text.lines().filter(|line| !is_about_a_later_member(line)).collect::<Vec<_>>().join("\n")
        });
        ensemble.spawn(member);
    }
    ensemble.client(0).create("/real", "");
    ensemble
}

fn grow(ensemble: &mut Ensemble, founders: usize) {
    for member in founders..ensemble.size() {
        let address = ensemble.layout(member).peer_address.to_string();
        Zabra::operator_of(ensemble).text(&["member", "add", &(member + 1).to_string(), &address]);
        ensemble.start(member);
    }
    wait_until_all_vote(ensemble);
}

#[track_caller]
fn wait_until_all_vote(ensemble: &Ensemble) {
    let followers = ensemble.size() as u64 - 1;
    wait_until("all to vote", || {
        figure(ensemble, ensemble.leader(), "zk_synced_followers") == Some(followers)
    });
}

#[test]
fn founders_that_are_replaced_with_their_old_files_join_the_ensemble_that_has_grown() {
    for (founders, size) in [(1, 3), (2, 5)] {
        let mut ensemble = grown(founders, size);
        for member in 0..founders {
            ensemble.kill(member);
            ensemble.wipe(member);
        }
        (0..founders).for_each(|member| ensemble.spawn(member));
        (0..founders)
            .for_each(|member| assert_eq!(ensemble.client(member).children("/"), ["real", "zookeeper"]));
        wait_until_all_vote(&ensemble);
    }
}

#[test]
fn a_founder_that_learns_of_its_real_ensemble_stops_serving_and_joins_it_once_that_has_a_quorum() {
    let mut ensemble = grown(1, 3);
    ensemble.kill_all();
    ensemble.wipe(0);
    ensemble.start(0);
    let mut misled = ensemble.client(0);
    misled.create("/mistaken", "");

    ensemble.spawn(1);
    misled.connection().expect_close();
    assert_eq!(mode(ensemble.address(0)), None);
    assert!(!ensemble.layout(0).data_log_dir.join("zabra/log.old").exists());

    ensemble.spawn(2);
    assert_eq!(ensemble.client(0).children("/"), ["real", "zookeeper"]);
    assert!(ensemble.layout(0).data_log_dir.join("zabra/log.old").exists());
    wait_until_all_vote(&ensemble);
}

#[test]
fn a_founder_whose_file_lists_only_itself_heals_from_the_members_that_were_added() {
    let mut ensemble = grown(1, 3);
    let snapshot = Snapshot::of(&mut ensemble, 0);
    let home = ensemble.layout(0).data_dir.join("zabra");
    for is_older_copy in [true, false] {
        ensemble.client(0).set("/real", format!("{is_older_copy}").as_str());
        Zabra::operator_of(&ensemble).text(&["leader", "transfer", "2"]);
        ensemble.client(0).sync();
        ensemble.kill(0);
        if is_older_copy {
            snapshot.restore(&mut ensemble, 0);
        } else {
            std::fs::write(home.join("nameplate"), "damaged").unwrap();
        }

        ensemble.spawn(0);

        assert_eq!(ensemble.client(0).text("/real"), format!("{is_older_copy}"));
        wait_until_all_vote(&ensemble);
        assert!(!home.join("distrust.note").exists());
    }
}

#[test]
fn a_damaged_note_does_not_stop_a_single_server() {
    let mut server = crate::standalone().start();
    server.client(0).create("/kept", "");
    server.kill(0);
    let note = server.layout(0).data_dir.join("zabra/founded-alone.note");
    let mut bytes = std::fs::read(&note).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    std::fs::write(note, bytes).unwrap();
    server.start(0);
    assert_eq!(server.client(0).children("/"), ["kept", "zookeeper"]);
}

#[test]
fn a_recovery_keeps_to_the_highest_version_allowed() {
    let mut server = crate::standalone().set("zabra.maxEnsembleVersion", 1).start();
    server.client(0).create("/kept", "");
    server.kill(0);
    recover_and_start(&mut server, &[0]);
    assert_eq!(figure(&server, 0, "zk_ensemble_version"), Some(1));
}

fn recover_and_start(ensemble: &mut Ensemble, survivors: &[usize]) {
    for member in 0..ensemble.size() {
        if survivors.contains(&member) {
            Zabra::default().text(&["recover", "--yes", "--config", config(ensemble, member)]);
        } else {
            ensemble.wipe(member);
        }
    }
    ensemble.start_all();
}

#[test]
fn a_recovery_prefers_a_later_term_to_a_deposed_leaders_longer_log() {
    let mut ensemble = trio().start();
    ensemble.client(0).create("/value", "old");
    (0..3).for_each(|member| ensemble.client(member).sync());
    ensemble
        .followers()
        .into_iter()
        .chain([ensemble.leader()])
        .for_each(|member| _ = ensemble.terminate(member));
    let snapshots = [0, 1, 2].map(|member| Snapshot::of_stopped(&ensemble, member));
    ensemble.start_all();
    let (deposed, followers) = (ensemble.leader(), ensemble.followers());
    let mut writer = ensemble.client(deposed);
    // The followers voted for it and got nothing of its term, so the next leader's zxids have the same epoch as its.
    for &member in &followers {
        ensemble.kill(member);
        snapshots[member].restore(&mut ensemble, member);
        let mut segment = last_segment(&ensemble, member);
        vote_in_next_term(&mut segment);
        save(&segment);
    }
    writer.send(&vec![set_data("/value", "never committed"); 500]).unwrap();
    writer.connection().expect_close();
    ensemble.kill(deposed);
    followers.iter().for_each(|&member| ensemble.spawn(member));
    ensemble.client(followers[0]).set("/value", "acknowledged");
    ensemble.kill_all();
    let zxid = |member: usize| {
        let report = Zabra::default()
            .refuses(&["--json", "recover", "--config", config(&ensemble, member)], "add --yes");
        serde_json::from_str::<serde_json::Value>(&report).unwrap()["zxid"].as_i64().unwrap()
    };
    let highest = zxid(deposed);
    assert!(highest > zxid(followers[0]));

    recover_and_start(&mut ensemble, &[deposed, followers[0]]);

    let mut client = ensemble.client(deposed);
    assert_eq!(client.text("/value"), "acknowledged");
    assert!(client.set("/value", "").mzxid > highest);
}

#[test]
fn a_recovery_takes_an_observers_data_if_that_is_the_most_advanced() {
    for survivors in [&[0, 3][..], &[3]] {
        let mut ensemble = Ensemble::builder(server(), 4).prepare();
        let line =
            format!("{}:{}", ensemble.layout(3).peer_address, ensemble.layout(3).election_address.port());
        (0..4).for_each(|member| {
            ensemble.edit_config(member, |text| text.replace(&line, &format!("{line}:observer")))
        });
        ensemble.start_all();
        ensemble.terminate(0);
        ensemble.client(3).create("/value", "acknowledged");
        ensemble.client(3).sync();
        ensemble.kill_all();

        recover_and_start(&mut ensemble, survivors);

        (0..4).for_each(|member| assert_eq!(ensemble.client(member).text("/value"), "acknowledged"));
    }
}

#[test]
fn zxids_grow_over_repeated_restores_and_recoveries_despite_one_wrong_clock() {
    let (mut ensemble, folder) = (trio().start(), tempfile::tempdir().unwrap());
    let backup = folder.path().join("backup").display().to_string();
    let zabra = Zabra::operator_of(&ensemble);
    let mut client = ensemble.client(0);
    client.create("/token", "");
    let mut token = client.set("/token", "").mzxid;
    assert_eq!(token >> 32, 1, "a new, empty ensemble begins at epoch 1");
    zabra.text(&["backup", &backup]);
    let mut wrong_clock = disk_of(&ensemble, 0);

    for (is_restore, offset_s) in
        [(true, 60), (true, 0), (false, 86_400), (false, 0), (true, -86_400), (true, 0)]
    {
        ensemble.kill_all();
        (usize::from(!is_restore)..3).for_each(|member| ensemble.wipe(member));
        wrong_clock.set(Control::ClockOffsetSeconds, offset_s).unwrap();
        let step = if is_restore { ["restore", &backup] } else { ["recover", "--yes"] };
        let mut command = zabra.command(&[step[0], step[1], "--config", config(&ensemble, 0)]);
        wrong_clock.attach(&SHIM, &mut command);
        assert!(command.output().unwrap().status.success());
        spawn_on(&mut wrong_clock, &mut ensemble, 0);
        ensemble.start_all();

        let first = ensemble.client(1).set("/token", "").mzxid;
        assert!(first > token, "{first:#x} follows {token:#x}, with a clock off by {offset_s} s");
        // Elections much faster than the clock must not carry the ensemble past it.
        (0..8).for_each(|_| drop(zabra.text(&["leader", "transfer"])));
        token = ensemble.client(1).set("/token", "").mzxid;
    }
}

#[test]
fn a_founder_whose_disk_goes_back_to_when_it_was_alone_heals_and_never_serves_alone() {
    for size in [2, 3] {
        let mut ensemble = alone(1, size);
        let snapshot = Snapshot::of(&mut ensemble, 0);
        grow(&mut ensemble, 1);
        ensemble.client(0).create("/after-growing", "");
        ensemble.kill_all();
        snapshot.restore(&mut ensemble, 0);

        (0..size).for_each(|member| ensemble.spawn(member));

        assert!(ensemble.client(0).stat("/after-growing").is_some(), "among {size} voters");
        wait_until_all_vote(&ensemble);
    }
}

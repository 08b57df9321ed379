//! Disks that lose, alter and refuse, at chosen moments.

use std::fs;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use zabra_faults::{Control, Disk, Loss, Shim};
use zabra_harness::request::*;
use zabra_harness::{Ensemble, Segment, mode, wait_until};

use super::log_file::{last_segment, marker_path, save};
use super::program::Zabra;
use crate::standalone;
use crate::support::{figure, trio, wait_for_equal_digests};

const EIO: i64 = 5;

pub static SHIM: LazyLock<Shim> = LazyLock::new(|| Shim::build().unwrap());

/// A disk and a clock for a member, which takes them from its next [`spawn_on`].
pub fn disk_of(ensemble: &Ensemble, member: usize) -> Disk {
    Disk::new(&ensemble.layout(member).config_file.with_file_name("disk")).unwrap()
}

#[track_caller]
pub fn spawn_on(disk: &mut Disk, ensemble: &mut Ensemble, member: usize) {
    ensemble.spawn_with(member, |command| disk.attach(&SHIM, command));
}

fn value(number: usize) -> String {
    format!("acknowledged value {number}")
}

/// Only the leader and one follower store five writes. That follower then loses its marker to a power cut, and
/// `damage` happens to the first of the five. It and the follower that has none of them come back first.
fn assert_no_write_is_lost_to(damage: impl FnOnce(&mut Segment)) {
    let mut ensemble = trio().start();
    let (leader, followers) = (ensemble.leader(), ensemble.followers());
    let (stale, damaged) = (followers[0], followers[1]);
    let mut writer = ensemble.client(leader);
    ensemble.client(stale).sync();
    ensemble.kill(stale);
    let marker = fs::read(marker_path(&ensemble, damaged)).unwrap();
    (0..5).for_each(|number| writer.create(&format!("/{number}"), value(number)));
    ensemble.kill_all();
    fs::write(marker_path(&ensemble, damaged), marker).unwrap();
    let mut segment = last_segment(&ensemble, damaged);
    damage(&mut segment);
    save(&segment);

    ensemble.spawn(stale);
    ensemble.spawn(damaged);
    // Nothing marks an election that does not happen, so allow the time of several.
    let started = Instant::now();
    wait_until("several election timeouts", || {
        assert_eq!([stale, damaged].map(|member| mode(ensemble.address(member))), [None, None]);
        started.elapsed() > Duration::from_secs(5)
    });
    ensemble.start_all();
    for member in 0..3 {
        let mut client = ensemble.client(member);
        (0..5).for_each(|number| assert_eq!(client.text(&format!("/{number}")), value(number)));
    }
    wait_for_equal_digests(&ensemble);
}

#[test]
fn a_flipped_bit_beyond_a_lost_marker_loses_no_write() {
    assert_no_write_is_lost_to(|segment| {
        let (at, _) = segment.find(&value(0)).unwrap();
        segment.bytes[at] ^= 1;
    });
}

#[test]
fn garbage_over_all_the_writes_beyond_a_lost_marker_loses_no_write() {
    assert_no_write_is_lost_to(|segment| {
        let (_, first) = segment.find(&value(0)).unwrap();
        let end = segment.records().pop().unwrap().end;
        segment.bytes[first.start..end].fill(0xab);
    });
}

#[test]
fn a_majority_elects_a_leader_after_torn_writes_and_all_do_after_garbage() {
    let mut ensemble = trio().start();
    // A record of 200 bytes that ends after its kind, and bytes that are no record at all.
    let tails: [(&[u8], usize); 2] = [(&[200, 0, 0, 0, 1, 2, 3, 4, 5, 6, 7, 8, 1, 10], 2), (&[0xab; 100], 3)];
    for (round, (tail, members)) in tails.into_iter().enumerate() {
        ensemble.start_all();
        ensemble.client(0).create(&format!("/{round}"), "kept");
        ensemble.kill_all();
        for member in 0..members {
            let mut segment = last_segment(&ensemble, member);
            segment.bytes.truncate(segment.records().pop().unwrap().end);
            segment.bytes.extend(tail);
            save(&segment);
            ensemble.spawn(member);
        }
        (0..members)
            .for_each(|member| assert_eq!(ensemble.client(member).text(&format!("/{round}")), "kept"));
    }
    // Having caught up, they need no third member any more.
    let has_doubt = |member: usize| ensemble.layout(member).data_dir.join("zabra/doubt.note").exists();
    wait_until("every doubt to end", || !(0..3).any(has_doubt));
    let leader = ensemble.leader();
    ensemble.kill(leader);
    ensemble.client(ensemble.leader()).create("/after", "");
}

#[test]
fn what_a_failed_sync_left_in_the_page_cache_is_written_again() {
    let mut server = standalone().prepare();
    let mut disk = disk_of(&server, 0);
    spawn_on(&mut disk, &mut server, 0);
    let mut client = server.client(0);
    // The failure must strike the large write, so wait until nothing else is about to be synced.
    client.create("/before", "");
    wait_until("the marker to rest", || {
        let age = fs::metadata(marker_path(&server, 0)).unwrap().modified().unwrap().elapsed();
        age.is_ok_and(|age| age > Duration::from_secs(1))
    });
    disk.set(Control::SyncErrno, EIO).unwrap();
    assert!(client.try_call(create(node("/unsynced", vec![7; 20_000]))).is_err());
    server.wait_for_exit(0);
    disk.heal().unwrap();

    spawn_on(&mut disk, &mut server, 0);
    let mut client = server.client(0);
    assert!(client.stat("/unsynced").is_some(), "the write was in the page cache");
    client.create("/after", "acknowledged");
    server.kill(0);
    disk.lose_power(Loss::Total, &mut fastrand::Rng::with_seed(0)).unwrap();

    server.start(0);
    assert_eq!(server.client(0).children("/"), ["after", "before", "unsynced", "zookeeper"]);
}

#[test]
fn a_member_starts_again_whichever_read_of_sleds_metadata_has_failed() {
    let mut server = standalone().set("zabra.checkpointBytes", 8 << 10).prepare();
    let mut disk = disk_of(&server, 0);
    let mut acknowledged = vec!["zookeeper".to_owned()];
    // More reads than one checkpoint makes. Every other round, the count begins with the start.
    for reads in 1..=36 {
        disk.heal().unwrap();
        if reads % 2 == 0 {
            disk.set(Control::MetadataReadsUntilError, reads / 2).unwrap();
        }
        spawn_on(&mut disk, &mut server, 0);
        wait_until("a start or a stop", || {
            server.process(0).exit_status().is_some() || mode(server.address(0)).is_some()
        });
        if reads % 2 == 1 {
            disk.set(Control::MetadataReadsUntilError, 1 + reads / 2).unwrap();
        }
        // The checkpoints after the failure purge the log that could have made up for it.
        let mut writes_to_go = 6;
        let mut client = zabra_harness::Client::connect(server.address(0)).ok();
        while let Some(writer) = client.as_mut().filter(|_| writes_to_go > 0) {
            let checkpoints = figure(&server, 0, "zk_checkpoints");
            let name = format!("{reads}-{}", acknowledged.len());
            if writer.try_call(create(node(&format!("/{name}"), vec![7; 9000]))).is_err() {
                break;
            }
            acknowledged.push(name);
            wait_until("a checkpoint or a stop", || {
                figure(&server, 0, "zk_checkpoints").is_none_or(|now| Some(now) > checkpoints)
            });
            writes_to_go -= 2 * disk.errors_given().unwrap();
        }
        assert_eq!(disk.errors_given().unwrap(), 1);
        if mode(server.address(0)).is_some() {
            server.terminate(0);
        } else {
            server.wait_for_exit(0);
        }

        server.start(0);
        let names = server.client(0).children("/");
        assert!(acknowledged.iter().all(|name| names.contains(name)), "after read {reads}");
        server.kill(0);
    }
}

#[test]
fn a_single_server_starts_and_recovers_past_damage_that_its_checkpoint_covers() {
    for is_recovered in [false, true] {
        let mut server = standalone().set("zabra.checkpointBytes", 64 << 10).start();
        let mut client = server.client(0);
        client.create("/covered", value(0));
        client.create("/filler", vec![7; 70 << 10]);
        wait_until("a checkpoint", || figure(&server, 0, "zk_checkpoints") == Some(1));
        client.create("/tail", value(1));
        server.kill(0);
        let mut segment = last_segment(&server, 0);
        let (at, _) = segment.find(&value(0)).unwrap();
        segment.bytes[at] ^= 1;
        save(&segment);

        if is_recovered {
            Zabra::default().text(&[
                "recover",
                "--yes",
                "--config",
                server.layout(0).config_file.to_str().unwrap(),
            ]);
        }
        for _ in 0..2 {
            server.start(0);
            let mut client = server.client(0);
            assert_eq!([client.text("/covered"), client.text("/tail")], [value(0), value(1)]);
            server.kill(0);
        }
    }
}

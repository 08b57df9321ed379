//! Links and disks that fail by halves, so that heartbeats still pass. The simulator found each of these.

use std::fs;
use std::thread::sleep;
use std::time::{Duration, UNIX_EPOCH};

use zabra_faults::{Control, Disk};
use zabra_harness::request::*;
use zabra_harness::{Client, Ensemble, Mode, mode, wait_until};

use super::disks::{disk_of, spawn_on};
use crate::support::{figure, server, trio};

const MIB: u64 = 1 << 20;

fn behind_proxies(size: usize) -> Ensemble {
    Ensemble::builder(server(), size).behind_proxies().start()
}

#[track_caller]
fn wait_for_a_write_through(ensemble: &Ensemble, members: &[usize]) {
    let writes = |&member: &usize| {
        let mut client =
            Client::connect_with_timeout(ensemble.address(member), Duration::from_secs(4)).ok()?;
        client.try_call(create(sequential("/written-", [0; 4000]))).ok()?.result.ok()
    };
    wait_until("a write", || members.iter().find_map(writes).is_some());
}

#[test]
fn a_leader_that_reaches_one_of_three_connected_followers_is_replaced() {
    let mut ensemble = behind_proxies(5);
    let (leader, followers) = (ensemble.leader(), ensemble.followers());
    ensemble.kill(followers[0]);
    ensemble.links.separate(&[leader], &followers[1..3]);
    wait_for_a_write_through(&ensemble, &followers[1..]);
}

#[test]
fn a_leader_is_replaced_when_large_packets_do_not_get_from_it_or_to_it() {
    for is_from_leader in [true, false] {
        let ensemble = behind_proxies(3);
        let (leader, followers) = (ensemble.leader(), ensemble.followers());
        for &follower in &followers {
            let (caller, callee) = if is_from_leader { (leader, follower) } else { (follower, leader) };
            ensemble.links.proxy(caller, callee).hold_large_packets();
        }
        wait_for_a_write_through(&ensemble, &followers);
    }
}

#[test]
fn a_leader_that_is_late_with_everything_is_replaced_unless_every_link_is_as_slow() {
    for are_all_slow in [false, true] {
        // Two round trips are then late, and yet within what `docs/limits.md` allows for a link.
        let ensemble = trio().behind_proxies().set("zabra.electionTimeout", 1000).start();
        let leader = ensemble.leader();
        let mut clients: Vec<Client> =
            ensemble.followers().into_iter().map(|member| ensemble.client(member)).collect();
        for (caller, callee) in (0..3).flat_map(|caller| (0..3).map(move |callee| (caller, callee))) {
            if are_all_slow || caller == leader || callee == leader {
                ensemble.links.delay(caller, callee, Duration::from_millis(138));
            }
        }
        // Each takes two round trips, so together they last well beyond the followers' patience.
        (0..14).for_each(|_| clients.iter_mut().for_each(Client::sync));
        assert_eq!(ensemble.leader() == leader, are_all_slow);
    }
}

#[test]
fn a_connection_to_the_wrong_member_is_made_again() {
    let ensemble = behind_proxies(3);
    let (leader, followers) = (ensemble.leader(), ensemble.followers());
    let stranded = followers[0];
    let link = ensemble.links.proxy(leader, stranded);
    link.set_detour(Some(ensemble.layout(followers[1]).peer_address));
    link.cut_connections();
    ensemble.client(leader).create("/missed", "");
    wait_until("the member to lose touch", || mode(ensemble.address(stranded)).is_none());

    link.set_detour(None);

    assert!(ensemble.client(stranded).stat("/missed").is_some());
}

#[test]
fn calls_that_are_refused_for_a_moment_depose_no_leader() {
    let ensemble = behind_proxies(3);
    let leader = ensemble.leader();
    let epoch = || ensemble.client(leader).set("/", "").mzxid >> 32;
    let before = epoch();
    for follower in ensemble.followers() {
        let link = ensemble.links.proxy(follower, leader);
        let mut client = ensemble.client(follower);
        link.set_refusing(true);
        link.cut_connections();
        // The length of the fault.
        sleep(Duration::from_millis(150));
        link.set_refusing(false);
        (0..20).for_each(|_| client.sync());
    }
    assert_eq!((ensemble.leader(), epoch()), (leader, before));
}

#[test]
fn a_member_that_boots_in_1970_joins() {
    let mut ensemble = trio().start();
    ensemble.kill(2);
    let mut clock = disk_of(&ensemble, 2);
    clock.set(Control::ClockOffsetSeconds, 60 - UNIX_EPOCH.elapsed().unwrap().as_secs() as i64).unwrap();
    spawn_on(&mut clock, &mut ensemble, 2);
    wait_for_a_write_through(&ensemble, &[2]);
}

fn on_faulty_disks() -> (Ensemble, [Disk; 3]) {
    let mut ensemble = trio().prepare();
    let mut disks = [0, 1, 2].map(|member| disk_of(&ensemble, member));
    disks.iter_mut().enumerate().for_each(|(member, disk)| spawn_on(disk, &mut ensemble, member));
    (0..3).for_each(|member| ensemble.wait_until_serving(member));
    (ensemble, disks)
}

#[test]
fn a_leader_keeps_its_seat_when_every_disk_is_as_slow_as_its_own() {
    let (mut ensemble, disks) = on_faulty_disks();
    let leader = ensemble.leader();
    let mut writer = Client::connect_with_timeout(ensemble.address(leader), Duration::from_secs(30)).unwrap();
    disks.iter().for_each(|disk| disk.set(Control::SyncDelayMicros, 2_500_000).unwrap());
    // It is answered, or the leader gives its clients up. Either takes longer than the leader's patience.
    _ = writer.try_call(set_data("/", ""));
    assert!(!ensemble.process(leader).output().contains("giving up the leadership"));
}

fn peak_memory(ensemble: &mut Ensemble, member: usize) -> u64 {
    let status = fs::read_to_string(format!("/proc/{}/status", ensemble.process(member).id())).unwrap();
    let kilobytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB"));
    kilobytes.unwrap().parse::<u64>().unwrap() << 10
}

fn log_bytes(ensemble: &Ensemble, member: usize) -> u64 {
    let files = fs::read_dir(ensemble.layout(member).data_log_dir.join("zabra/log")).unwrap();
    files.flatten().flat_map(|file| file.metadata()).map(|metadata| metadata.len()).sum()
}

#[test]
fn a_hung_disk_lets_neither_the_log_nor_the_memory_of_the_leader_grow() {
    for is_leaders in [false, true] {
        let (mut ensemble, disks) = on_faulty_disks();
        let (leader, followers) = (ensemble.leader(), ensemble.followers());
        wait_until("all to vote", || figure(&ensemble, leader, "zk_synced_followers") == Some(2));
        let (mut writer, before) = (ensemble.client(followers[1]), peak_memory(&mut ensemble, leader));
        let hung = if is_leaders { leader } else { followers[0] };
        disks[hung].set(Control::SyncDelayMicros, 3_600_000_000).unwrap();

        for written in 0..300 {
            // A slow machine may cost the connection while the leader is replaced.
            if writer.try_call(set_data("/", vec![b'.'; 1_000_000])).is_err() {
                writer = ensemble.client(followers[1]);
            }
            assert!(log_bytes(&ensemble, leader) < 200 * MIB, "after {written} writes");
        }

        assert!(peak_memory(&mut ensemble, leader) - before < 128 * MIB);
        assert_ne!(mode(ensemble.address(hung)), Some(Mode::Leader));
    }
}

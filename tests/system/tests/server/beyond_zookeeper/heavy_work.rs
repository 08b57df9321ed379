//! Heavy work at a small scale. `zabra-bench --heavy` runs the same kinds at full size, and times them.

use std::thread::sleep;
use std::time::Duration;

use zabra_harness::request::{add_watch, create, delete, ephemeral, get_children, node, set_data};
use zabra_harness::{Client, Ensemble, four_letter_word, wait_until};
use zabra_types::{Code, EventKind, Read, Request, Response, WatchMode};

use crate::standalone;
use crate::support::{figure, trio};

/// More than two transactions can delete.
const EPHEMERALS: usize = 25_000;

const VALUE_BYTES: usize = 64 << 10;

fn noise() -> Vec<u8> {
    std::iter::repeat_with(|| fastrand::u8(..)).take(VALUE_BYTES).collect()
}

fn fill(client: &mut Client, count: usize) {
    client.must_all((0..count).map(|number| create(node(&format!("/{number}"), noise()))), 4);
}

#[test]
fn every_ephemeral_of_a_large_session_goes_in_order_whether_it_is_closed_or_expires() {
    let ensemble = trio().start();
    wait_until("version 2", || {
        (0..3).all(|member| figure(&ensemble, member, "zk_ensemble_version") == Some(2))
    });
    let mut watcher = ensemble.client(1);
    watcher.create("/owned", "");
    for is_closed in [true, false] {
        let timeout = Duration::from_secs(if is_closed { 120 } else { 5 });
        let mut owner = Client::connect_with_timeout(ensemble.address(0), timeout).unwrap();
        owner.must_all((0..EPHEMERALS).map(|number| create(ephemeral(&format!("/owned/{number}")))), 500);
        watcher.sync();
        watcher.take_events();
        watcher.must(add_watch("/owned", WatchMode::Recursive));
        if is_closed {
            let dump = four_letter_word(ensemble.address(0), "dump").unwrap();
            assert_eq!(dump.matches("\t/owned/").count(), EPHEMERALS);
            let mut neighbour = ensemble.client(0);
            owner.close();
            assert_eq!(neighbour.children("/owned"), [""; 0]);
        }
        let mut zxids = Vec::new();
        for number in 0..EPHEMERALS {
            let event = watcher.next_event();
            assert_eq!((event.kind, event.path), (EventKind::Deleted, format!("/owned/{number}")));
            zxids.push(event.zxid);
        }
        zxids.dedup();
        assert!(zxids.len() == 3 && zxids.is_sorted(), "{zxids:x?}");
    }
}

#[test]
fn a_long_listing_shows_exactly_the_changes_whose_events_came_before_it() {
    const CHILDREN: usize = 12_000;
    const ADDED: usize = 300;
    let server = standalone().start();
    let mut writer = server.client(0);
    let add = |number| create(node(&format!("/wide/{number}"), ""));
    writer.create("/wide", "");
    writer.must_all((0..CHILDREN).map(add), 500);
    let mut lister = server.client(0);
    lister.must(add_watch("/wide", WatchMode::Persistent));
    std::thread::scope(|scope| {
        scope.spawn(|| writer.must_all((CHILDREN..CHILDREN + ADDED).map(add), 1));
        let mut events = 0;
        while events < ADDED {
            let names = lister.children("/wide");
            events += lister.take_events().len();
            assert_eq!(names.len(), CHILDREN + events);
        }
    });

    let replies = lister.pipeline(&[delete("/wide/0"), get_children("/wide"), delete("/wide/1")]);
    assert!(
        matches!(&replies[1].result, Ok(Response::Children { names, .. }) if names.len() == CHILDREN + ADDED - 1)
    );
    let listing = Read::Children { path: "/wide".to_owned(), watch: false, with_stat: false };
    let Response::MultiRead(parts) = lister.must(Request::MultiRead(vec![listing; 1000])) else { panic!() };
    let name_bytes: usize = lister.children("/wide").iter().map(|name| name.len() + 4).sum();
    let answered = parts.iter().take_while(|part| part.is_ok()).count();
    assert_eq!(answered, (16usize << 20).div_ceil(name_bytes));
    assert_eq!(parts[answered..], vec![Err(Code::QuotaExceeded); 1000 - answered]);
}

#[test]
fn a_server_that_stands_still_keeps_its_connections() {
    let mut server = standalone().start();
    let mut client = server.client(0);
    server.pause(0);
    // The length of the fault.
    sleep(Duration::from_secs(3));
    server.unpause(0);
    (0..100).for_each(|_| client.sync());
}

#[test]
fn clients_are_refused_before_the_store_runs_out_of_descriptors() {
    let mut server = standalone().set("zabra.checkpointBytes", VALUE_BYTES).prepare();
    server.spawn_limited(0, "-n 320");
    let mut writer = server.client(0);
    let mut idle: Vec<Client> = (0..320).flat_map(|_| Client::connect(server.address(0))).collect();
    assert!((1..80).contains(&idle.len()), "{} clients were let in", idle.len());
    fill(&mut writer, 100);
    idle.iter_mut().for_each(|client| _ = client.must(Request::Ping));
    drop(idle);
    wait_until("a checkpoint", || figure(&server, 0, "zk_checkpoints") > Some(0));
}

#[test]
fn the_member_with_the_least_room_sets_the_limit_for_all() {
    let mut ensemble = trio().prepare();
    ensemble.edit_config(2, |text| format!("{text}\nzabra.maxDataBytes={VALUE_BYTES}\n"));
    ensemble.start_all();
    fill(&mut ensemble.client(0), 1);
    for member in 0..3 {
        let mut client = ensemble.client(member);
        wait_until("a refusal", || {
            client.call(create(node("/missing/child", ""))) == Err(Code::QuotaExceeded)
        });
    }
    let mut client = ensemble.client(0);
    client.must(delete("/0"));
    client.create("/more", "");
}

#[test]
fn the_checkpoint_shrinks_with_the_tree_and_opens_afterwards() {
    let mut server = standalone().set("zabra.checkpointBytes", 1 << 20).start();
    let checkpoint_bytes = |server: &Ensemble| {
        let sizes = four_letter_word(server.address(0), "dirs").unwrap();
        sizes.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap()
    };
    let mut client = server.client(0);
    fill(&mut client, 200);
    let kept = noise();
    client.set("/0", &kept);
    wait_until("the checkpoint to grow", || checkpoint_bytes(&server) > 150 * VALUE_BYTES);
    client.must_all((1..200).map(|number| delete(&format!("/{number}"))), 100);
    wait_until("the checkpoint to shrink", || (1..40 * VALUE_BYTES).contains(&checkpoint_bytes(&server)));
    server.kill(0);
    server.start(0);
    let mut client = server.client(0);
    assert_eq!(client.children("/"), ["0", "zookeeper"]);
    assert_eq!(client.stat("/0").unwrap().data_length as usize, kept.len());
}

/// Three members at version 2, with a small log, and a client of the leader.
fn with_small_checkpoints() -> (Ensemble, Client) {
    let ensemble = trio().behind_proxies().set("zabra.checkpointBytes", 4 * VALUE_BYTES).start();
    wait_until("version 2", || {
        (0..3).all(|member| figure(&ensemble, member, "zk_ensemble_version") == Some(2))
    });
    let client = ensemble.client(ensemble.leader());
    (ensemble, client)
}

/// Overwrites one znode until a member has purged all the log that it has now.
fn write_past_the_log(ensemble: &Ensemble, member: usize, client: &mut Client) {
    let before = figure(ensemble, member, "zk_checkpoints").unwrap();
    wait_until("four checkpoints", || {
        client.must(set_data("/0", noise()));
        figure(ensemble, member, "zk_checkpoints") > Some(before + 3)
    });
}

#[test]
fn a_snapshot_leaves_out_the_pages_that_its_receiver_has() {
    let (mut ensemble, mut client) = with_small_checkpoints();
    let leader = ensemble.leader();
    let away = ensemble.followers()[0];
    fill(&mut client, 200);
    ensemble.client(away).sync();
    write_past_the_log(&ensemble, away, &mut client);
    ensemble.kill(away);
    write_past_the_log(&ensemble, leader, &mut client);
    let before = ensemble.links.proxy(leader, away).carried_bytes();

    ensemble.start(away);

    assert_eq!(figure(&ensemble, away, "zk_snapshots_installed"), Some(1));
    assert_eq!(ensemble.client(away).stat("/0"), client.stat("/0"));
    let carried = ensemble.links.proxy(leader, away).carried_bytes() - before;
    assert!(carried < 50 * VALUE_BYTES, "{carried} bytes were sent");
}

#[test]
fn a_snapshot_gets_through_a_link_that_breaks_more_often_than_one_transfer_takes() {
    let (mut ensemble, mut client) = with_small_checkpoints();
    let leader = ensemble.leader();
    let away = ensemble.followers()[0];
    ensemble.kill(away);
    fill(&mut client, 100);
    write_past_the_log(&ensemble, leader, &mut client);
    // The whole snapshot would take more than six seconds.
    ensemble.links.proxy(leader, away).set_bandwidth(1 << 20);

    ensemble.spawn(away);

    wait_until("the snapshot", || {
        sleep(Duration::from_secs(2));
        ensemble.links.cut_connections(leader, away);
        figure(&ensemble, away, "zk_snapshots_installed") > Some(0)
    });
    assert_eq!(ensemble.client(away).stat("/99"), client.stat("/99"));
}

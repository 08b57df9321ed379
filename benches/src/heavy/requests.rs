//! Single requests whose cost grows with something.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::ensure;
use zabra_harness::request::{add_watch, create, ephemeral, node};
use zabra_harness::{Client, four_letter_word, wait_until};
use zabra_types::{Op, Request, WatchMode};

use crate::heavy::bystanders::{Bystanders, highest_memory_mib};
use crate::heavy::values::DEPTH;
use crate::system::{System, counter};

pub(super) fn watch_listings(scale: usize) -> anyhow::Result<()> {
    let mut ensemble = System::Zabra.ensemble(3)?.start();
    let leader = ensemble.leader();
    let bystanders = Bystanders::start(&ensemble)?;
    let mut watchers: Vec<Client> = (0..scale).map(|_| ensemble.client(leader)).collect();
    for (owner, watcher) in watchers.iter_mut().enumerate() {
        let watch = |number| add_watch(&format!("/watched-{owner}-{number}"), WatchMode::Persistent);
        watcher.must_all((0..400_000).map(watch), DEPTH);
    }
    for (word, least_lines) in [("wchs", 2), ("wchc", 400_000 * scale), ("wchp", 800_000 * scale)] {
        let started = Instant::now();
        let lines = four_letter_word(ensemble.address(leader), word)?.lines().count();
        println!("  {word} takes {:.1?}", started.elapsed());
        ensure!(lines >= least_lines, "{word} has only {lines} lines");
    }
    drop(watchers);
    wait_until("the watches to go", || {
        counter(&ensemble, leader, "zk_watch_count").is_ok_and(|count| count == 0)
    });
    bystanders.finish(&mut ensemble)
}

pub(super) fn large_session(scale: usize) -> anyhow::Result<()> {
    let mut ensemble = System::Zabra.ensemble(3)?.start();
    let bystanders = Bystanders::start(&ensemble)?;
    let mut owner = ensemble.client(0);
    owner.create("/owned", "");
    owner.must_all((0..500_000 * scale).map(|number| create(ephemeral(&format!("/owned/{number}")))), DEPTH);
    ensure!(
        four_letter_word(ensemble.address(0), "dump")?.lines().count() > 500_000 * scale,
        "dump is cut short"
    );
    let started = Instant::now();
    owner.close();
    println!("  the close takes {:.1?}", started.elapsed());
    ensure!(ensemble.client(0).children("/owned").is_empty(), "ephemerals are left");
    bystanders.finish(&mut ensemble)
}

pub(super) fn watched_delete(scale: usize) -> anyhow::Result<()> {
    const ZNODES: usize = 50_000;
    let mut ensemble = System::Zabra.ensemble(3)?.start();
    let mut deleter = ensemble.client(0);
    deleter.create("/cached", "");
    deleter.must_all((1..ZNODES).map(|number| create(node(&format!("/cached/{number}"), ""))), DEPTH);
    let mut watchers: Vec<Client> = (0..600 * scale).map(|number| ensemble.client(number % 3)).collect();
    watchers.iter_mut().for_each(|watcher| _ = watcher.must(add_watch("/cached", WatchMode::Recursive)));
    let memory_before = highest_memory_mib(&mut ensemble, "VmRSS")?;
    let bystanders = Bystanders::start(&ensemble)?;
    let started = Instant::now();
    deleter.must(Request::Write(Op::DeleteTree { path: "/cached".to_owned(), version: -1 }));
    // A few threads read for all, because hundreds would take the cores from the members.
    thread::scope(|scope| {
        for share in watchers.chunks_mut(200 * scale) {
            scope.spawn(move || {
                for _ in 0..ZNODES / DEPTH {
                    share.iter_mut().for_each(|watcher| (0..DEPTH).for_each(|_| drop(watcher.next_event())));
                }
                share.iter_mut().for_each(|watcher| _ = watcher.must(Request::Ping));
            });
        }
    });
    let growth = highest_memory_mib(&mut ensemble, "VmHWM")? - memory_before;
    println!("  all have read all after {:.1?}, and memory has grown by {growth:.0} MiB", started.elapsed());
    ensure!(growth < 512.0, "memory has grown too much");
    bystanders.finish(&mut ensemble)
}

pub(super) fn stall(scale: usize) -> anyhow::Result<()> {
    let mut server = System::Zabra.ensemble(1)?.start();
    let mut clients: Vec<Client> = (0..100 * scale).map(|_| server.client(0)).collect();
    server.pause(0);
    thread::sleep(Duration::from_secs(3));
    server.unpause(0);
    let drops = clients
        .iter_mut()
        .map(|client| client.try_call(zabra_harness::request::sync()))
        .filter(Result::is_err)
        .count();
    println!("  {drops} drops");
    ensure!(drops == 0, "connections were closed");
    Ok(())
}

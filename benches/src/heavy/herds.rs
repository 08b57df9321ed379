//! Many clients ask for the same thing at the same moment. Each request is modest, and together they are not.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::ensure;
use zabra_harness::request::{add_watch, create, ephemeral, get_children, get_data, set_data};
use zabra_harness::{Client, Ensemble, wait_until};
use zabra_types::{Create, NodeKind, Request, WatchMode, WatchSet};

use crate::heavy::bystanders::Bystanders;
use crate::heavy::large_trees::fill_parent;
use crate::heavy::values::{DEPTH, noise};
use crate::system::{System, counter};

fn spread(ensemble: &Ensemble, count: usize) -> Vec<Client> {
    (0..count).map(|number| ensemble.client(number % ensemble.size())).collect()
}

/// Has every client send `request` before any reads its reply. A few threads do that, because hundreds would take the
/// cores from the members.
fn all_at_once(clients: &mut [Client], request: &Request) {
    let share = clients.len().div_ceil(3);
    thread::scope(|scope| {
        for clients in clients.chunks_mut(share) {
            scope.spawn(move || {
                clients
                    .iter_mut()
                    .for_each(|client| client.send(std::slice::from_ref(request)).expect("a connection"));
                clients
                    .iter_mut()
                    .for_each(|client| drop(client.next_reply().expect("a reply").result.expect("success")));
            });
        }
    });
}

/// The listings are just too short to be taken off the async threads.
pub(super) fn listings(scale: usize) -> anyhow::Result<()> {
    let mut ensemble = System::Zabra.ensemble(3)?.start();
    fill_parent(&mut ensemble.client(0), "/listed", 9000, NodeKind::Persistent);
    let mut clients = spread(&ensemble, 1800 * scale);
    let bystanders = Bystanders::start(&ensemble)?;
    let started = Instant::now();
    (0..3).for_each(|_| all_at_once(&mut clients, &get_children("/listed")));
    println!("  each round takes {:.1?}", started.elapsed() / 3);
    bystanders.finish(&mut ensemble)
}

pub(super) fn values(scale: usize) -> anyhow::Result<()> {
    let mut ensemble = System::Zabra.ensemble(3)?.start();
    let mut clients = spread(&ensemble, 600 * scale);
    clients[0].create("/large", "");
    let bystanders = Bystanders::start(&ensemble)?;
    let started = Instant::now();
    all_at_once(&mut clients, &set_data("/large", noise(1_000_000)));
    all_at_once(&mut clients, &get_data("/large"));
    println!("  all have written and read after {:.1?}", started.elapsed());
    bystanders.finish(&mut ensemble)
}

pub(super) fn watchers(scale: usize) -> anyhow::Result<()> {
    let mut ensemble = System::Zabra.ensemble(3)?.set("maxCnxns", 0).set("maxSessionTimeout", 40_000).start();
    let leader = ensemble.leader();
    let mut writer = ensemble.client(leader);
    writer.create("/watched", "");
    let bystanders = Bystanders::start(&ensemble)?;
    let mut clients: Vec<Client> = (0..15_000 * scale).map(|_| ensemble.client(leader)).collect();
    all_at_once(&mut clients, &create(Create { sequential: true, ..ephemeral("/watched/") }));
    all_at_once(&mut clients, &add_watch("/watched", WatchMode::Persistent));
    let started = Instant::now();
    for _ in 0..10 {
        writer.set("/watched", "");
        clients.iter_mut().for_each(|client| drop(client.next_event()));
    }
    println!("  each change reaches all in {:.1?}", started.elapsed() / 10);
    drop(clients);
    // The sessions have 40 s, which is the longest that ZooKeeper's sample configuration grants.
    thread::sleep(Duration::from_secs(30));
    wait_until("the sessions to expire", || {
        writer.stat("/watched").is_some_and(|stat| stat.num_children == 0)
    });
    bystanders.finish(&mut ensemble)
}

pub(super) fn closings(scale: usize) -> anyhow::Result<()> {
    let mut ensemble = System::Zabra.ensemble(3)?.start();
    let bystanders = Bystanders::start(&ensemble)?;
    let mut owners = spread(&ensemble, 100 * scale);
    for (owner, client) in owners.iter_mut().enumerate() {
        client.must_all((0..10_000).map(|number| create(ephemeral(&format!("/{owner}-{number}")))), DEPTH);
    }
    let started = Instant::now();
    all_at_once(&mut owners, &Request::CloseSession);
    println!("  all are closed after {:.1?}", started.elapsed());
    ensure!(ensemble.client(0).stat("/0-0").is_none(), "ephemerals are left");
    bystanders.finish(&mut ensemble)
}

pub(super) fn reconnections(scale: usize) -> anyhow::Result<()> {
    let mut ensemble = System::Zabra.ensemble(3)?.start();
    let leader = ensemble.leader();
    let mut clients: Vec<Client> = (0..1000 * scale).map(|_| ensemble.client(leader)).collect();
    let bystanders = Bystanders::start(&ensemble)?;
    let persistent = (0..2000).map(|number| format!("/services/{number}")).collect();
    let started = Instant::now();
    all_at_once(&mut clients, &Request::SetWatches(Box::new(WatchSet { persistent, ..WatchSet::default() })));
    println!("  all watches are set after {:.1?}", started.elapsed());
    drop(clients);
    wait_until("the watches to go", || {
        counter(&ensemble, leader, "zk_watch_count").is_ok_and(|count| count == 0)
    });
    bystanders.finish(&mut ensemble)
}

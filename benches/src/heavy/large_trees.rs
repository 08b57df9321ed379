//! Requests that go through a large part of a large tree.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::ensure;
use zabra::Admin;
use zabra_harness::request::{create, delete, get_children, node};
use zabra_harness::{Client, Ensemble, wait_until};
use zabra_types::{Create, NodeKind, Op, Read, Request, Response};

use crate::heavy::bystanders::Bystanders;
use crate::heavy::values::DEPTH;
use crate::system::System;

const MILLION: usize = 1_000_000;

/// Creates `parent` with children of one kind.
pub(super) fn fill_parent(client: &mut Client, parent: &str, children: usize, kind: NodeKind) {
    client.create(parent, "");
    let child = |number| create(Create { kind, ..node(&format!("{parent}/{number}"), "") });
    client.must_all((0..children).map(child), DEPTH);
}

/// Runs `work` for each of some clients at once. They are spread over the members.
fn side_by_side(ensemble: &Ensemble, clients: usize, work: impl Fn(usize, Client) + Sync) {
    thread::scope(|scope| {
        for number in 0..clients {
            let client = ensemble.client(number % ensemble.size());
            let work = &work;
            scope.spawn(move || work(number, client));
        }
    });
}

pub(super) fn wide_parent(scale: usize) -> anyhow::Result<()> {
    let children = MILLION * scale;
    let mut ensemble = System::Zabra.ensemble(3)?.start();
    let bystanders = Bystanders::start(&ensemble)?;
    fill_parent(&mut ensemble.client(0), "/wide", children, NodeKind::Persistent);
    let started = Instant::now();
    side_by_side(&ensemble, 3, |number, mut client| {
        for request in [
            get_children("/wide"),
            Request::MultiRead(vec![
                Read::Children {
                    path: "/wide".to_owned(),
                    watch: false,
                    with_stat: false
                };
                1000
            ]),
        ] {
            (0..3).for_each(|_| drop(client.must(request.clone())));
        }
        let count = Request::Read(Read::DescendantCount { path: "/wide".to_owned() });
        let counts = client.pipeline(&vec![count; DEPTH]);
        assert!(counts.iter().all(|reply| reply.result == Ok(Response::Count(children as i32))));
        if number == 0 {
            let usage = "/zookeeper/quota/wide/zookeeper_stats";
            client.create("/zookeeper/quota/wide", "");
            client.must_all((0..DEPTH).flat_map(|_| [create(node(usage, "")), delete(usage)]), DEPTH);
        }
    });
    println!("  all requests take {:.1?}", started.elapsed());
    bystanders.finish(&mut ensemble)
}

pub(super) fn deletes(scale: usize) -> anyhow::Result<()> {
    let trees = 10 * scale;
    let mut ensemble = System::Zabra.ensemble(3)?.start();
    let bystanders = Bystanders::start(&ensemble)?;
    let mut filler = ensemble.client(0);
    (0..trees)
        .for_each(|number| fill_parent(&mut filler, &format!("/{number}"), 99_999, NodeKind::Persistent));
    let started = Instant::now();
    side_by_side(&ensemble, 10, |first, mut client| {
        for number in (first..trees).step_by(10) {
            let delete = Op::DeleteTree { path: format!("/{number}"), version: -1 };
            let undone = Request::Multi(vec![delete.clone(), Op::CheckAbsent { path: "/".to_owned() }]);
            client.must_all([undone.clone(), undone, Request::Write(delete)], DEPTH);
        }
    });
    println!("  all are deleted after {:.1?}", started.elapsed());
    filler.sync();
    ensure!(filler.stat("/0").is_none(), "a tree is left");
    bystanders.finish(&mut ensemble)
}

pub(super) fn reaping(scale: usize) -> anyhow::Result<()> {
    let builder = System::Zabra.ensemble(3)?.set("extendedTypesEnabled", true);
    let mut ensemble = builder.set("znode.container.checkIntervalMs", 1000).start();
    let bystanders = Bystanders::start(&ensemble)?;
    let mut client = ensemble.client(0);
    let life = Duration::from_secs(10 * scale as u64);
    fill_parent(&mut client, "/mortal", MILLION * scale, NodeKind::Ttl(life.as_millis() as i64));
    let filled_at = Instant::now();
    while filled_at.elapsed() < life {
        thread::sleep(Duration::from_secs(1));
        client.must(Request::Ping);
    }
    wait_until("the znodes to go", || client.stat("/mortal").is_some_and(|stat| stat.num_children == 0));
    println!("  the last is gone {:.1?} after its time", filled_at.elapsed() - life);
    bystanders.finish(&mut ensemble)
}

pub(super) fn backup(scale: usize) -> anyhow::Result<()> {
    let mut ensemble = System::Zabra.ensemble(3)?.start();
    fill_parent(&mut ensemble.client(0), "/wide", MILLION * scale, NodeKind::Persistent);
    let bystanders = Bystanders::start(&ensemble)?;
    let directory = tempfile::tempdir()?;
    let admin = Admin::new(&ensemble.address(ensemble.leader()).to_string())?.secret(&ensemble.secret)?;
    let started = Instant::now();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(admin.backup(directory.path().join("backup"), |_, _| {}))?;
    println!("  the backup takes {:.1?}", started.elapsed());
    bystanders.finish(&mut ensemble)
}

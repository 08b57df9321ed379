//! What only an embedded node can do, beside the nearest thing on ZooKeeper.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::ensure;
use futures_util::future::try_join_all;
use zabra::{Client, CreateMode, Node};
use zabra_harness::{PortBlock, Process, ZOOKEEPER_CLASS_PATH, java};

use crate::comparison::VALUE_BYTES;
use crate::system::System;

const CONTENDERS: usize = 6;
const LOCK_TIME: Duration = Duration::from_secs(5);

pub(crate) async fn reads() -> anyhow::Result<()> {
    const READS: u32 = 3_000_000;
    let directory = tempfile::tempdir()?;
    let node = Node::builder(1, directory.path()).start().await?;
    let zk = node.client().await?;
    let paths: Vec<String> = (0..10_000).map(|key| format!("/load/{}/{key}", key / 1000)).collect();
    try_join_all(paths.iter().map(|path| zk.create_all(path, [7; VALUE_BYTES], CreateMode::Persistent)))
        .await?;
    let started = Instant::now();
    for read in 0..READS as usize {
        ensure!(zk.get(&paths[read * 7919 % paths.len()]).await?.0.len() == VALUE_BYTES);
    }
    println!("In-process read, one at a time: {:?}", started.elapsed() / READS);
    Ok(node.shutdown().await?)
}

/// Six contenders on three members take one lock in turn, and check that nobody else has it.
pub(crate) async fn locks(systems: &[System]) -> anyhow::Result<()> {
    let (directory, ports, secret) = (tempfile::tempdir()?, PortBlock::reserve(), zabra::generate_secret()?);
    let members: Vec<(u64, String)> = (1..=3).map(|id| (id, ports.address(id as u16).to_string())).collect();
    let start = |id: u64| {
        Node::builder(id, directory.path().join(id.to_string()))
            .members(members.clone())
            .secret(&secret)
            .start()
    };
    let nodes = try_join_all((1..=3).map(start)).await?;
    let clients = try_join_all(nodes.iter().cycle().take(CONTENDERS).map(Node::client)).await?;
    let (is_held, started) = (AtomicBool::new(false), Instant::now());
    let contend = async |zk: &Client| {
        let mut turns = 0_u32;
        while started.elapsed() < LOCK_TIME {
            let guard = zk.lock("/lock").await?;
            ensure!(!is_held.swap(true, Ordering::Relaxed), "two held the lock");
            tokio::task::yield_now().await;
            is_held.store(false, Ordering::Relaxed);
            guard.release().await?;
            turns += 1;
        }
        Ok(turns)
    };
    let turns: u32 = try_join_all(clients.iter().map(contend)).await?.iter().sum();
    println!("Lock hand-overs, in-process: {:.0}/s", f64::from(turns) / started.elapsed().as_secs_f64());
    try_join_all(nodes.into_iter().map(Node::shutdown)).await?;

    let jars = ["curator-client", "curator-framework", "curator-recipes", "guava"]
        .map(|jar| format!(":/usr/share/java/{jar}.jar"));
    for system in systems {
        let ensemble = system.ensemble(3)?.start();
        let mut curator = java(&(ZOOKEEPER_CLASS_PATH.to_owned() + &jars.concat()));
        curator.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/java/LockHandOvers.java"));
        let output =
            Process::spawn("Curator", curator.args([ensemble.connect_string(), CONTENDERS.to_string()]))
                .succeed();
        println!(
            "Lock hand-overs, Curator on {}: {}/s",
            system.name(),
            output.lines().last().unwrap_or_default()
        );
    }
    Ok(())
}

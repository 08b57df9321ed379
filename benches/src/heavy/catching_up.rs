//! A member that has been away comes back beside a large tree, heavy writes or a narrow link.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::ensure;
use zabra_harness::request::set_data;
use zabra_harness::{Client, Ensemble, mode};

use crate::heavy::bystanders::Bystanders;
use crate::heavy::values::{fill, noise};
use crate::system::{System, counter, memory_mib};

const VALUE_BYTES: usize = 512 << 10;
const HOT_ZNODES: usize = 100;
const PATIENCE: Duration = Duration::from_secs(600);

pub(super) fn busy(scale: usize) -> anyhow::Result<()> {
    let mut ensemble = System::Zabra.ensemble(3)?.start();
    fill(&ensemble, 1140 * scale, VALUE_BYTES);
    let away = ensemble.followers()[0];
    rejoin_beside_writes(&mut ensemble, away, 80_000_000)
}

pub(super) fn narrow(scale: usize) -> anyhow::Result<()> {
    let mut ensemble = System::Zabra.ensemble(3)?.behind_proxies().start();
    let away = ensemble.followers()[0];
    ensemble.kill(away);
    fill(&ensemble, 256 * scale, VALUE_BYTES);
    ensemble.links.proxy(ensemble.leader(), away).set_bandwidth(15 << 20);
    rejoin_beside_writes(&mut ensemble, away, 8 << 20)
}

pub(super) fn slow_snapshot(scale: usize) -> anyhow::Result<()> {
    let mut ensemble =
        System::Zabra.ensemble(3)?.behind_proxies().set("zabra.checkpointBytes", 1 << 20).start();
    let away = ensemble.followers()[0];
    ensemble.kill(away);
    fill(&ensemble, 128 * scale, 64 << 10);
    ensemble.links.proxy(ensemble.leader(), away).set_bandwidth(512 << 10);
    let bystanders = Bystanders::start(&ensemble)?;
    let outcome = rejoin(&mut ensemble, away);
    bystanders.finish(&mut ensemble).and(outcome)
}

/// Keeps a member away until the log that it needs is purged, and brings it back while the writes go on.
fn rejoin_beside_writes(ensemble: &mut Ensemble, away: usize, bytes_per_second: u32) -> anyhow::Result<()> {
    if ensemble.running().any(|member| member == away) {
        ensemble.kill(away);
    }
    let leader = ensemble.leader();
    let writer = ensemble.client(leader);
    let bystanders = Bystanders::start(ensemble)?;
    let is_over = AtomicBool::new(false);
    let outcome = thread::scope(|scope| {
        let writing = scope.spawn(|| overwrite(writer, bytes_per_second, &is_over));
        let checkpoints = |ensemble: &Ensemble| counter(ensemble, leader, "zk_checkpoints").unwrap_or(0);
        let before = checkpoints(ensemble);
        while checkpoints(ensemble) < before + 2 && !writing.is_finished() {
            thread::sleep(Duration::from_millis(100));
        }
        let outcome = rejoin(ensemble, away);
        is_over.store(true, Ordering::Relaxed);
        outcome
    });
    let ratio = memory_mib(ensemble, away, "VmHWM")? / memory_mib(ensemble, leader, "VmHWM")?;
    println!("  its peak memory is {ratio:.2} times the leader's");
    bystanders.finish(ensemble).and(outcome)?;
    ensure!(ratio < 1.5, "it has used too much memory");
    Ok(())
}

fn overwrite(mut writer: Client, bytes_per_second: u32, is_over: &AtomicBool) {
    let value = noise(VALUE_BYTES);
    let started = Instant::now();
    let mut count = 0;
    while !is_over.load(Ordering::Relaxed) {
        writer.must_all(
            (count..count + 2).map(|number| set_data(&format!("/large-{}", number % HOT_ZNODES), &value)),
            2,
        );
        count += 2;
        let due = Duration::from_secs((count * VALUE_BYTES) as u64) / bytes_per_second;
        thread::sleep(due.saturating_sub(started.elapsed()));
    }
    println!(
        "  {:.0} MB/s were written",
        (count * VALUE_BYTES) as f64 / started.elapsed().as_secs_f64() / 1e6
    );
}

fn rejoin(ensemble: &mut Ensemble, away: usize) -> anyhow::Result<()> {
    let started = Instant::now();
    ensemble.spawn(away);
    while mode(ensemble.address(away)).is_none() {
        ensure!(started.elapsed() < PATIENCE, "the member has not rejoined");
        thread::sleep(Duration::from_millis(100));
    }
    let snapshots = counter(ensemble, away, "zk_snapshots_installed")?;
    println!("  the member rejoins after {:.1?} and {snapshots} snapshots", started.elapsed());
    ensure!((1..=2).contains(&snapshots), "it should have taken one snapshot or two");
    Ok(())
}

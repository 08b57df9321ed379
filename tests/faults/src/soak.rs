//! Churns locks and a queue for a long time, and fails unless memory, disk and latency stay flat.

use std::fmt::Write;
use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use fastrand::Rng;
use parking_lot::Mutex;
use tokio::task::JoinSet;
use zabra::Client;
use zabra_checks::history::Recorder;

use crate::cluster::{Cluster, Setup};
use crate::damage::files_under;
use crate::nemesis::Nemesis;
use crate::target::Target;
use zabra_harness::Member;

const WORKERS: usize = 8;

/// Each worker starts a cycle at most this often, and a new session after this many.
const CYCLE_INTERVAL: Duration = Duration::from_millis(40);
const CYCLES_PER_SESSION: usize = 200;

/// Small enough for a short soak to see many checkpoints.
const CHECKPOINT_BYTES: u64 = 256 << 10;

const SAMPLE_INTERVAL: Duration = Duration::from_secs(1);

/// A quarter of fewer samples than this says nothing.
const MIN_SAMPLES: usize = 40;

/// Fewer cycles than this would leak too little to see.
const MIN_CYCLES: usize = 5000;

/// A figure is flat if its median in the last quarter is at most `factor` times that in the second, plus `slack`.
struct Figure {
    name: &'static str,
    factor: f64,
    slack: f64,
}

const FIGURES: [Figure; 3] = [
    Figure { name: "memory (MiB)", factor: 1.1, slack: 2.0 },
    Figure { name: "disk (MiB)", factor: 1.2, slack: 0.5 },
    Figure { name: "cycle (ms)", factor: 1.5, slack: 1.0 },
];

/// The largest member's memory and disk, and the median cycle.
type Sample = [f64; FIGURES.len()];

fn median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied()
}

/// One cycle takes and releases a lock, and puts an item through the queue.
async fn churn(hosts: String, worker: usize, cycles: Arc<Mutex<Vec<f64>>>) -> Result<(), zabra::Error> {
    loop {
        let client = Client::connect(&hosts).await?;
        let queue = client.queue("/queue");
        for _ in 0..CYCLES_PER_SESSION {
            let began = Instant::now();
            client.lock(&format!("/locks/{}", worker / 2)).await?.release().await?;
            queue.push([b'.'; 100]).await?;
            queue.take().await?.finish().await?;
            cycles.lock().push(began.elapsed().as_secs_f64() * 1e3);
            tokio::time::sleep(CYCLE_INTERVAL.saturating_sub(began.elapsed())).await;
        }
        client.close().await;
    }
}

fn memory_mib(member: &Member) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{}/status", member.process_id()?)).ok()?;
    let resident = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?;
    Some(resident.split_whitespace().next()?.parse::<f64>().ok()? / 1024.0)
}

fn disk_mib(member: &Member) -> f64 {
    let lengths =
        files_under(&member.layout.data_dir).into_iter().flat_map(fs::metadata).map(|file| file.len());
    lengths.sum::<u64>() as f64 / f64::from(1 << 20)
}

/// Returns the samples, and how many cycles there were.
async fn measure(members: &[Member], duration: Duration) -> anyhow::Result<(Vec<Sample>, usize)> {
    let hosts = members
        .iter()
        .map(|member| member.layout.client_address.to_string())
        .collect::<Vec<String>>()
        .join(",");
    let cycles = Arc::new(Mutex::new(Vec::new()));
    let mut workers: JoinSet<_> =
        (0..WORKERS).map(|worker| churn(hosts.clone(), worker, cycles.clone())).collect();
    let (began, mut samples, mut total) = (Instant::now(), Vec::new(), 0);
    let mut last_cycle = began;
    while began.elapsed() < duration {
        tokio::time::sleep(SAMPLE_INTERVAL).await;
        workers.try_join_next().transpose()?.transpose().context("a worker failed")?;
        let latest = std::mem::take(&mut *cycles.lock());
        total += latest.len();
        let Some(cycle) = median(latest) else {
            ensure!(last_cycle.elapsed() < 10 * SAMPLE_INTERVAL, "the workers are stuck");
            continue;
        };
        last_cycle = Instant::now();
        let memory: Vec<f64> =
            members.iter().map(memory_mib).collect::<Option<_>>().context("a member ended")?;
        samples.push([
            memory.into_iter().fold(0.0, f64::max),
            members.iter().map(disk_mib).fold(0.0, f64::max),
            cycle,
        ]);
    }
    Ok((samples, total))
}

/// Prints each figure's median in each quarter. The first is for warming up.
fn is_flat(samples: &[Sample]) -> bool {
    let mut are_all_flat = true;
    for (column, Figure { name, factor, slack }) in FIGURES.iter().enumerate() {
        let quarters: [f64; 4] = std::array::from_fn(|quarter| {
            let part = &samples[quarter * samples.len() / 4..(quarter + 1) * samples.len() / 4];
            median(part.iter().map(|sample| sample[column]).collect()).unwrap_or(f64::NAN)
        });
        let is_flat = quarters[3] <= quarters[1] * factor + slack;
        println!("{name:<13} {quarters:>7.1?}  {}", if is_flat { "flat" } else { "GROWS" });
        are_all_flat &= is_flat;
    }
    are_all_flat
}

pub(crate) fn run(target: &Target, duration: Duration, directory: &Path) -> anyhow::Result<bool> {
    ensure!(duration >= SAMPLE_INTERVAL * 60, "a soak needs at least 60 seconds");
    if directory.exists() {
        fs::remove_dir_all(directory)?;
    }
    let setup = Setup { target, size: 3, checkpoint_bytes: CHECKPOINT_BYTES, has_faulty_disks: false };
    let recorder = Recorder::default();
    let mut nemesis = Nemesis::new(Cluster::prepare(setup, directory)?, &recorder, Rng::with_seed(0))?;
    ensure!(nemesis.tend_until(40_000, Nemesis::is_whole), "the ensemble did not form");
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (samples, cycles) = runtime.block_on(measure(&nemesis.cluster.ensemble.members, duration))?;
    let mut table = FIGURES.map(|figure| figure.name).join(",") + "\n";
    samples
        .iter()
        .try_for_each(|[memory, disk, cycle]| writeln!(table, "{memory:.2},{disk:.2},{cycle:.2}"))?;
    fs::write(directory.join("samples.csv"), table)?;
    ensure!(samples.len() >= MIN_SAMPLES, "only {} samples were taken", samples.len());
    ensure!(cycles >= MIN_CYCLES, "only {cycles} cycles were made, and {MIN_CYCLES} are needed");
    println!("{cycles} cycles; medians by quarter, from {}", directory.join("samples.csv").display());
    Ok(is_flat(&samples))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steady_growth_of_any_figure_is_not_flat() {
        let samples = |growing: Option<usize>| -> Vec<Sample> {
            let figure =
                |second: u32, column| 10.0 + if Some(column) == growing { f64::from(second) } else { 0.0 };
            (0..100).map(|second| std::array::from_fn(|column| figure(second, column))).collect()
        };
        assert!(is_flat(&samples(None)));
        assert!((0..FIGURES.len()).all(|column| !is_flat(&samples(Some(column)))));
    }
}

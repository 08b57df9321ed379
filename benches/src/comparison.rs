//! The rows of the comparison, measured on one system.

use std::num::NonZero;
use std::time::{Duration, Instant};

use anyhow::Context;
use futures_util::future::select_all;
use zabra_harness::{Ensemble, request};
use zabra_load::{Connection, Keys, Measurement, Workload};

use crate::failover::{self, Fault};
use crate::report::{Figure, Unit};
use crate::system::{System, hosts, median, typical_memory_mib};

pub(crate) const VALUE_BYTES: usize = 100;

/// Each figure under load, and each gap, is the median of this many runs. Those of 1M znodes are taken once.
pub(crate) const RUNS: usize = 3;
const RUN_TIME: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Part {
    /// Rates and latencies on 10,000 znodes
    Load,
    /// The gap in writes when the leader goes
    Failover,
    /// Creating, holding and reloading 1M znodes
    Million,
}

pub(crate) fn workload(connections: usize, depth: usize, read_percent: u8) -> Workload {
    Workload { connections, depth, read_percent, duration: RUN_TIME }
}

/// Taking turns spreads the machine's changing moods over all the systems.
pub(crate) async fn measure_in_turns(
    systems: &[System],
    parts: &[Part],
    rounds: NonZero<usize>,
) -> anyhow::Result<Vec<(System, Vec<Figure>)>> {
    let mut all_rounds: Vec<Vec<Vec<Figure>>> = systems.iter().map(|_| Vec::new()).collect();
    for _ in 0..rounds.get() {
        for (&system, own_rounds) in systems.iter().zip(&mut all_rounds) {
            own_rounds.push(measure(system, parts).await?);
        }
    }
    let medians = |own_rounds: Vec<Vec<Figure>>| {
        let of_row = |row: usize| median(own_rounds.iter().map(|figures| figures[row].value).collect());
        own_rounds[0]
            .iter()
            .enumerate()
            .map(|(row, figure)| Figure { value: of_row(row), ..*figure })
            .collect()
    };
    Ok(systems.iter().copied().zip(all_rounds.into_iter().map(medians)).collect())
}

async fn measure(system: System, parts: &[Part]) -> anyhow::Result<Vec<Figure>> {
    let mut figures = Vec::new();
    let mut record = |name: &'static str, unit: Unit, value: f64| {
        eprintln!("{}: {name}: {}", system.name(), unit.show(value));
        figures.push(Figure { name, unit, value });
    };
    let mut ensemble = system.ensemble(3)?.start();
    record("Resident memory, idle", Unit::Mebibytes, typical_memory_mib(&mut ensemble, "VmRSS")?);
    let keys = Keys::new("/load", 10_000, 1000, VALUE_BYTES);
    keys.create(&hosts(&ensemble)[0]).await?;
    warm_up(system, &ensemble, &keys).await?;
    if parts.contains(&Part::Load) {
        load(&ensemble, &keys, &mut record).await?;
    }
    if parts.contains(&Part::Million) {
        million(&mut ensemble, &mut record).await?;
    }
    drop(ensemble);
    if parts.contains(&Part::Failover) {
        let mut ensemble = system.ensemble(3)?.start();
        keys.create(&hosts(&ensemble)[0]).await?;
        warm_up(system, &ensemble, &keys).await?;
        for (name, fault) in [
            ("Write gap when the leader is killed", Fault::Kill),
            ("Write gap when the leader is frozen", Fault::Freeze),
            ("Write gap when the leader is stopped", Fault::Stop),
        ] {
            let gaps = (0..RUNS).map(|_| failover::write_gap(&mut ensemble, fault).as_secs_f64());
            record(name, Unit::Seconds, median(gaps.collect()));
        }
    }
    Ok(figures)
}

/// 25 s for the JVM to compile every path. zabra has nothing to compile.
pub(crate) async fn warm_up(system: System, ensemble: &Ensemble, keys: &Keys) -> anyhow::Result<()> {
    let duration = Duration::from_millis(if system == System::Zookeeper { 12_500 } else { 500 });
    for workload in [workload(9, 128, 50), workload(63, 1, 50)] {
        Workload { duration, ..workload }.run(&hosts(ensemble), keys).await?;
    }
    Ok(())
}

pub(crate) struct Runs(Vec<Measurement>);

impl Runs {
    pub(crate) async fn of(workload: Workload, hosts: &[String], keys: &Keys) -> anyhow::Result<Self> {
        let mut runs = Vec::new();
        for _ in 0..RUNS {
            runs.push(workload.run(hosts, keys).await?);
        }
        Ok(Self(runs))
    }

    pub(crate) fn rate(&self) -> f64 {
        median(self.0.iter().map(|run| run.rate).collect())
    }

    fn latency(&self, percentile: fn(&Measurement) -> Duration) -> f64 {
        median(self.0.iter().map(|run| percentile(run).as_secs_f64()).collect())
    }
}

async fn load(
    ensemble: &Ensemble,
    keys: &Keys,
    record: &mut impl FnMut(&'static str, Unit, f64),
) -> anyhow::Result<()> {
    let all = hosts(ensemble);
    for (name, workload) in [
        ("setData, 9 connections x 128 in flight", workload(9, 128, 0)),
        ("getData, 9 x 128", workload(9, 128, 100)),
        ("90% reads, 63 x 1", workload(63, 1, 90)),
    ] {
        record(name, Unit::PerSecond, Runs::of(workload, &all, keys).await?.rate());
    }
    let writes = Runs::of(workload(63, 1, 0), &all, keys).await?;
    record("setData, 63 x 1", Unit::PerSecond, writes.rate());
    record("setData, 63 x 1, p99", Unit::Seconds, writes.latency(|run| run.p99));
    let follower = [all[ensemble.followers()[0]].clone()];
    let lone = Runs::of(workload(1, 1, 0), &follower, keys).await?;
    record("One write at a time through a follower, p50", Unit::Seconds, lone.latency(|run| run.p50));
    Ok(())
}

/// Waits until any member serves `path`. All are asked at once, since one may listen long before it answers.
pub(crate) async fn await_znode(ensemble: &Ensemble, path: &str) -> anyhow::Result<()> {
    let read = async |host: &str| Connection::open(host).await?.call(&request::get_data(path)).await;
    let poll = async |host: String| {
        while !read(&host).await.is_ok_and(|reply| reply.result.is_ok()) {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    let first = select_all(hosts(ensemble).into_iter().map(|host| Box::pin(poll(host))));
    tokio::time::timeout(Duration::from_secs(300), first)
        .await
        .map(drop)
        .context("the ensemble did not come back")
}

async fn million(
    ensemble: &mut Ensemble,
    record: &mut impl FnMut(&'static str, Unit, f64),
) -> anyhow::Result<()> {
    const COUNT: u32 = 1_000_000;
    let keys = Keys::new("/million", COUNT, 1000, VALUE_BYTES);
    let took = keys.create(&hosts(ensemble)[ensemble.followers()[0]]).await?;
    record("Create 1M znodes, 1 x 512", Unit::PerSecond, f64::from(COUNT) / took.as_secs_f64());
    // Time for either system to finish the checkpoint or snapshot that it is writing.
    tokio::time::sleep(Duration::from_secs(5)).await;
    record("Resident memory with 1M znodes", Unit::Mebibytes, typical_memory_mib(ensemble, "VmRSS")?);

    ensemble.kill_all();
    let started = Instant::now();
    (0..ensemble.size()).for_each(|member| ensemble.spawn(member));
    await_znode(ensemble, &keys.path(COUNT - 1)).await?;
    record(
        "Kill all three with 1M znodes, until a read is served",
        Unit::Seconds,
        started.elapsed().as_secs_f64(),
    );
    Ok(())
}

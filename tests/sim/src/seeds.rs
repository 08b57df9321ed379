//! Many seeds, each in a process of its own, since the libraries' own state would carry over from one to the next.

use std::collections::BTreeMap;
use std::ops::Range;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use zabra_checks::Promise;

use crate::{faults, trace};

/// A run of at least this many seeds must reach every rare path, strike with every fault and test every promise.
const LARGE_RUN: usize = 1000;

/// What one seed came to.
#[derive(Default, Serialize, Deserialize)]
pub struct Report {
    pub digest: u64,
    pub simulated: Duration,
    pub counts: BTreeMap<String, usize>,
    pub violations: Vec<String>,
}

fn list(numbers: &[usize]) -> String {
    numbers.iter().map(ToString::to_string).collect::<Vec<String>>().join(",")
}

/// Runs a seed without the strikes numbered `skipped`.
pub fn run_apart(seed: u64, skipped: &[usize]) -> Report {
    let run = || -> anyhow::Result<Report> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["--json", "--seed", &seed.to_string()]);
        let output =
            command.args((!skipped.is_empty()).then(|| format!("--skip={}", list(skipped)))).output()?;
        let complaint = || anyhow::anyhow!("{}: {}", output.status, String::from_utf8_lossy(&output.stderr));
        serde_json::from_slice(&output.stdout).map_err(|_| complaint())
    };
    run().unwrap_or_else(|error| Report {
        violations: vec![format!("no-panic: {error}")],
        ..Report::default()
    })
}

/// Leaves out every strike that the seed's first violation does not need, and prints the command for what is left.
pub fn shrink(seed: u64) {
    let broken = |skipped: &[usize]| {
        run_apart(seed, skipped).violations.first().and_then(|it| Some(it.split_once(':')?.0.to_owned()))
    };
    let Some(promise) = broken(&[]) else { return println!("Seed {seed} passes.") };
    let (mut needed, mut skipped) = (faults::plan(seed).strikes, Vec::new());
    let mut count = usize::MAX;
    while std::mem::replace(&mut count, needed.len()) != needed.len() {
        needed.retain(|strike| {
            skipped.push(strike.number);
            broken(&skipped).as_ref() != Some(&promise) && skipped.pop().is_some()
        });
    }
    let needed: Vec<String> =
        needed.iter().map(|strike| format!("{} at {:.1?}", strike.fault, strike.at)).collect();
    println!("Breaking {promise} takes these faults: {}", needed.join(", "));
    let skip = if skipped.is_empty() { String::new() } else { format!(" --skip {}", list(&skipped)) };
    println!("tests/sim/run --seed {seed}{skip} --timeline");
}

pub struct Batch {
    pub seeds: Range<u64>,
    /// Seeds whose plan lacks any of these are passed over.
    pub having: Vec<String>,
    pub jobs: usize,
    /// No seed is begun after this long.
    pub time_limit: Option<Duration>,
    pub stops_at_first_failure: bool,
}

#[derive(Default)]
struct Totals {
    seeds: usize,
    failures: usize,
    simulated: Duration,
    busy: Duration,
    counts: BTreeMap<String, usize>,
}

impl Batch {
    /// Says whether all is well.
    pub fn run(self) -> bool {
        let (seeds, totals, is_over) =
            (Mutex::new(self.seeds), Mutex::new(Totals::default()), AtomicBool::new(false));
        let began = Instant::now();
        let is_wanted = |&seed: &u64| self.having.iter().all(|name| faults::plan(seed).has(name));
        let next_seed = || {
            let has_time = self.time_limit.is_none_or(|limit| began.elapsed() < limit);
            seeds.lock().find(is_wanted).filter(|_| has_time && !is_over.load(Ordering::Relaxed))
        };
        let work = || {
            while let Some(seed) = next_seed() {
                let started = Instant::now();
                let report = run_apart(seed, &[]);
                if let Some(violation) = report.violations.first() {
                    println!("seed {seed} breaks {violation}\n    tests/sim/run --seed {seed} --timeline");
                    is_over.fetch_or(self.stops_at_first_failure, Ordering::Relaxed);
                }
                totals.lock().add(report, started.elapsed());
            }
        };
        std::thread::scope(|scope| (0..self.jobs).for_each(|_| drop(scope.spawn(work))));
        totals.into_inner().conclude()
    }
}

impl Totals {
    fn add(&mut self, report: Report, busy: Duration) {
        self.seeds += 1;
        self.failures += usize::from(!report.violations.is_empty());
        self.simulated += report.simulated;
        self.busy += busy;
        report.counts.into_iter().for_each(|(what, count)| *self.counts.entry(what).or_default() += count);
    }

    fn conclude(self) -> bool {
        let counts: Vec<String> = self.counts.iter().map(|(what, count)| format!("{what} {count}")).collect();
        println!("Reached: {}", counts.join(", "));
        let rare = trace::RARE_PATHS.iter().map(|(path, _)| path.to_string());
        let due = rare
            .chain([crate::crowd::LONG_LISTING.to_owned()])
            .chain(faults::ALL.iter().map(|fault| fault.name.to_owned()))
            .chain(Promise::OF_WORKLOADS.map(|it| it.to_string()));
        let missed: Vec<String> =
            due.filter(|what| self.counts.get(what).is_none_or(|&count| count == 0)).collect();
        let has_missed = self.seeds >= LARGE_RUN && !missed.is_empty();
        if has_missed {
            println!("Never reached: {}", missed.join(", "));
        }
        let Self { seeds, failures, simulated, busy, .. } = self;
        let speed = simulated.as_secs_f64() / busy.as_secs_f64();
        println!(
            "{seeds} seeds, {failures} failed; {} simulated seconds, {speed:.0} for each second of one core",
            simulated.as_secs()
        );
        seeds > 0 && failures == 0 && !has_missed
    }
}

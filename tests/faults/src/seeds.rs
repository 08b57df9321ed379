//! Runs seeds side by side, keeps what they leave, and sums them up.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use zabra_checks::history::{History, Outcome, Record};
use zabra_checks::{Promise, Verdict};

use crate::run::{self, Plan};
use crate::{faults, timeline};

/// Applies `work` to each item, `jobs` at a time. The results are in no order.
pub(crate) fn in_parallel<T: Sync, R: Send>(
    items: &[T],
    jobs: usize,
    work: impl Fn(&T) -> R + Sync,
) -> Vec<R> {
    let taken = AtomicUsize::new(0);
    let job = || {
        std::iter::from_fn(|| items.get(taken.fetch_add(1, Ordering::Relaxed))).map(&work).collect::<Vec<R>>()
    };
    thread::scope(|scope| {
        let threads: Vec<_> = (0..jobs).map(|_| scope.spawn(job)).collect();
        threads.into_iter().flat_map(|thread| thread.join().expect("a job panicked")).collect()
    })
}

/// Leaves the history, the timeline and the members' output in `directory`, and their data if it failed.
pub(crate) fn run_and_judge(plan: &Plan<'_>, directory: &Path) -> anyhow::Result<(History, Verdict)> {
    if directory.exists() {
        fs::remove_dir_all(directory)?;
    }
    let history = run::run(plan, directory)?;
    history.save(&directory.join("history.jsonl"))?;
    let verdict = zabra_checks::judge(&history);
    fs::write(directory.join("timeline.html"), timeline::render(&history, &verdict))?;
    if verdict.has_passed() {
        for home in fs::read_dir(directory)?.flatten().map(|entry| entry.path()) {
            ["data", "shim", "member-1"].into_iter().for_each(|bulk| _ = fs::remove_dir_all(home.join(bulk)));
        }
    }
    Ok((history, verdict))
}

#[derive(Default)]
struct Tally {
    failed_seeds: Vec<u64>,
    /// Done, failed and unknown.
    operations: [usize; 3],
    strikes: BTreeMap<String, usize>,
    evidence: BTreeMap<Promise, usize>,
}

impl Tally {
    /// Returns the faults that struck.
    fn add(&mut self, history: &History, verdict: &Verdict) -> Vec<String> {
        let mut struck = Vec::new();
        for record in &history.0 {
            match record {
                Record::Fault { kind, .. } => struck.push(kind.clone()),
                Record::Operation(operation) => match operation.outcome {
                    Outcome::Done(_) => self.operations[0] += 1,
                    Outcome::Failed(_) => self.operations[1] += 1,
                    Outcome::Unknown => self.operations[2] += 1,
                },
                _ => {}
            }
        }
        struck.iter().for_each(|kind| *self.strikes.entry(kind.clone()).or_default() += 1);
        verdict.evidence().for_each(|(promise, count)| *self.evidence.entry(promise).or_default() += count);
        struck
    }
}

/// Says whether all passed. With `needs_every_fault`, each kind that could strike must have.
pub(crate) fn run_all(plans: &[Plan<'_>], jobs: usize, output: &Path, needs_every_fault: bool) -> bool {
    let tally = parking_lot::Mutex::new(Tally::default());
    in_parallel(plans, jobs, |plan| {
        let (seed, directory) = (plan.seed, output.join(format!("seed-{}", plan.seed)));
        let outcome = run_and_judge(plan, &directory);
        let mut tally = tally.lock();
        let has_passed = match outcome {
            Ok((history, verdict)) => {
                let struck = tally.add(&history, &verdict);
                let has_passed = verdict.has_passed() && !struck.is_empty();
                println!(
                    "seed {seed}: {} under [{}]",
                    if has_passed { "passed" } else { "FAILED" },
                    struck.join(", ")
                );
                if !has_passed || plans.len() == 1 || verdict.is_zookeeper {
                    println!("{verdict}  see {}", directory.join("timeline.html").display());
                }
                has_passed
            }
            Err(error) => {
                println!("seed {seed}: FAILED to run: {error:#}\n  see {}", directory.display());
                false
            }
        };
        tally.failed_seeds.extend((!has_passed).then_some(seed));
    });
    let Tally { mut failed_seeds, operations: [done, failed, unknown], strikes, evidence } =
        tally.into_inner();
    let is_wanted = |fault: &&faults::Fault| {
        (fault.works_on_zookeeper || !plans[0].target.is_zookeeper())
            && (plans[0].faults.is_empty() || plans[0].faults.iter().any(|it| it.name == fault.name))
    };
    let strikes: Vec<(&str, usize)> = faults::ALL
        .iter()
        .filter(is_wanted)
        .map(|it| (it.name, strikes.get(it.name).copied().unwrap_or(0)))
        .collect();
    if plans.len() > 1 {
        println!("\nfault                   strikes");
        strikes.iter().for_each(|(kind, count)| println!("{kind:<23} {count:>7}"));
        println!("\ncheck                   observations");
        evidence.iter().for_each(|(promise, count)| println!("{promise:<23} {count:>12}"));
    }
    failed_seeds.sort_unstable();
    println!("\n{done} operations done, {failed} failed, {unknown} unknown");
    println!(
        "{} of {} seeds passed; failed: {failed_seeds:?}",
        plans.len() - failed_seeds.len(),
        plans.len()
    );
    let is_covered = !needs_every_fault || strikes.iter().all(|&(_, count)| count > 0);
    if !is_covered {
        println!("FAILED: some kind of fault never struck");
    }
    failed_seeds.is_empty() && is_covered
}

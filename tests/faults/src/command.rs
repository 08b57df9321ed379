//! The command line.

use std::num::NonZero;
use std::ops::Range;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Parser, ValueEnum};
use zabra_checks::history::History;
use zabra_checks::workloads;
use zabra_harness::Server;

use crate::run::Plan;
use crate::target::Target;
use crate::{faults, seeds, shipped, soak};

#[derive(Clone, Copy, ValueEnum)]
enum Implementation {
    Zabra,
    Zookeeper,
}

/// Checks zabra's promises while processes, links and disks fail. Exits 0 only if every check holds.
#[derive(Parser)]
struct Arguments {
    /// The seed to run
    #[arg(long, default_value_t = 0, group = "mode")]
    seed: u64,
    /// Run the seeds from A up to but not including B
    #[arg(long, value_name = "A..B", value_parser = parse_range, group = "mode")]
    seeds: Option<Range<u64>>,
    /// Churn locks and a queue, and fail unless memory, disk and latency stay flat
    #[arg(long, group = "mode")]
    soak: bool,
    /// Judge a saved history.jsonl again
    #[arg(long, value_name = "FILE", group = "mode")]
    check: Option<PathBuf>,
    /// Fail if this zabra binary has crash points
    #[arg(long, value_name = "FILE", group = "mode")]
    shipped: Option<PathBuf>,
    /// How long faults strike in each seed, or how long the soak lasts
    #[arg(long, default_value_t = 20)]
    seconds: u64,
    /// How many runs go on at once
    #[arg(long, default_value = "1")]
    jobs: NonZero<usize>,
    /// By default the seed chooses
    #[arg(long, value_parser = PossibleValuesParser::new(["3", "5"]).try_map(|size| size.parse::<usize>()))]
    members: Option<usize>,
    /// By default the seed chooses
    #[arg(long, value_delimiter = ',', value_parser = PossibleValuesParser::new(workloads::ALL.iter().map(|it| it.name)))]
    workload: Vec<String>,
    /// By default the seed chooses
    #[arg(long, value_delimiter = ',', value_parser = PossibleValuesParser::new(faults::ALL.iter().map(|it| it.name)))]
    faults: Vec<String>,
    /// Fail unless every kind of fault strikes in some seed
    #[arg(long)]
    every_fault: bool,
    /// ZooKeeper is a control on the checks, and gets only process and network faults
    #[arg(long, value_enum, default_value_t = Implementation::Zabra)]
    target: Implementation,
    /// A zabra-with-faults to use instead of building one
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
    /// Where each run leaves a directory, in place of any of that name
    #[arg(long, value_name = "DIRECTORY", default_value = "target/faults")]
    output: PathBuf,
}

fn parse_range(text: &str) -> anyhow::Result<Range<u64>> {
    let (start, end) = text.split_once("..").context("expected A..B")?;
    let range = start.parse()?..end.parse()?;
    ensure!(!Range::is_empty(&range), "it holds no seed");
    Ok(range)
}

/// The `zabra-faults` command.
pub fn main() -> ExitCode {
    match execute(Arguments::parse()) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn execute(arguments: Arguments) -> anyhow::Result<bool> {
    if let Some(path) = &arguments.check {
        let history = History::load(path).with_context(|| format!("cannot read {}", path.display()))?;
        let verdict = zabra_checks::judge(&history);
        print!("{verdict}");
        return Ok(verdict.has_passed());
    }
    let target = match arguments.target {
        Implementation::Zabra => Target::zabra(arguments.binary)?,
        Implementation::Zookeeper => Target::zookeeper(),
    };
    let (output, jobs) = (std::path::absolute(&arguments.output)?, arguments.jobs.get());
    let duration = Duration::from_secs(arguments.seconds);
    match (&target.server, &arguments.shipped) {
        (Server::ZooKeeper, Some(_)) => bail!("ZooKeeper has no crash points"),
        (Server::Zabra(hooked), Some(shipped)) => return shipped::is_free_of_hooks(shipped, hooked),
        _ if arguments.soak => return soak::run(&target, duration, &output.join("soak")),
        _ => {}
    }
    let plan = Plan {
        target: &target,
        seed: arguments.seed,
        duration,
        members: arguments.members,
        workloads: workloads::ALL
            .iter()
            .copied()
            .filter(|it| arguments.workload.iter().any(|name| name == it.name))
            .collect(),
        faults: arguments.faults.iter().filter_map(|name| faults::named(name)).collect(),
    };
    let plans: Vec<Plan<'_>> = match arguments.seeds {
        Some(seeds) => seeds.map(|seed| Plan { seed, ..plan.clone() }).collect(),
        None => vec![plan],
    };
    Ok(seeds::run_all(&plans, jobs, &output, arguments.every_fault))
}

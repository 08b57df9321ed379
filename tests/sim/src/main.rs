//! Runs whole ensembles in one thread, on simulated time, network and disks.
//!
//! The members, their logs and their clients are zabra's own code, with TLS and HTTP/2. Only sled is replaced. A seed
//! decides everything, so whatever a run finds can be run again.

mod clients;
mod cluster;
mod crowd;
mod disaster;
mod discovery;
mod effects;
mod faults;
mod logs;
mod migration;
mod monitor;
mod plan;
mod probe;
mod run;
mod secrets;
mod seeds;
mod trace;
mod world;

use std::ops::Range;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use tracing::level_filters::LevelFilter;

use crate::seeds::{Batch, Report};

#[derive(Parser)]
#[command(about)]
struct Arguments {
    /// Runs one seed, and prints the digest of its trace last
    #[arg(long, required_unless_present = "seeds", conflicts_with = "seeds")]
    seed: Option<u64>,
    /// Runs the seeds from A up to, and not including, B
    #[arg(long, value_name = "A..B", value_parser = parse_range)]
    seeds: Option<Range<u64>>,
    /// Prints the faults and what the members log: at the level info, debug, or trace, which adds Raft's own
    #[arg(long, value_name = "LEVEL", num_args = 0..=1, default_missing_value = "info", requires = "seed")]
    timeline: Option<LevelFilter>,
    /// Leaves out the faults with these numbers
    #[arg(long, value_delimiter = ',', requires = "seed")]
    skip: Vec<usize>,
    /// Finds the fewest of a failing seed's faults that still make it fail
    #[arg(long, requires = "seed")]
    shrink: bool,
    /// Runs only the seeds that have these faults and workloads, or flood, crowd, disaster, or a size such as 5-voters
    #[arg(long, value_delimiter = ',', requires = "seeds")]
    having: Vec<String>,
    /// How many seeds run at once; by default, one for each core
    #[arg(long)]
    jobs: Option<usize>,
    /// Begins no seed after this many seconds
    #[arg(long)]
    seconds: Option<u64>,
    /// Begins no seed after one has failed
    #[arg(long)]
    fail_fast: bool,
    #[arg(long, hide = true)]
    json: bool,
}

fn parse_range(text: &str) -> anyhow::Result<Range<u64>> {
    let (start, end) =
        text.split_once("..").ok_or_else(|| anyhow::anyhow!("expected a range such as 0..100"))?;
    Ok(start.parse()?..end.parse()?)
}

fn main() -> ExitCode {
    if is_well(Arguments::parse()) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn is_well(arguments: Arguments) -> bool {
    let Some(seed) = arguments.seed else {
        let batch = Batch {
            seeds: arguments.seeds.unwrap_or_default(),
            having: arguments.having,
            jobs: arguments
                .jobs
                .unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from)),
            time_limit: arguments.seconds.map(Duration::from_secs),
            stops_at_first_failure: arguments.fail_fast,
        };
        return batch.run();
    };
    if arguments.shrink {
        seeds::shrink(seed);
        return true;
    }
    let report = simulate(seed, &arguments.skip, arguments.timeline);
    if arguments.json {
        println!("{}", serde_json::json!(report));
    } else {
        report.violations.iter().for_each(|violation| println!("seed {seed} breaks {violation}"));
        println!("{:016x}", report.digest);
    }
    report.violations.is_empty()
}

fn simulate(seed: u64, skipped: &[usize], timeline: Option<LevelFilter>) -> Report {
    let mut plan = faults::plan(seed);
    plan.strikes.retain(|strike| !skipped.contains(&strike.number));
    world::install(seed);
    trace::begin(timeline);
    world::executor::run(run::run(plan), world::process::bury_the_dead);
    let (digest, counts, violations) = trace::finish();
    Report { digest, simulated: world::executor::now(), counts, violations }
}

//! Measures zabra and ZooKeeper side by side: `cargo run --release -p zabra-bench`.
//!
//! Everything runs on loopback and stops by itself. `docs/performance.md` has the method and the figures.

mod comparison;
mod failover;
mod heavy;
mod in_process;
mod report;
mod scale;
mod slowness;
mod system;

use std::num::NonZero;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;

use crate::comparison::Part;
use crate::scale::Trial;
use crate::system::System;

#[derive(Parser)]
#[command(about)]
struct Arguments {
    /// Measure only these systems
    #[arg(long, value_delimiter = ',', default_value = "zookeeper,zabra")]
    systems: Vec<System>,
    /// Measure only these parts of the comparison
    #[arg(long, value_delimiter = ',', default_value = "load,failover,million")]
    parts: Vec<Part>,
    /// Measure the systems in turn so many times, and take the median of each figure
    #[arg(long, default_value = "1")]
    rounds: NonZero<usize>,
    /// Draw the ratios into this SVG file
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
    /// Instead of the comparison, run these trials of scale
    #[arg(long, value_delimiter = ',')]
    trials: Vec<Trial>,
    /// Instead of the comparison, run these cases of heavy work beside bystanders, or all of them
    #[arg(long, value_delimiter = ',', num_args = 0.., value_name = "CASES")]
    heavy: Option<Vec<heavy::Case>>,
    /// Make each case of heavy work so many times as large
    #[arg(long, default_value = "1", requires = "heavy")]
    scale: NonZero<usize>,
    /// Instead of the comparison, run mixed sizes, churn and restarts for so many minutes
    #[arg(long, value_name = "MINUTES")]
    soak: Option<NonZero<u64>>,
}

fn main() -> anyhow::Result<ExitCode> {
    // The members that it starts are this same program, so that one build serves.
    if std::env::args().nth(1).is_some_and(|command| command == "serve") {
        return Ok(zabra_cli::main());
    }
    let arguments = Arguments::parse();
    anyhow::ensure!(!cfg!(debug_assertions), "a debug build measures nothing of interest; add --release");
    system::allow_many_connections()?;
    match (&arguments.heavy, arguments.soak) {
        (Some(cases), _) => heavy::run(cases, arguments.scale.get())?,
        (None, Some(minutes)) => heavy::soak::run(Duration::from_mins(minutes.get()))?,
        (None, None) => compare(arguments)?,
    }
    Ok(ExitCode::SUCCESS)
}

#[tokio::main(flavor = "current_thread")]
async fn compare(arguments: Arguments) -> anyhow::Result<()> {
    for trial in &arguments.trials {
        trial.run(&arguments.systems).await?;
    }
    if arguments.trials.is_empty() {
        let columns =
            comparison::measure_in_turns(&arguments.systems, &arguments.parts, arguments.rounds).await?;
        print!("{}", report::table(&columns));
        if let Some(path) = arguments.plot {
            std::fs::write(path, report::plot(&columns)?)?;
        }
    }
    Ok(())
}

//! The `zabra` command: one more host of the [`zabra`] library, and the only place that prints, handles
//! signals or decides the exit status.

mod config;
mod dev;
mod process;
mod serve;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// ZooKeeper-compatible coordination, with no JVM.
#[derive(Parser)]
#[command(name = "zabra", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run three members on this machine, to try things out
    Dev(dev::Options),
    /// Run one member from a zoo.cfg
    Serve {
        /// The configuration file
        #[arg(long, short, value_name = "FILE")]
        config: PathBuf,
    },
    /// Print a new secret for an ensemble
    Secret,
}

/// Runs the command given on the command line.
pub fn main() -> ExitCode {
    match run(Arguments::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("zabra: {error:#}");
            ExitCode::FAILURE
        }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn run(arguments: Arguments) -> anyhow::Result<()> {
    match arguments.command {
        Command::Dev(options) => dev::run(options).await,
        Command::Serve { config } => serve::run(&config).await,
        Command::Secret => {
            println!("{}", zabra::generate_secret()?);
            Ok(())
        }
    }
}

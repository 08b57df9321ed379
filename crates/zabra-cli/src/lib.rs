//! The `zabra` command: one more host of the [`zabra`] library, and the only place that prints, handles
//! signals or decides the exit status.

mod backup;
mod bench;
mod config;
mod dev;
mod ensemble;
mod lock;
mod migrate;
mod output;
mod process;
mod remote;
mod serve;
mod shell;
mod znodes;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::config::Source;
use crate::output::Output;
use crate::remote::Remote;

/// glibc's allocator takes a fifth of the time of a pipelined write.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// ZooKeeper-compatible coordination, with no JVM.
#[derive(Parser)]
#[command(name = "zabra", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    remote: Remote,
    /// Print JSON instead of text
    #[arg(long, global = true, help_heading = "Global options")]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Run three members on this machine, to try things out
    Dev(dev::Options),
    /// Run one member
    Serve(Source),
    /// Print a new secret for an ensemble
    Secret,
    #[command(flatten)]
    Znodes(znodes::Command),
    /// Browse and edit the tree, with history and completion
    Shell,
    /// Run a command under a lock, and end it if the lock is lost
    Lock(lock::Options),
    #[command(flatten)]
    Ensemble(ensemble::Command),
    /// Save the whole tree to a file, while the ensemble runs
    Backup {
        /// Where to save it
        file: PathBuf,
    },
    /// Prepare an empty member to start a new ensemble from a backup
    Restore {
        /// The backup
        file: PathBuf,
        #[command(flatten)]
        source: Source,
    },
    /// Prepare a survivor to start a new ensemble, after a majority is lost for good
    Recover {
        #[command(flatten)]
        source: Source,
        /// Do it. Without this, only say what would be kept and what may be lost
        #[arg(long)]
        yes: bool,
    },
    /// Say of each key in a configuration whether it is honoured, unneeded or unsupported
    Check(Source),
    /// Say what would be imported from a ZooKeeper's data
    Import(migrate::ImportOptions),
    /// Measure an ensemble, of zabra or of ZooKeeper, under load
    Bench(bench::Options),
    /// Print a script that completes zabra's commands in a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

/// Runs the command given on the command line.
pub fn main() -> ExitCode {
    if let Some(status) = lock::become_command_if_asked() {
        return status;
    }
    match run(Arguments::parse()) {
        Ok(status) => status,
        // Whoever was reading, such as `head`, has seen enough.
        Err(error) if error.downcast_ref().is_some_and(output::is_broken_pipe) => ExitCode::SUCCESS,
        Err(error) => {
            output::complain(&error);
            ExitCode::FAILURE
        }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn run(Arguments { command, remote, json }: Arguments) -> anyhow::Result<ExitCode> {
    let output = &mut Output::new(json);
    match command {
        Command::Dev(options) => dev::run(options).await?,
        Command::Serve(source) => serve::run(&source).await?,
        Command::Secret => output.line(zabra::generate_secret()?)?,
        Command::Znodes(command) => {
            let client = remote.connect().await?;
            let outcome = command.run(&client, output).await;
            client.close().await;
            outcome?;
        }
        Command::Shell => shell::run(&remote, output).await?,
        Command::Lock(options) => return lock::run(options, &remote).await,
        Command::Ensemble(command) => command.run(&remote, output).await?,
        Command::Backup { file } => backup::save(&file, &remote, output).await?,
        Command::Restore { file, source } => backup::restore(&file, &source, output).await?,
        Command::Recover { source, yes } => backup::recover(&source, yes, output).await?,
        Command::Check(source) => migrate::check_config(&source, output)?,
        Command::Import(options) => migrate::check_import(options, output)?,
        Command::Bench(options) => bench::run(options, &remote, output).await?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "zabra", &mut script);
            std::io::stdout().write_all(&script)?;
        }
    }
    output.flush()?;
    Ok(ExitCode::SUCCESS)
}

//! `zabra lock`: a command that runs only while a lock is held.

use std::ffi::OsString;
use std::io::IsTerminal;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tokio::process::{Child, Command};
use tokio::time::timeout;
use zabra::recipes::Guard;

use crate::output;
use crate::process::StopSignals;
use crate::remote::Remote;

/// `EX_TEMPFAIL`: the lock was not had in time, or was lost.
const NO_LOCK: u8 = 75;

/// The first argument with which this program turns itself into the command.
const BECOME_COMMAND: &str = "--become-locked-command";

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The lock
    path: String,
    /// Give up, with status 75, after waiting so long
    #[arg(long, short, value_name = "SECONDS")]
    wait: Option<u64>,
    /// How long the lock outlives this process, if it dies or is cut off
    #[arg(long, value_name = "SECONDS", default_value_t = 10)]
    session_timeout: u64,
    /// The command. It finds the lock's fencing token in ZABRA_FENCING_TOKEN
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

/// The command is started through this program, which first asks the kernel to kill it with its parent.
/// Otherwise a `kill -9` of `zabra lock` would leave it running without the lock.
pub(crate) fn become_command_if_asked() -> Option<ExitCode> {
    let mut arguments = std::env::args_os().skip(1);
    arguments.next().filter(|first| first == BECOME_COMMAND)?;
    let program = arguments.next()?;
    #[cfg(target_os = "linux")]
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL)).ok()?;
    let error = std::process::Command::new(&program).args(arguments).exec();
    output::complain(&anyhow!("cannot run {}: {error}", program.display()));
    Some(ExitCode::from(127))
}

pub(crate) async fn run(options: Options, remote: &Remote) -> anyhow::Result<ExitCode> {
    let mut signals = StopSignals::catch()?;
    let client = remote.connect_with_timeout(Duration::from_secs(options.session_timeout)).await?;
    let outcome = async {
        let acquire = async {
            match options.wait {
                None => client.lock(&options.path).await.map(Some),
                Some(0) => client.try_lock(&options.path).await,
                Some(seconds) => {
                    timeout(Duration::from_secs(seconds), client.lock(&options.path)).await.ok().transpose()
                }
            }
        };
        let guard = tokio::select! {
            guard = acquire => guard?,
            () = signals.received() => bail!("stopped while waiting for the lock"),
        };
        let Some(guard) = guard else {
            output::complain(&anyhow!("{} is held by someone else", options.path));
            return Ok(ExitCode::from(NO_LOCK));
        };
        // A lost lock leaves a third of the timeout before anyone else can have it.
        supervise(&options.command, &guard, client.session_timeout() / 6, &mut signals).await
    };
    let outcome = outcome.await;
    client.close().await;
    outcome
}

/// The command, and unless it shares our terminal, all that it starts.
struct Job {
    child: Child,
    pid: Pid,
    is_group: bool,
}

impl Job {
    fn start(command: &[OsString], token: i64) -> anyhow::Result<Self> {
        let mut process = Command::new(std::env::current_exe()?);
        process.arg(BECOME_COMMAND).args(command).env("ZABRA_FENCING_TOKEN", token.to_string());
        // In a group of its own it could not read the terminal.
        let is_group = !std::io::stdin().is_terminal();
        if is_group {
            process.process_group(0);
        }
        let child = process.spawn()?;
        let pid =
            child.id().and_then(|id| Pid::from_raw(id as i32)).context("the command has no process id")?;
        Ok(Self { child, pid, is_group })
    }

    fn signal(&self, signal: Signal) {
        if self.is_group {
            _ = kill_process_group(self.pid, signal);
        } else if self.child.id().is_some() {
            _ = kill_process(self.pid, signal);
        }
    }
}

async fn supervise(
    command: &[OsString],
    guard: &Guard,
    grace: Duration,
    signals: &mut StopSignals,
) -> anyhow::Result<ExitCode> {
    let mut job = Job::start(command, guard.fencing_token())?;
    loop {
        tokio::select! {
            status = job.child.wait() => {
                let status = status?;
                return Ok(ExitCode::from(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8));
            }
            () = signals.received() => job.signal(Signal::TERM),
            () = guard.lost() => break,
        }
    }
    output::complain(&anyhow!("the lock is lost; ending the command"));
    job.signal(Signal::TERM);
    _ = timeout(grace, job.child.wait()).await;
    job.signal(Signal::KILL);
    job.child.wait().await?;
    Ok(ExitCode::from(NO_LOCK))
}

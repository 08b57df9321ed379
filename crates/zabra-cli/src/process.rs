//! The process-wide choices that the library leaves to its host.

use std::io::{IsTerminal, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing_subscriber::EnvFilter;

/// Sends logs to standard error, filtered by `RUST_LOG` or else at `level`, makes room for many clients,
/// and keeps the process small.
pub(crate) fn prepare_to_serve(level: &str) {
    // openraft reports every retry as an error; zabra reports what matters in its own words.
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| format!("{level},openraft=off").into());
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_target(false);
    logs.with_writer(std::io::stderr).with_ansi(std::io::stderr().is_terminal()).init();
    raise_descriptor_limit();
    tokio::spawn(give_back_free_memory());
}

/// mimalloc returns memory that has long been free only when it frees more. Without this, a member that falls
/// quiet after a burst of writes keeps some 25 MiB.
#[expect(unsafe_code, reason = "mimalloc has no safe binding for it")]
async fn give_back_free_memory() {
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        // SAFETY: it has no preconditions, and may be called on any thread at any time.
        unsafe { libmimalloc_sys::mi_collect(false) };
    }
}

/// The usual soft limit of 1024 is for programs that use `select`. The JVM raises it too.
pub(crate) fn raise_descriptor_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}

/// Ctrl-C and SIGTERM. Both are caught from the moment this exists.
pub(crate) struct StopSignals {
    interrupt: Signal,
    terminate: Signal,
}

impl StopSignals {
    pub(crate) fn catch() -> std::io::Result<Self> {
        Ok(Self { interrupt: signal(SignalKind::interrupt())?, terminate: signal(SignalKind::terminate())? })
    }

    pub(crate) async fn received(&mut self) {
        tokio::select! {
            _ = self.interrupt.recv() => {}
            _ = self.terminate.recv() => {}
        }
    }
}

/// Reads the secret in `path`, first making one if there is none. Of several processes that do so at
/// once, all get the same.
pub(crate) fn read_or_create_secret(path: &Path) -> anyhow::Result<Vec<u8>> {
    let create = || {
        let secret = zabra::generate_secret()?;
        let draft = path.with_extension(&zabra::generate_secret()?[..8]);
        let mut file = std::fs::File::options().write(true).create_new(true).mode(0o600).open(&draft)?;
        let written = writeln!(file, "{secret}").and_then(|()| file.sync_all());
        let linked = written.and_then(|()| std::fs::hard_link(&draft, path));
        std::fs::remove_file(&draft)?;
        anyhow::Ok(linked.or_else(|error| if path.exists() { Ok(()) } else { Err(error) })?)
    };
    if !path.exists() {
        create().with_context(|| format!("cannot create {}", path.display()))?;
    }
    std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

//! The nemesis's own clients. A workload's may all be elsewhere, or waiting, just when an answer is needed.

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock, Weak};
use std::thread;
use std::time::Duration;

use zabra_harness::{Client, request};
use zabra_types::Request;

/// How long each step of an attempt to sync may take. One lost in an election leaves time for more.
const ATTEMPT_PATIENCE: Duration = Duration::from_secs(3);
const RETRY_INTERVAL: Duration = Duration::from_millis(100);

/// A session that is far longer than an election, so that it needs no pings and gives its member no reason to hang up.
pub(crate) struct Probe(Client);

impl Probe {
    /// Waits for each answer, now and later, for `patience`.
    pub(crate) fn connect(member: SocketAddr, patience: Duration) -> anyhow::Result<Self> {
        Client::connect_with_patience(member, patience)
            .map(Self)
            .map_err(|error| anyhow::anyhow!("{error:?}"))
    }

    pub(crate) fn call(&mut self, request: Request) -> anyhow::Result<()> {
        let reply = self.0.try_call(request)?;
        anyhow::ensure!(reply.result.is_ok(), "the answer was {reply:?}");
        Ok(())
    }
}

impl Drop for Probe {
    fn drop(&mut self) {
        _ = self.0.send(&[Request::CloseSession]);
    }
}

/// Tries to sync through every member at once, since one that is cut off may never answer. The result comes
/// to hold the first member that succeeds, and dropping it ends the attempts.
pub(crate) fn sync_through_any(members: &[SocketAddr]) -> Arc<OnceLock<usize>> {
    let first: Arc<OnceLock<usize>> = Arc::default();
    for (member, &address) in members.iter().enumerate() {
        let first: Weak<OnceLock<usize>> = Arc::downgrade(&first);
        thread::spawn(move || {
            while first.strong_count() > 0 {
                let probe = Probe::connect(address, ATTEMPT_PATIENCE);
                if probe.and_then(|mut probe| probe.call(request::sync())).is_ok() {
                    first.upgrade().into_iter().for_each(|first| _ = first.set(member));
                    return;
                }
                thread::sleep(RETRY_INTERVAL);
            }
        });
    }
    first
}

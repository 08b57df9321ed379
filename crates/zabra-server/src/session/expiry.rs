//! The leader's housekeeping: it ends the sessions and the znodes whose time is up.

use std::sync::Arc;
use std::time::Duration;

use zabra_consensus::Role;
use zabra_host::task;
use zabra_host::time::{Instant, sleep, wall_clock_ms};
use zabra_store::records::{Command, encode_command};
use zabra_tree::{CLOSE_SLICE_ZNODES, Caller, NodeId, Tree, Txn};

use crate::Server;
use crate::session::renewal::{self, Isolation};

const SWEEP_INTERVAL: Duration = Duration::from_millis(50);

/// The most sessions that one sweep ends. They go into one log entry.
const MAX_PER_SWEEP: usize = 1000;

/// A leader that no quorum has confirmed for this long stops the sessions' clock.
const MAX_QUORUM_SILENCE: Duration = Duration::from_secs(1);

/// The most container and TTL znodes that are looked at in one step, and the most bytes in the log entry that follows it.
const REAPING_SLICE_ZNODES: usize = 1000;
const REAPING_SLICE_BYTES: usize = 1 << 20;

/// The term, if this member leads and serves. One that had sent its clients away gives all a fresh timeout.
fn term_as_leader(server: &Server) -> Option<u64> {
    let view = server.consensus.view();
    let view = view.borrow();
    (view.role == Role::Leader && server.is_serving()).then_some(view.term)
}

/// Enforces leases on every member, and on the leader expires sessions.
pub(crate) async fn watch_sessions(server: Arc<Server>) {
    // One proposal at a time, and out of the way of the sweeps: without a quorum it never returns.
    let mut proposal = task::spawn(async { true });
    let mut isolation = Isolation::new(Instant::now());
    loop {
        sleep(SWEEP_INTERVAL).await;
        server.replica.tidy_watches();
        let now = Instant::now();
        renewal::enforce(&server, isolation.count(server.silence(), now), now);
        let term = term_as_leader(&server);
        if term.is_some() && server.silence().is_none_or(|silence| silence > MAX_QUORUM_SILENCE) {
            server.replica.deadlines.lock().stand_still(now);
            continue;
        }
        let tree = server.replica.tree();
        let mut due = server.replica.deadlines.lock().sweep(term, tree.sessions(), now);
        let Some(term) = term.filter(|_| !due.is_empty() && proposal.is_finished()) else { continue };
        let mut commands = Vec::new();
        // The small ones come first, so that the end of a large session delays no lock's release.
        due.sort_by_cached_key(|(session, _)| tree.ephemeral_count(session.id));
        due.truncate(MAX_PER_SWEEP);
        let mut ephemerals = 0;
        for (session, txn) in due {
            if ephemerals >= CLOSE_SLICE_ZNODES {
                break;
            }
            if txn == Txn::CloseSession {
                ephemerals += tree.ephemeral_count(session.id);
            }
            if txn == Txn::CloseSession && !session.is_ending {
                tracing::info!(
                    "expiring session {:#x} after {} ms of silence",
                    session.id,
                    session.timeout_ms
                );
            }
            let caller = Caller { session: session.id, connection: session.connection, ..Caller::default() };
            encode_command(Command { version: tree.version(), caller, txns: vec![txn] }, &mut commands);
        }
        let consensus = server.consensus.clone();
        proposal = task::spawn(async move { consensus.propose_as_leader(term, commands).await });
    }
}

/// On the leader, deletes the container and TTL znodes whose time is up, and warns of soft quotas.
pub(crate) async fn reap(server: Arc<Server>) {
    loop {
        sleep(server.replica.settings.reap_interval).await;
        let Some(term) = term_as_leader(&server) else { continue };
        for path in server.replica.tree().over_soft_quota() {
            tracing::warn!("{path:?} is over its quota");
        }
        let mut next = Some(0);
        while let Some(first) = next {
            let mut commands = Vec::new();
            next = reap_slice(&server.replica.tree(), first, &mut commands);
            if commands.is_empty() {
                task::yield_now().await;
            } else if !server.consensus.propose_as_leader(term, commands).await {
                break;
            }
        }
    }
}

/// Adds the commands for some znodes from the slot `first` on, and returns the slot to go on from.
fn reap_slice(tree: &Tree, first: NodeId, commands: &mut Vec<u8>) -> Option<NodeId> {
    for (count, (slot, due)) in tree.reapable_from(first, wall_clock_ms()).enumerate() {
        if count == REAPING_SLICE_ZNODES || commands.len() >= REAPING_SLICE_BYTES {
            return Some(slot);
        }
        if let Some(path) = due {
            let txns = vec![Txn::Reap { path }];
            encode_command(Command { version: tree.version(), caller: Caller::default(), txns }, commands);
        }
    }
    None
}

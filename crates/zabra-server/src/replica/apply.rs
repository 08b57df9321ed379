//! The apply loop: it changes the tree, and tells connections what became of their requests.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use zabra_consensus::{Machine, Step, Summary};
use zabra_host::time::Instant;
use zabra_store::records::{Command, RecordError, decode_commands, decode_tree, encode_command, encode_tree};
use zabra_store::{PageReader, Pages};
use zabra_tree::{
    CONFIG_PATH, Caller, ConnectionId, Extent, FIRST_VERSION, Outcome, Session, Tree, Txn, Version,
};
use zabra_types::Code;

use crate::leases::deadlines::Deadlines;
use crate::replica::connection::Connection;
use crate::replica::{Replica, State};
use crate::request::context::Applied;
use crate::server_line::server_lines;

/// Which connection a session has, and the timeout that goes with it.
#[derive(Clone, Copy)]
struct Attached {
    connection: ConnectionId,
    timeout_ms: u32,
}

impl Attached {
    fn of(session: &Session) -> Self {
        Self { connection: session.connection, timeout_ms: session.timeout_ms }
    }
}

impl Replica {
    fn run_command(&self, state: &mut State, command: Command, time_ms: i64, is_own: bool) {
        let Command { version, caller, txns } = command;
        if version > state.applied.tree.version() {
            tracing::info!("the ensemble is at version {version}");
            state.applied.tree.raise_version(version);
        }
        let mut asker = is_own.then(|| state.connections.get(&caller.connection).cloned()).flatten();
        let mut changes = Vec::new();
        let mut replies = 0;
        let mut started = None;
        for txn in txns {
            let is_handshake = matches!(txn, Txn::OpenSession { .. } | Txn::ResumeSession { .. });
            let before =
                is_handshake.then(|| state.applied.tree.session(caller.session).map(Attached::of)).flatten();
            let outcome = state.applied.tree.apply(&caller, time_ms, txn, &mut changes);
            changes.drain(..).for_each(|change| state.announce(change));
            if is_handshake {
                self.deliver_events(state);
                self.finish_handshake(state, &caller, outcome, before);
                continue;
            }
            if outcome == Ok(Outcome::Ending) {
                self.begin_ending(state, caller.connection, is_own);
                continue;
            }
            if outcome == Ok(Outcome::Closed) {
                self.deadlines.lock().forget(caller.session);
                let own = state.connections.get(&caller.connection);
                asker = asker.or_else(|| own.filter(|own| own.pipeline.lock().awaits_end).cloned());
            }
            let is_over =
                matches!(outcome, Ok(Outcome::Closed) | Err(Code::SessionMoved | Code::SessionExpired));
            // Events go ahead of the reply, and of any request behind it, which might set or remove a watch.
            let is_affected = |asker: &Arc<Connection>| {
                state.announcements.concern(asker.id) || asker.pipeline.lock().has_deferred()
            };
            if !state.announcements.is_empty() && (is_over || asker.as_ref().is_some_and(is_affected)) {
                self.deliver_events(state);
            }
            if let Some((count, since)) = asker
                .as_ref()
                .and_then(|connection| connection.pipeline.lock().complete(outcome, self.context(state)))
            {
                replies += count;
                started = Some(since);
            }
            if is_over && let Some(connection) = state.connections.get(&caller.connection) {
                connection.close();
            }
        }
        if let Some((connection, since)) = asker.zip(started) {
            self.count_replies(&connection, &self.statistics.write_latency, replies, since);
            connection.wake.notify_one();
        }
    }

    /// A slice of a session's ephemerals is gone. Its client, if it asked for the end, is answered after the last.
    fn begin_ending(&self, state: &mut State, connection: ConnectionId, is_own: bool) {
        self.deliver_events(state);
        let Some(connection) = state.connections.get(&connection) else { return };
        let mut pipeline = connection.pipeline.lock();
        pipeline.awaits_end |= is_own && pipeline.is_leaving();
        if !pipeline.awaits_end {
            drop(pipeline);
            connection.close();
        }
    }

    /// `before` is how the session was attached until now, unless it is new.
    fn finish_handshake(
        &self,
        state: &State,
        caller: &Caller,
        outcome: Result<Outcome, Code>,
        before: Option<Attached>,
    ) {
        let session = outcome.and_then(|outcome| match outcome {
            Outcome::Attached(id) => state.applied.tree.session(id).cloned().ok_or(Code::SystemError),
            _ => Err(Code::SystemError),
        });
        if let Ok(session) = &session {
            let timeout_before = before.map_or(0, |before| before.timeout_ms);
            self.deadlines.lock().attach(session, timeout_before, Instant::now());
            if let Some(connection) = before.and_then(|before| state.connections.get(&before.connection)) {
                connection.close();
            }
        }
        if let Some(handshake) = self.attaching.lock().remove(&caller.connection) {
            _ = handshake.send(session);
        }
    }

    fn replace_tree(&self, tree: Tree) {
        let mut state = self.state.write();
        let earlier = state.applied.replace_tree(tree, &self.settings);
        state.connections.values().for_each(|connection| connection.close());
        self.attaching.lock().clear();
        *self.deadlines.lock() = Deadlines::new(Instant::now());
        // Freeing a large tree takes long, so it happens outside the lock.
        drop(state);
        drop(earlier);
    }

    fn freeze_extent(&self, extent: Extent) -> (Bytes, Pages<'static>) {
        encode_tree(self.state.write().applied.tree.freeze(extent))
    }
}

impl Machine for Replica {
    fn apply(&self, steps: Vec<Step>) -> Result<(), RecordError> {
        for step in steps {
            match step {
                Step::NewLeader => self.state.write().applied.tree.begin_epoch(),
                Step::Members { members, is_revision } => {
                    let mut state = self.state.write();
                    let mut changes = Vec::new();
                    state.applied.tree.set_config(&server_lines(&members), is_revision, &mut changes);
                    changes.into_iter().for_each(|change| state.announce(change));
                    self.deliver_events(&mut state);
                }
                Step::Commands { time_ms, is_own, payload } => {
                    let commands = decode_commands(payload)?;
                    let mut state = self.state.write();
                    commands
                        .into_iter()
                        .for_each(|command| self.run_command(&mut state, command, time_ms, is_own));
                    self.deliver_events(&mut state);
                }
            }
        }
        Ok(())
    }

    fn version_needed_for(&self, payload: Bytes) -> Result<Version, RecordError> {
        Ok(decode_commands(payload)?.iter().map(|command| command.version).fold(FIRST_VERSION, Version::max))
    }

    fn raise_command(&self, version: Version) -> Vec<u8> {
        let mut payload = Vec::new();
        encode_command(Command { version, caller: Caller::default(), txns: Vec::new() }, &mut payload);
        payload
    }

    fn config_version(&self) -> i64 {
        self.tree().node(CONFIG_PATH).map_or(0, |config| config.meta.mzxid)
    }

    fn freeze(&self) -> (Bytes, Pages<'static>) {
        self.freeze_extent(Extent::Whole)
    }

    fn freeze_changes(&self) -> (Bytes, Pages<'static>) {
        self.freeze_extent(Extent::Changed)
    }

    fn summary(&self) -> Summary {
        let State { applied: Applied { tree, .. }, connections, .. } = &*self.state.read();
        Summary {
            zxid: tree.zxid(),
            digest: tree.digest(),
            version: tree.version(),
            local_sessions: connections.len() as u64,
            stored_bytes: tree.stored_bytes(Extent::Whole),
            changed_bytes: tree.stored_bytes(Extent::Changed),
        }
    }

    fn max_data_bytes(&self) -> u64 {
        self.settings.max_data_bytes
    }

    fn limit_data(&self, bytes: u64) {
        self.data_limit.store(bytes, Ordering::Relaxed);
    }

    /// The changes in between are unknown, so every connection ends; clients catch up as they reconnect.
    fn restore(&self, head: Bytes, pages: PageReader<'_>) -> Result<(), RecordError> {
        // The earlier tree goes first, so that the member never needs room for two. Nothing is served from a blank one.
        let mut blank = Tree::default();
        blank.raise_version(self.tree().version());
        self.replace_tree(blank);
        self.replace_tree(decode_tree(head, pages)?);
        Ok(())
    }

    fn renew(&self, term: u64, sessions: &[i64]) -> Vec<i64> {
        let tree = self.tree();
        let mut deadlines = self.deadlines.lock();
        let now = Instant::now();
        let mut renews =
            |id| tree.session(id).is_some_and(|session| !session.is_ending) && deadlines.renew(id, term, now);
        sessions.iter().copied().filter(|&id| !renews(id)).collect()
    }
}

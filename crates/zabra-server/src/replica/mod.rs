//! The tree as this member has applied it, and the apply loop that tells connections what became of it.

pub(crate) mod events;

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::{Mutex, RwLock};
use tokio::sync::oneshot;
use zabra_consensus::{Histogram, Machine, ProposalQueue, Step, Summary};
use zabra_host::time::Instant;
use zabra_store::records::{Command, RecordError, decode_commands, decode_tree, encode_command, encode_tree};
use zabra_store::{PageReader, Pages};
use zabra_tree::{
    ByConnection, CONFIG_PATH, Caller, ConnectionId, Extent, FIRST_VERSION, History, Outcome, Session, Tree,
    Txn, Version, Watches,
};
use zabra_types::{Code, Zxid};

use crate::Settings;
use crate::admin::reconfig::ReconfigQueue;
use crate::admin::server_line::server_lines;
use crate::admin::statistics::{Refusals, Traffic};
use crate::net::connection::Connection;
use crate::session::expiry::Deadlines;
use crate::session::lease::Renewals;

/// One member's copy of the tree, with the watches and connections that hang on it.
pub struct Replica {
    pub(crate) settings: Settings,
    pub(crate) state: RwLock<State>,
    pub(crate) proposals: Arc<ProposalQueue>,
    pub(crate) renewals: Renewals,
    pub(crate) reconfigs: ReconfigQueue,
    pub(crate) deadlines: Mutex<Deadlines>,
    /// Handshakes that wait for their session to be attached.
    pub(crate) attaching: Mutex<ByConnection<oneshot::Sender<Result<Session, Code>>>>,
    pub(crate) traffic: Traffic,
    pub(crate) read_latency: Histogram,
    pub(crate) write_latency: Histogram,
    pub(crate) refusals: Refusals,
}

/// The apply loop holds this for writing while it changes the tree and queues the events and replies
/// that follow. A reader therefore never sees a change before its event is in line ahead of the reply.
pub(crate) struct State {
    pub(crate) tree: Tree,
    pub(crate) watches: Mutex<Watches>,
    /// The connections that wait to be told of the next entry in `history` for some path.
    pub(crate) stream_watches: Mutex<Watches>,
    pub(crate) history: History,
    pub(crate) connections: ByConnection<Arc<Connection>>,
}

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
    /// A replica with a new tree. It sends its clients' writes to `proposals`.
    pub fn new(settings: Settings, proposals: Arc<ProposalQueue>) -> Self {
        let (watches, stream_watches, history) =
            (Mutex::default(), Mutex::default(), new_history(0, &settings));
        Self {
            settings,
            state: RwLock::new(State {
                tree: Tree::default(),
                watches,
                stream_watches,
                history,
                connections: ByConnection::default(),
            }),
            reconfigs: ReconfigQueue::default(),
            proposals,
            renewals: Renewals::default(),
            deadlines: Mutex::new(Deadlines::new(Instant::now())),
            attaching: Mutex::default(),
            traffic: Traffic::default(),
            read_latency: Histogram::default(),
            write_latency: Histogram::default(),
            refusals: Refusals::default(),
        }
    }

    /// Forgets a connection that has ended, and its watches.
    pub(crate) fn detach(&self, link: &Connection) {
        link.close();
        let mut state = self.state.write();
        state.connections.remove(&link.id);
        state.watches.get_mut().remove_connection(link.id);
        state.stream_watches.get_mut().remove_connection(link.id);
    }

    pub(crate) fn count_replies(
        &self,
        link: &Connection,
        histogram: &Histogram,
        count: usize,
        started: Instant,
    ) {
        if count > 0 {
            let latency = started.elapsed();
            link.traffic.count_replies(count, latency);
            self.traffic.count_replies(count, latency);
            histogram.record(latency, count as u64);
        }
    }

    fn run_command(&self, state: &mut State, command: Command, time_ms: i64, is_own: bool) {
        let Command { version, caller, txns } = command;
        if version > state.tree.version() {
            tracing::info!("the ensemble is at version {version}");
            state.tree.raise_version(version);
        }
        let asker = is_own.then(|| state.connections.get(&caller.connection).cloned()).flatten();
        let (mut changes, mut replies, mut started) = (Vec::new(), 0, None);
        for txn in txns {
            let is_handshake = matches!(txn, Txn::OpenSession { .. } | Txn::ResumeSession { .. });
            let before = is_handshake.then(|| state.tree.session(caller.session).map(Attached::of)).flatten();
            let outcome = state.tree.apply(&caller, time_ms, txn, &mut changes);
            changes.drain(..).for_each(|change| self.announce(state, change));
            if is_handshake {
                self.finish_handshake(state, &caller, outcome, before);
                continue;
            }
            if outcome == Ok(Outcome::Closed) {
                self.deadlines.lock().forget(caller.session);
            }
            let is_over =
                matches!(outcome, Ok(Outcome::Closed) | Err(Code::SessionMoved | Code::SessionExpired));
            if let Some((count, since)) =
                asker.as_ref().and_then(|link| link.pipeline.lock().complete(outcome, self, state))
            {
                (replies, started) = (replies + count, Some(since));
            }
            if is_over && let Some(link) = state.connections.get(&caller.connection) {
                link.close();
            }
        }
        if let Some((link, since)) = asker.zip(started) {
            self.count_replies(&link, &self.write_latency, replies, since);
            link.wake.notify_one();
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
            Outcome::Attached(session) => Ok(session),
            _ => Err(Code::SystemError),
        });
        if let Ok(session) = &session {
            let timeout_before = before.map_or(0, |before| before.timeout_ms);
            self.deadlines.lock().attach(session, timeout_before, Instant::now());
            if let Some(link) = before.and_then(|before| state.connections.get(&before.connection)) {
                link.close();
            }
        }
        if let Some(handshake) = self.attaching.lock().remove(&caller.connection) {
            _ = handshake.send(session);
        }
    }

    fn freeze_extent(&self, extent: Extent) -> (Bytes, Pages<'static>) {
        encode_tree(self.state.write().tree.freeze(extent))
    }
}

fn new_history(zxid: Zxid, settings: &Settings) -> History {
    History::new(zxid, settings.history_changes, settings.history_bytes)
}

impl Machine for Replica {
    fn apply(&self, steps: Vec<Step>) -> Result<(), RecordError> {
        for step in steps {
            match step {
                Step::NewLeader => self.state.write().tree.begin_epoch(),
                Step::Members(members) => {
                    let (mut state, mut changes) = (self.state.write(), Vec::new());
                    state.tree.set_config(&server_lines(&members), &mut changes);
                    changes.into_iter().for_each(|change| self.announce(&mut state, change));
                }
                Step::Commands { time_ms, is_own, payload } => {
                    let commands = decode_commands(payload)?;
                    let mut state = self.state.write();
                    commands
                        .into_iter()
                        .for_each(|command| self.run_command(&mut state, command, time_ms, is_own));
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
        self.state.read().tree.node(CONFIG_PATH).map_or(0, |config| config.meta.mzxid)
    }

    fn freeze(&self) -> (Bytes, Pages<'static>) {
        self.freeze_extent(Extent::Whole)
    }

    fn freeze_changes(&self) -> (Bytes, Pages<'static>) {
        self.freeze_extent(Extent::Changed)
    }

    fn summary(&self) -> Summary {
        let State { tree, connections, .. } = &*self.state.read();
        Summary {
            zxid: tree.zxid(),
            digest: tree.digest(),
            version: tree.version(),
            local_sessions: connections.len() as u64,
            stored_bytes: tree.stored_bytes(Extent::Whole),
            changed_bytes: tree.stored_bytes(Extent::Changed),
        }
    }

    /// The changes in between are unknown, so every connection ends; clients catch up as they reconnect.
    fn restore(&self, head: Bytes, pages: PageReader<'_>) -> Result<(), RecordError> {
        let mut tree = decode_tree(head, pages)?;
        let mut state = self.state.write();
        state.history = new_history(tree.zxid(), &self.settings);
        std::mem::swap(&mut state.tree, &mut tree);
        state.connections.values().for_each(|link| link.close());
        self.attaching.lock().clear();
        *self.deadlines.lock() = Deadlines::new(Instant::now());
        drop(state);
        Ok(())
    }

    fn renew(&self, term: u64, sessions: &[i64]) -> Vec<i64> {
        let state = self.state.read();
        let (mut deadlines, now) = (self.deadlines.lock(), Instant::now());
        let mut renews = |id| state.tree.session(id).is_some() && deadlines.renew(id, term, now);
        sessions.iter().copied().filter(|&id| !renews(id)).collect()
    }
}

//! The tree as this member has applied it, with the watches and connections that hang on it.

mod apply;
pub(crate) mod connection;
mod events;
pub(crate) mod reconfigs;
pub(crate) mod renewals;
mod requests;

use std::sync::Arc;

use parking_lot::{MappedRwLockReadGuard, Mutex, RwLock, RwLockReadGuard};
use tokio::sync::oneshot;
use zabra_consensus::{Histogram, ProposalQueue};
use zabra_host::time::Instant;
use zabra_tree::{ByConnection, Session, Tree};
use zabra_types::{Code, SessionId};

use crate::Settings;
use crate::leases::deadlines::Deadlines;
use crate::replica::connection::Connection;
use crate::replica::reconfigs::ReconfigQueue;
use crate::replica::renewals::Renewals;
use crate::request::context::{Applied, Context};
use crate::statistics::Statistics;

/// One member's copy of the tree, with the watches and connections that hang on it.
pub struct Replica {
    state: RwLock<State>,
    pub(crate) settings: Settings,
    pub(crate) proposals: Arc<ProposalQueue>,
    pub(crate) renewals: Renewals,
    pub(crate) reconfigs: ReconfigQueue,
    pub(crate) deadlines: Mutex<Deadlines>,
    /// Handshakes that wait for their session to be attached.
    pub(crate) attaching: Mutex<ByConnection<oneshot::Sender<Result<Session, Code>>>>,
    pub(crate) statistics: Statistics,
}

/// The apply loop holds this for writing while it changes the tree and queues the events and replies
/// that follow. A reader therefore never sees a change before its event is in line ahead of the reply.
struct State {
    applied: Applied,
    connections: ByConnection<Arc<Connection>>,
}

impl Replica {
    /// A replica with a new tree. It sends its clients' writes to `proposals`.
    pub fn new(settings: Settings, proposals: Arc<ProposalQueue>) -> Self {
        Self {
            state: RwLock::new(State {
                applied: Applied::new(&settings),
                connections: ByConnection::default(),
            }),
            settings,
            proposals,
            renewals: Renewals::default(),
            reconfigs: ReconfigQueue::default(),
            deadlines: Mutex::new(Deadlines::new(Instant::now())),
            attaching: Mutex::default(),
            statistics: Statistics::default(),
        }
    }

    /// Nothing is applied while this is held, and its holder must ask for no other part of the replica's state.
    pub(crate) fn tree(&self) -> MappedRwLockReadGuard<'_, Tree> {
        RwLockReadGuard::map(self.state.read(), |state| &state.applied.tree)
    }

    /// The connections that have a session. It is held on the same terms as the [tree](Self::tree).
    pub(crate) fn connections(&self) -> MappedRwLockReadGuard<'_, ByConnection<Arc<Connection>>> {
        RwLockReadGuard::map(self.state.read(), |state| &state.connections)
    }

    pub(crate) fn watch_count(&self) -> usize {
        self.state.read().applied.watches.lock().count()
    }

    /// Calls `visit` with each watched path and each session that watches it.
    pub(crate) fn for_each_watch(&self, mut visit: impl FnMut(&str, SessionId)) {
        let State { applied, connections } = &*self.state.read();
        for (path, watcher) in applied.watches.lock().iter() {
            if let Some(connection) = connections.get(&watcher) {
                visit(path, connection.session);
            }
        }
    }

    /// Takes a connection on if `is_due` holds, with nothing applied in between. Says whether it has.
    pub(crate) fn attach_if(&self, connection: &Arc<Connection>, is_due: impl FnOnce(&Tree) -> bool) -> bool {
        let mut state = self.state.write();
        let is_due = is_due(&state.applied.tree);
        if is_due {
            state.connections.insert(connection.id, connection.clone());
        }
        is_due
    }

    /// Forgets a connection that has ended, and its watches.
    pub(crate) fn detach(&self, connection: &Connection) {
        connection.close();
        let mut state = self.state.write();
        state.connections.remove(&connection.id);
        state.applied.watches.get_mut().remove_connection(connection.id);
        state.applied.stream_watches.get_mut().remove_connection(connection.id);
    }

    fn context<'a>(&'a self, state: &'a State) -> Context<'a> {
        Context { applied: &state.applied, settings: &self.settings, refusals: &self.statistics.refusals }
    }

    fn count_replies(&self, connection: &Connection, histogram: &Histogram, count: usize, started: Instant) {
        if count > 0 {
            let latency = started.elapsed();
            connection.traffic.count_replies(count, latency);
            self.statistics.traffic.count_replies(count, latency);
            histogram.record(latency, count as u64);
        }
    }
}

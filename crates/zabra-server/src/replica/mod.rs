//! The tree as this member has applied it, with the watches and connections that hang on it.

mod announcements;
mod apply;
pub(crate) mod connection;
mod events;
pub(crate) mod long_reads;
pub(crate) mod reconfigs;
pub(crate) mod renewals;
mod requests;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::{MappedRwLockReadGuard, Mutex, RwLock, RwLockReadGuard};
use tokio::sync::oneshot;
use zabra_consensus::{Histogram, ProposalQueue};
use zabra_host::time::Instant;
use zabra_tree::{ByConnection, Session, Tree, Watches};
use zabra_types::Code;

use crate::Settings;
use crate::leases::deadlines::Deadlines;
use crate::replica::announcements::Announcements;
use crate::replica::connection::Connection;
use crate::replica::long_reads::LongReadQueue;
use crate::replica::reconfigs::ReconfigQueue;
use crate::replica::renewals::Renewals;
use crate::request::context::{Applied, Context};
use crate::statistics::Statistics;

/// One member's copy of the tree, with the watches and connections that hang on it.
pub struct Replica {
    state: RwLock<State>,
    pub(crate) settings: Settings,
    /// The size of the tree at which some member has no more room.
    data_limit: AtomicU64,
    pub(crate) proposals: Arc<ProposalQueue>,
    pub(crate) renewals: Renewals,
    pub(crate) reconfigs: ReconfigQueue,
    pub(crate) deadlines: Mutex<Deadlines>,
    /// Handshakes that wait for their session to be attached.
    pub(crate) attaching: Mutex<ByConnection<oneshot::Sender<Result<Session, Code>>>>,
    pub(crate) statistics: Statistics,
    long_reads: LongReadQueue,
}

/// The apply loop holds this for writing while it changes the tree and queues the events and replies
/// that follow. A reader therefore never sees a change before its event is in line ahead of the reply.
struct State {
    applied: Applied,
    connections: ByConnection<Arc<Connection>>,
    /// It has nothing for anyone whenever the lock is free.
    announcements: Announcements,
}

impl Replica {
    /// A replica with a new tree. It sends its clients' writes to `proposals`.
    pub fn new(settings: Settings, proposals: Arc<ProposalQueue>) -> Self {
        Self {
            state: RwLock::new(State {
                applied: Applied::new(&settings),
                connections: ByConnection::default(),
                announcements: Announcements::default(),
            }),
            data_limit: AtomicU64::new(settings.max_data_bytes),
            settings,
            proposals,
            renewals: Renewals::default(),
            reconfigs: ReconfigQueue::default(),
            deadlines: Mutex::new(Deadlines::new(Instant::now())),
            attaching: Mutex::default(),
            statistics: Statistics::default(),
            long_reads: LongReadQueue::default(),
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

    /// Looks at the watches. `look` must be quick, and must ask for no other part of the replica's state.
    pub(crate) fn with_watches<T>(&self, look: impl FnOnce(&Watches) -> T) -> T {
        look(&self.state.read().applied.watches.lock())
    }

    /// Removes a slice of the watches that ended connections have left.
    pub(crate) fn tidy_watches(&self) {
        let applied = &self.state.read().applied;
        applied.watches.lock().tidy();
        applied.stream_watches.lock().tidy();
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

    pub(crate) fn data_limit(&self) -> u64 {
        self.data_limit.load(Ordering::Relaxed)
    }

    fn context<'a>(&'a self, state: &'a State) -> Context<'a> {
        Context {
            applied: &state.applied,
            settings: &self.settings,
            data_limit: self.data_limit(),
            refusals: &self.statistics.refusals,
        }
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

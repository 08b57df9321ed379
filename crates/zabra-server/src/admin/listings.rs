//! The listings that grow with the watches or the ephemerals. They are made off the async threads, and hold the replica
//! only for a slice at a time, so a listing is not a picture of one instant.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use zabra_host::task::{TaskError, blocking};
use zabra_tree::{ConnectionId, NodeId};
use zabra_types::SessionId;

use crate::Server;

/// The most ephemerals that are read without letting go of the tree.
const EPHEMERALS_SLICE: usize = 4096;

/// Sorted lists under sorted headings.
pub(crate) type Groups<K, V> = BTreeMap<K, BTreeSet<V>>;

/// What `wchs` shows.
pub(crate) struct WatchTotals {
    pub(crate) connections: usize,
    pub(crate) paths: usize,
    pub(crate) watches: usize,
}

/// Whether the command with this four-letter word is such a listing.
pub(crate) fn is_long(word: &str) -> bool {
    matches!(word, "wchc" | "wchp" | "dump")
}

impl Server {
    /// Runs `list` off the async threads, after any other listing.
    pub(crate) async fn make_listing<T: Send + 'static>(
        self: &Arc<Self>,
        list: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> Result<T, TaskError> {
        let turn = self.listing_turn.clone().lock_owned().await;
        let server = self.clone();
        let list_in_turn = move || {
            let _turn = turn;
            list(&server)
        };
        blocking(list_in_turn).await
    }

    pub(crate) fn watch_totals(&self) -> WatchTotals {
        self.replica.with_watches(|watches| WatchTotals {
            connections: watches.connections().count(),
            paths: watches.path_count(),
            watches: watches.count(),
        })
    }

    /// Each session that has watches, with their paths. One connection is a slice.
    fn watchers(&self) -> impl Iterator<Item = (SessionId, Vec<Arc<str>>)> {
        let connections: Vec<ConnectionId> =
            self.replica.with_watches(|watches| watches.connections().collect());
        connections.into_iter().filter_map(|id| {
            let session = self.replica.connections().get(&id)?.session;
            Some((session, self.replica.with_watches(|watches| watches.paths_of(id))))
        })
    }

    pub(crate) fn watches_by_session(&self) -> Groups<SessionId, Arc<str>> {
        self.watchers().map(|(session, paths)| (session, BTreeSet::from_iter(paths))).collect()
    }

    pub(crate) fn watches_by_path(&self) -> Groups<Arc<str>, SessionId> {
        let mut groups = Groups::new();
        for (session, paths) in self.watchers() {
            paths.into_iter().for_each(|path| _ = groups.entry(path).or_default().insert(session));
        }
        groups
    }

    pub(crate) fn ephemerals_by_session(&self) -> Groups<SessionId, Arc<str>> {
        let sessions: Vec<SessionId> = self.replica.tree().sessions().map(|session| session.id).collect();
        let mut groups = Groups::new();
        for session in sessions {
            let mut first = Some(0);
            while let Some(slot) = first {
                let slice: Vec<(NodeId, String)> =
                    self.replica.tree().ephemerals_from(session, slot).take(EPHEMERALS_SLICE).collect();
                first = slice.last().map(|(last, _)| last + 1);
                slice
                    .into_iter()
                    .for_each(|(_, path)| _ = groups.entry(session).or_default().insert(path.into()));
            }
        }
        groups
    }
}

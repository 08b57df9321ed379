//! One member's watches. They belong to connections and are not replicated.

use std::collections::BTreeMap;
use std::sync::Arc;

use hashbrown::{HashMap, HashSet, hash_set};
use zabra_types::{Code, EventKind, WatchKind};

use crate::ConnectionId;
use crate::by_path::ByPath;

/// A map whose order depends on nothing but its history, so that a simulated run can be replayed. Its hash needs no
/// secret key, since no client chooses a connection's id.
pub type ByConnection<T> = HashMap<ConnectionId, T, foldhash::fast::FixedState>;

/// How much memory watches may take.
struct Limits {
    /// Those of one connection.
    each: usize,
    /// Those of all connections.
    all: usize,
    /// What a connection may have even then, so that the greedy cannot lock the modest out.
    assured: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { each: 256 << 20, all: 4 << 30, assured: 64 << 10 }
    }
}

/// Roughly what the tables spend on a watch, beside its path.
const WATCH_OVERHEAD_BYTES: usize = 200;

/// The most watches of ended connections that one call removes.
const TIDY_SLICE: usize = 10_000;

/// A set of [`WatchKind`]s.
type Kinds = u8;
const DATA: Kinds = 1;
const CHILDREN: Kinds = 2;
const PERSISTENT: Kinds = 4;
const RECURSIVE: Kinds = 8;

fn kinds_of(kind: WatchKind) -> Kinds {
    match kind {
        WatchKind::Data => DATA,
        WatchKind::Children => CHILDREN,
        WatchKind::Persistent => PERSISTENT,
        WatchKind::Recursive => RECURSIVE,
        WatchKind::Any => DATA | CHILDREN | PERSISTENT | RECURSIVE,
    }
}

/// Who watches what.
#[derive(Default)]
pub struct Watches {
    by_path: ByPath<ByConnection<Kinds>>,
    by_connection: ByConnection<Watched>,
    /// How many recursive watches have a path of each length. Only ancestors of those lengths are looked up.
    recursive_lengths: BTreeMap<usize, usize>,
    /// The paths that ended connections still have watches on.
    abandoned: Vec<(ConnectionId, hash_set::IntoIter<Arc<str>>)>,
    count: usize,
    bytes: usize,
    limits: Limits,
}

#[derive(Default)]
struct Watched {
    paths: HashSet<Arc<str>>,
    bytes: usize,
}

impl Watches {
    /// How many watches are set.
    pub fn count(&self) -> usize {
        self.count
    }

    /// How many paths are watched.
    pub fn path_count(&self) -> usize {
        self.by_path.len()
    }

    /// The connections that have a watch.
    pub fn connections(&self) -> impl Iterator<Item = ConnectionId> {
        self.by_connection
            .iter()
            .filter(|(_, watched)| !watched.paths.is_empty())
            .map(|(&connection, _)| connection)
    }

    /// The paths that a connection watches, in no order.
    pub fn paths_of(&self, connection: ConnectionId) -> Vec<Arc<str>> {
        self.by_connection
            .get(&connection)
            .map_or_else(Vec::new, |watched| watched.paths.iter().cloned().collect())
    }

    /// Sets a watch, unless the connection or the member has too many.
    pub fn add(&mut self, connection: ConnectionId, path: &str, kind: WatchKind) -> Result<(), Code> {
        let watched = self.by_connection.entry(connection).or_default();
        let shard = self.by_path.shard_mut(path);
        let path: Arc<str> = shard.get_key_value(path).map_or_else(|| path.into(), |(key, _)| key.clone());
        if !watched.paths.contains(&path) {
            let Limits { each, all, assured } = self.limits;
            if watched.bytes >= if self.bytes < all { each } else { assured } {
                return Err(Code::QuotaExceeded);
            }
            watched.bytes += path.len() + WATCH_OVERHEAD_BYTES;
            self.bytes += path.len() + WATCH_OVERHEAD_BYTES;
            watched.paths.insert(path.clone());
        }
        let length = path.len();
        let held = shard.entry(path).or_default().entry(connection).or_default();
        let added = kinds_of(kind) & !*held;
        *held |= added;
        self.count += added.count_ones() as usize;
        if added & RECURSIVE != 0 {
            *self.recursive_lengths.entry(length).or_default() += 1;
        }
        Ok(())
    }

    /// Whether the connection has such a watch.
    pub fn contains(&self, connection: ConnectionId, path: &str, kind: WatchKind) -> bool {
        let held = self.by_path.shard(path).get(path).and_then(|watchers| watchers.get(&connection));
        held.is_some_and(|held| held & kinds_of(kind) != 0)
    }

    /// Removes such watches, and says whether there were any.
    pub fn remove(&mut self, connection: ConnectionId, path: &str, kind: WatchKind) -> bool {
        self.clear(connection, path, kinds_of(kind))
    }

    /// Removes the watches of a connection that has ended. If they are many, it leaves most to [`Self::tidy`].
    pub fn remove_connection(&mut self, connection: ConnectionId) {
        if let Some(watched) = self.by_connection.remove(&connection) {
            self.abandoned.push((connection, watched.paths.into_iter()));
            self.remove_from_last_abandoned(TIDY_SLICE);
        }
    }

    /// Removes a slice of the watches that ended connections have left.
    pub fn tidy(&mut self) {
        let mut allowed = TIDY_SLICE;
        while allowed > 0 && !self.abandoned.is_empty() {
            allowed -= self.remove_from_last_abandoned(allowed);
        }
    }

    /// Says how many paths it has dealt with.
    fn remove_from_last_abandoned(&mut self, at_most: usize) -> usize {
        let Some((connection, mut paths)) = self.abandoned.pop() else { return 0 };
        let count = paths.len().min(at_most);
        for path in paths.by_ref().take(count) {
            self.remove(connection, &path, WatchKind::Any);
        }
        if paths.len() > 0 {
            self.abandoned.push((connection, paths));
        }
        count
    }

    fn clear(&mut self, connection: ConnectionId, path: &str, kinds: Kinds) -> bool {
        let shard = self.by_path.shard_mut(path);
        let Some(watchers) = shard.get_mut(path) else { return false };
        let Some(held) = watchers.get_mut(&connection) else { return false };
        let removed = *held & kinds;
        *held &= !kinds;
        if *held == 0 {
            watchers.remove(&connection);
            if watchers.is_empty() {
                shard.remove(path);
            }
            self.bytes -= path.len() + WATCH_OVERHEAD_BYTES;
            if let Some(watched) = self.by_connection.get_mut(&connection) {
                watched.paths.remove(path);
                watched.bytes -= path.len() + WATCH_OVERHEAD_BYTES;
            }
        }
        self.count -= removed.count_ones() as usize;
        if removed & RECURSIVE != 0
            && let Some(count) = self.recursive_lengths.remove(&path.len())
            && count > 1
        {
            self.recursive_lengths.insert(path.len(), count - 1);
        }
        removed != 0
    }

    /// The connections whose watch on this very path an event fires, each once. Their one-shot watches are used up.
    pub fn fire(&mut self, kind: EventKind, path: &str) -> Vec<ConnectionId> {
        let (one_shot, lasting) = match kind {
            EventKind::Created | EventKind::DataChanged => (DATA, PERSISTENT | RECURSIVE),
            EventKind::Deleted => (DATA | CHILDREN, PERSISTENT | RECURSIVE),
            EventKind::ChildrenChanged => (CHILDREN, PERSISTENT),
        };
        let told: Vec<ConnectionId> = self.watchers(path, one_shot | lasting).collect();
        for &connection in &told {
            self.clear(connection, path, one_shot);
        }
        told
    }

    /// Whether anyone watches `path`, or an ancestor that might be watched recursively.
    pub fn may_fire(&self, path: &str) -> bool {
        self.count > 0
            && self
                .recursive_above(path)
                .chain([path])
                .any(|path| self.by_path.shard(path).contains_key(path))
    }

    /// The connections that have such a watch.
    pub fn watchers_of(&self, path: &str, kind: WatchKind) -> impl Iterator<Item = ConnectionId> {
        self.watchers(path, kinds_of(kind))
    }

    /// The ancestors of `path` that may have a recursive watch.
    pub fn recursive_above<'a>(&self, path: &'a str) -> impl Iterator<Item = &'a str> {
        let lengths = self.recursive_lengths.range(1..path.len().max(1)).map(|(&length, _)| length);
        lengths.filter(|&length| length == 1 || path.as_bytes()[length] == b'/').map(|length| &path[..length])
    }

    fn watchers(&self, path: &str, kinds: Kinds) -> impl Iterator<Item = ConnectionId> {
        let watchers = self.by_path.shard(path).get(path).into_iter().flatten();
        watchers.filter(move |(_, held)| *held & kinds != 0).map(|(&connection, _)| connection)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many more watches `connection` is given.
    fn fill(watches: &mut Watches, connection: ConnectionId) -> usize {
        let first = watches.count();
        (first..)
            .take_while(|name| watches.add(connection, &format!("/{name:03}"), WatchKind::Data).is_ok())
            .count()
    }

    #[test]
    fn the_many_watches_of_an_ended_connection_go_a_slice_at_a_time() {
        let mut watches = Watches::default();
        for name in 0..2 * TIDY_SLICE + 1 {
            watches.add(1, &format!("/{name}"), WatchKind::Data).unwrap();
        }
        watches.remove_connection(1);
        assert_eq!((watches.count(), watches.connections().count()), (TIDY_SLICE + 1, 0));
        watches.tidy();
        assert_eq!(watches.count(), 1);
        watches.tidy();
        assert_eq!((watches.count(), watches.path_count(), watches.bytes), (0, 0, 0));
    }

    #[test]
    fn greedy_connections_are_refused_and_modest_ones_are_not() {
        let watch = WATCH_OVERHEAD_BYTES + "/000".len();
        let limits = Limits { each: 10 * watch, all: 15 * watch, assured: 2 * watch };
        let mut watches = Watches { limits, ..Watches::default() };
        assert_eq!([1, 2, 3].map(|connection| fill(&mut watches, connection)), [10, 5, 2]);
        watches.remove_connection(1);
        assert_eq!(fill(&mut watches, 4), 8);
    }
}

//! One member's watches. They belong to connections and are not replicated.

use std::collections::BTreeMap;
use std::sync::Arc;

use hashbrown::{HashMap, HashSet};
use zabra_types::{Code, EventKind, WatchKind};

use crate::ConnectionId;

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
    by_path: HashMap<Arc<str>, ByConnection<Kinds>>,
    by_connection: ByConnection<Watched>,
    /// How many recursive watches have a path of each length. Only ancestors of those lengths are looked up.
    recursive_lengths: BTreeMap<usize, usize>,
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

    /// Every watched path, with each connection that watches it.
    pub fn iter(&self) -> impl Iterator<Item = (&str, ConnectionId)> {
        self.by_path
            .iter()
            .flat_map(|(path, watchers)| watchers.keys().map(|&connection| (&**path, connection)))
    }

    /// Sets a watch, unless the connection or the member has too many.
    pub fn add(&mut self, connection: ConnectionId, path: &str, kind: WatchKind) -> Result<(), Code> {
        let watched = self.by_connection.entry(connection).or_default();
        let path: Arc<str> =
            self.by_path.get_key_value(path).map_or_else(|| path.into(), |(key, _)| key.clone());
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
        let held = self.by_path.entry(path).or_default().entry(connection).or_default();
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
        let held = self.by_path.get(path).and_then(|watchers| watchers.get(&connection));
        held.is_some_and(|held| held & kinds_of(kind) != 0)
    }

    /// Removes such watches, and says whether there were any.
    pub fn remove(&mut self, connection: ConnectionId, path: &str, kind: WatchKind) -> bool {
        self.clear(connection, path, kinds_of(kind))
    }

    /// Removes all of a connection's watches.
    pub fn remove_connection(&mut self, connection: ConnectionId) {
        for path in self.by_connection.remove(&connection).unwrap_or_default().paths {
            self.remove(connection, &path, WatchKind::Any);
        }
    }

    fn clear(&mut self, connection: ConnectionId, path: &str, kinds: Kinds) -> bool {
        let Some(watchers) = self.by_path.get_mut(path) else { return false };
        let Some(held) = watchers.get_mut(&connection) else { return false };
        let removed = *held & kinds;
        *held &= !kinds;
        if *held == 0 {
            watchers.remove(&connection);
            if watchers.is_empty() {
                self.by_path.remove(path);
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

    /// The connections to tell of an event, each once. Their matching one-shot watches are used up.
    pub fn fire(&mut self, kind: EventKind, path: &str) -> Vec<ConnectionId> {
        if self.count == 0 {
            return Vec::new();
        }
        let (one_shot, lasting) = match kind {
            EventKind::Created | EventKind::DataChanged => (DATA, PERSISTENT | RECURSIVE),
            EventKind::Deleted => (DATA | CHILDREN, PERSISTENT | RECURSIVE),
            EventKind::ChildrenChanged => (CHILDREN, PERSISTENT),
        };
        let mut told: Vec<ConnectionId> = self.watchers(path, one_shot | lasting).collect();
        for &connection in &told {
            self.clear(connection, path, one_shot);
        }
        if lasting & RECURSIVE != 0 && !self.recursive_lengths.is_empty() {
            told.extend(self.recursive_above(path).flat_map(|ancestor| self.watchers(ancestor, RECURSIVE)));
            told.sort_unstable();
            told.dedup();
        }
        told
    }

    /// The ancestors of `path` that may have a recursive watch.
    pub fn recursive_above<'a>(&self, path: &'a str) -> impl Iterator<Item = &'a str> {
        let lengths = self.recursive_lengths.range(1..path.len().max(1)).map(|(&length, _)| length);
        lengths.filter(|&length| length == 1 || path.as_bytes()[length] == b'/').map(|length| &path[..length])
    }

    fn watchers(&self, path: &str, kinds: Kinds) -> impl Iterator<Item = ConnectionId> {
        let watchers = self.by_path.get(path).into_iter().flatten();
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
    fn greedy_connections_are_refused_and_modest_ones_are_not() {
        let watch = WATCH_OVERHEAD_BYTES + "/000".len();
        let limits = Limits { each: 10 * watch, all: 15 * watch, assured: 2 * watch };
        let mut watches = Watches { limits, ..Watches::default() };
        assert_eq!([1, 2, 3].map(|connection| fill(&mut watches, connection)), [10, 5, 2]);
        watches.remove_connection(1);
        assert_eq!(fill(&mut watches, 4), 8);
    }
}

//! The events of one log entry, gathered so that each is encoded once, however many connections get it.
//!
//! A *run* is the events that some connections get together, in order and already encoded. Each recursively watched
//! path has one. A connection that watches one subtree is handed that run whole, so its share of the work does not
//! grow with the number of events.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use hashbrown::HashMap;
use zabra_tree::{AclList, ByConnection, Caller, ConnectionId, Watches};
use zabra_types::{EventKind, Permissions, WatchEvent, WatchKind};

use crate::request::reply_sink::Events;

/// The run of all events that go to some connection in particular.
const DIRECT_RUN: usize = 0;

#[derive(Default)]
pub(super) struct Announcements {
    runs: Vec<Run>,
    runs_by_root: HashMap<String, usize>,
    audience: ByConnection<Hearing>,
    next_number: usize,
}

/// What one connection gets.
#[derive(Default)]
struct Hearing {
    /// Places in the direct run.
    direct: Vec<usize>,
    whole_runs: Vec<usize>,
}

#[derive(Default)]
struct Run {
    /// Each event's place among all that were gathered.
    numbers: Vec<usize>,
    events: Vec<Arc<WatchEvent>>,
    /// Where each event's frame ends.
    ends: Vec<usize>,
    frames: Vec<u8>,
    /// The places from which on events need the right to read under this ACL, or under none.
    guards: Vec<(usize, Option<Arc<AclList>>)>,
    /// Each ACL among the guards, once, by its address.
    acls: HashMap<usize, Arc<AclList>>,
}

impl Run {
    fn push(&mut self, number: usize, event: &Arc<WatchEvent>, acl: Option<&Arc<AclList>>) {
        let is_guarded_alike = |(_, last): &(usize, Option<Arc<AclList>>)| {
            last.as_ref().map(Arc::as_ptr) == acl.map(Arc::as_ptr)
        };
        if !self.guards.last().is_some_and(is_guarded_alike) {
            self.guards.push((self.events.len(), acl.cloned()));
            self.acls.extend(acl.map(|acl| (Arc::as_ptr(acl).addr(), acl.clone())));
        }
        zabra_wire::encode_event(event, &mut self.frames);
        self.ends.push(self.frames.len());
        self.numbers.push(number);
        self.events.push(event.clone());
    }

    /// The parts of `places` that `caller` may be told of.
    fn readable(&self, places: Range<usize>, caller: &Caller) -> Vec<Range<usize>> {
        let may_read = |acl: &Arc<AclList>| acl.allows(caller, Permissions::READ);
        if self.acls.len() <= places.len() && self.acls.values().all(may_read) {
            return vec![places];
        }
        let first_guard = self.guards.partition_point(|&(start, _)| start <= places.start) - 1;
        let mut parts: Vec<Range<usize>> = Vec::new();
        for (guard, (start, acl)) in self.guards.iter().enumerate().skip(first_guard) {
            let end = self.guards.get(guard + 1).map_or(usize::MAX, |&(next, _)| next);
            let part = places.start.max(*start)..places.end.min(end);
            match parts.last_mut() {
                _ if part.is_empty() => break,
                _ if !acl.as_ref().is_none_or(may_read) => {}
                Some(last) if last.end == part.start => last.end = part.end,
                _ => parts.push(part),
            }
        }
        parts
    }
}

impl Announcements {
    /// Fires the watches on an event. Only those who may read under `acl` will be told.
    pub(super) fn fire(&mut self, watches: &mut Watches, event: WatchEvent, acl: &Arc<AclList>) {
        let event = Arc::new(event);
        self.add_direct(&watches.fire(event.kind, &event.path), &event, Some(acl));
        if event.kind != EventKind::ChildrenChanged {
            for root in watches.recursive_above(&event.path) {
                if let Some(run) = self.run_for(root, watches) {
                    self.runs[run].push(self.next_number, &event, Some(acl));
                }
            }
        }
        self.next_number += 1;
    }

    /// Adds an event for one connection, whatever its rights.
    pub(super) fn tell(&mut self, connection: ConnectionId, event: WatchEvent) {
        self.add_direct(&[connection], &Arc::new(event), None);
        self.next_number += 1;
    }

    fn add_direct(
        &mut self,
        connections: &[ConnectionId],
        event: &Arc<WatchEvent>,
        acl: Option<&Arc<AclList>>,
    ) {
        if self.runs.is_empty() {
            self.runs.push(Run::default());
        }
        let run = &mut self.runs[DIRECT_RUN];
        for &connection in connections {
            self.audience.entry(connection).or_default().direct.push(run.events.len());
        }
        if !connections.is_empty() {
            run.push(self.next_number, event, acl);
        }
    }

    /// The run of those who watch `root` recursively, if anyone does.
    fn run_for(&mut self, root: &str, watches: &Watches) -> Option<usize> {
        if let Some(&run) = self.runs_by_root.get(root) {
            return Some(run);
        }
        let mut watchers = watches.watchers_of(root, WatchKind::Recursive).peekable();
        watchers.peek()?;
        let run = self.runs.len();
        watchers.for_each(|watcher| self.audience.entry(watcher).or_default().whole_runs.push(run));
        self.runs.push(Run::default());
        self.runs_by_root.insert(root.to_owned(), run);
        Some(run)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.audience.is_empty()
    }

    pub(super) fn concern(&self, connection: ConnectionId) -> bool {
        self.audience.contains_key(&connection)
    }

    /// Ends the gathering.
    pub(super) fn seal(mut self) -> Sealed {
        let frames = self.runs.iter_mut().map(|run| std::mem::take(&mut run.frames).into()).collect();
        Sealed { runs: self.runs, frames, audience: self.audience }
    }
}

/// [`Announcements`] that are ready to be handed out.
pub(super) struct Sealed {
    runs: Vec<Run>,
    frames: Vec<Bytes>,
    audience: ByConnection<Hearing>,
}

impl Sealed {
    pub(super) fn audience(&self) -> impl Iterator<Item = ConnectionId> {
        self.audience.keys().copied()
    }

    /// The events for one of the audience, in order and each once.
    pub(super) fn events_for(&self, connection: ConnectionId, caller: &Caller) -> Vec<Events<'_>> {
        let events_at = |run: usize, places: Range<usize>| {
            let Run { ends, events, .. } = &self.runs[run];
            let start = places.start.checked_sub(1).map_or(0, |before| ends[before]);
            Events { frames: self.frames[run].slice(start..ends[places.end - 1]), list: &events[places] }
        };
        let readable = |(run, places): (usize, Range<usize>)| {
            self.runs[run].readable(places, caller).into_iter().map(move |part| events_at(run, part))
        };
        self.stretches(&self.audience[&connection]).into_iter().flat_map(readable).collect()
    }

    /// The runs and places of a connection's events: its longest run, broken where another event falls in between.
    fn stretches(&self, hearing: &Hearing) -> Vec<(usize, Range<usize>)> {
        let longest = hearing.whole_runs.iter().copied().max_by_key(|&run| self.runs[run].events.len());
        let other_runs = hearing.whole_runs.iter().filter(|&&run| Some(run) != longest);
        let mut others: Vec<(usize, usize)> = other_runs
            .flat_map(|&run| (0..self.runs[run].events.len()).map(move |place| (run, place)))
            .chain(hearing.direct.iter().map(|&place| (DIRECT_RUN, place)))
            .collect();
        let number_of = |(run, place): (usize, usize)| self.runs[run].numbers[place];
        others.sort_by_key(|&other| number_of(other));
        others.dedup_by_key(|other| number_of(*other));

        let numbers = longest.map_or(&[][..], |run| &self.runs[run].numbers);
        let mut stretches: Vec<(usize, Range<usize>)> = Vec::new();
        let mut add = |run: usize, places: Range<usize>| match stretches.last_mut() {
            _ if places.is_empty() => {}
            Some((last_run, last)) if *last_run == run && last.end == places.start => last.end = places.end,
            _ => stretches.push((run, places)),
        };
        let longest = longest.unwrap_or(DIRECT_RUN);
        let mut done = 0;
        for (run, place) in others {
            if let Err(before) = numbers.binary_search(&number_of((run, place))) {
                add(longest, done..before);
                add(run, place..place + 1);
                done = before;
            }
        }
        add(longest, done..numbers.len());
        stretches
    }
}

#[cfg(test)]
mod tests {
    use zabra_tree::TreeBuilder;
    use zabra_types::Acl;

    use super::*;

    #[test]
    fn overlapping_watches_tell_each_connection_once_in_order_and_only_what_it_may_read() {
        let mut builder = TreeBuilder::default();
        let open = builder.acl(vec![Acl::anyone(Permissions::READ)]);
        let closed = builder.acl(vec![Acl::anyone(Permissions::WRITE)]);
        let mut watches = Watches::default();
        for (connection, path, kind) in [
            (1, "/a", WatchKind::Recursive),
            (2, "/", WatchKind::Recursive),
            (2, "/a", WatchKind::Recursive),
            (2, "/a/2", WatchKind::Data),
            (3, "/a", WatchKind::Recursive),
            (3, "/b", WatchKind::Recursive),
            (3, "/c", WatchKind::Persistent),
            (4, "/a/2", WatchKind::Data),
            (4, "/a/secret", WatchKind::Data),
        ] {
            watches.add(connection, path, kind).unwrap();
        }
        let mut announcements = Announcements::default();
        for path in ["/a/1", "/c", "/a/2", "/a/secret", "/b/1", "/a/2", "/a"] {
            let event = WatchEvent { kind: EventKind::DataChanged, path: path.to_owned(), zxid: 1 };
            announcements.fire(&mut watches, event, if path == "/a/secret" { &closed } else { &open });
        }
        let sealed = announcements.seal();
        for (connection, expected) in [
            (1, "/a/1 /a/2 /a/2 /a"),
            (2, "/a/1 /c /a/2 /b/1 /a/2 /a"),
            (3, "/a/1 /c /a/2 /b/1 /a/2 /a"),
            (4, "/a/2"),
        ] {
            let mut paths = Vec::new();
            for Events { list, frames } in sealed.events_for(connection, &Caller::default()) {
                let mut encoded = Vec::new();
                list.iter().for_each(|event| zabra_wire::encode_event(event, &mut encoded));
                assert_eq!(frames, encoded);
                paths.extend(list.iter().map(|event| event.path.as_str()));
            }
            assert_eq!(paths.join(" "), expected, "connection {connection}");
        }
    }
}

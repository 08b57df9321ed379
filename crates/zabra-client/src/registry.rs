//! A client's watches: who gets each event, and what to ask for again after a reconnect.

use std::collections::{HashMap, HashSet};

use tokio::sync::{mpsc, oneshot};
use zabra_types::{Code, EventKind, Request, Response, WatchEvent, WatchSet, Zxid, path};

use crate::Error;

/// What a [`WatchStream`](crate::WatchStream) has to tell.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    /// Something changed.
    Event(WatchEvent),
    /// Events may have been missed, during a reconnect or because the reader fell 65,536 behind. The watch
    /// goes on; read again whatever depends on it.
    Missed,
}

/// The longest setWatches request, as in the Java client.
const SET_WATCHES_BYTES: usize = 128 << 10;

/// Names one watch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct WatchKey {
    pub(crate) path: String,
    id: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Interest {
    Data,
    /// As `Data`, but also set on a znode that does not exist.
    Existence,
    Children,
    Persistent,
    Recursive,
}

impl Interest {
    fn matches(self, kind: EventKind) -> bool {
        match self {
            Self::Data | Self::Existence | Self::Recursive => kind != EventKind::ChildrenChanged,
            Self::Children => matches!(kind, EventKind::ChildrenChanged | EventKind::Deleted),
            Self::Persistent => true,
        }
    }
}

pub(crate) enum Sink {
    Once(oneshot::Sender<Result<WatchEvent, Error>>),
    Stream(mpsc::Sender<Notice>),
}

struct Entry {
    id: u64,
    interest: Interest,
    /// Whether the server has it. Until then, events are for earlier watches.
    is_armed: bool,
    /// Whether the server is known not to have set it.
    is_refused: bool,
    sink: Sink,
}

/// Queues a notice. The last free place takes [`Notice::Missed`], which stands for all that do not fit.
fn offer(stream: &mpsc::Sender<Notice>, notice: impl FnOnce() -> Notice) {
    _ = stream.try_send(if stream.capacity() > 1 { notice() } else { Notice::Missed });
}

#[derive(Default)]
pub(crate) struct Registry {
    by_path: HashMap<String, Vec<Entry>>,
    /// Paths where the server may still have a dropped watch, because others there were in use.
    with_leftovers: HashSet<String>,
    last_id: u64,
}

impl Registry {
    pub(crate) fn add(&mut self, path: String, interest: Interest, sink: Sink) -> WatchKey {
        self.last_id += 1;
        let entry = Entry { id: self.last_id, interest, is_armed: false, is_refused: false, sink };
        self.by_path.entry(path.clone()).or_default().push(entry);
        WatchKey { path, id: self.last_id }
    }

    /// The server has answered the request that sets a watch.
    pub(crate) fn arm(&mut self, key: &WatchKey, result: &Result<Response, Code>) {
        let mut entries = self.by_path.get_mut(&key.path).into_iter().flatten();
        let Some(entry) = entries.find(|entry| entry.id == key.id) else { return };
        match (entry.interest, result) {
            (Interest::Existence, Ok(_)) => (entry.interest, entry.is_armed) = (Interest::Data, true),
            (Interest::Existence, Err(Code::NoNode)) | (_, Ok(_)) => entry.is_armed = true,
            _ => entry.is_refused = true,
        }
    }

    /// Removes a watch, and says whether that leaves the server with watches on its path that nobody wants.
    pub(crate) fn remove(&mut self, key: &WatchKey) -> bool {
        if let Some(entries) = self.by_path.get_mut(&key.path) {
            let Some(position) = entries.iter().position(|entry| entry.id == key.id) else { return false };
            if !entries.remove(position).is_refused {
                self.with_leftovers.insert(key.path.clone());
            }
            if !entries.is_empty() {
                return false;
            }
            self.by_path.remove(&key.path);
        }
        self.with_leftovers.remove(&key.path)
    }

    pub(crate) fn fire(&mut self, event: &WatchEvent) {
        self.fire_at(&event.path, event, |interest| interest.matches(event.kind));
        let mut below = event.path.as_str();
        while let Some((ancestor, _)) = path::split(below).filter(|_| below != "/") {
            self.fire_at(ancestor, event, |interest| {
                interest == Interest::Recursive && interest.matches(event.kind)
            });
            below = ancestor;
        }
    }

    fn fire_at(&mut self, path: &str, event: &WatchEvent, is_meant: impl Fn(Interest) -> bool) {
        let Some(entries) = self.by_path.get_mut(path) else { return };
        let is_used_up = |entry: &mut Entry| match &entry.sink {
            _ if !entry.is_armed || !is_meant(entry.interest) => false,
            Sink::Once(_) => true,
            Sink::Stream(stream) => {
                offer(stream, || Notice::Event(event.clone()));
                false
            }
        };
        for entry in entries.extract_if(.., is_used_up) {
            if let Sink::Once(sender) = entry.sink {
                _ = sender.send(Ok(event.clone()));
            }
        }
        if entries.is_empty() {
            self.by_path.remove(path);
        }
    }

    /// Tells the streams that there has been a time without a connection.
    pub(crate) fn announce_gap(&self) {
        for entry in self.by_path.values().flatten().filter(|entry| entry.is_armed) {
            if let Sink::Stream(stream) = &entry.sink {
                offer(stream, || Notice::Missed);
            }
        }
    }

    /// One-shot watches end with their session. Streams go on into the next, unless there is none.
    pub(crate) fn end_session(&mut self, cause: &Error) {
        let ends = |entry: &mut Entry| *cause == Error::Closed || matches!(entry.sink, Sink::Once(_));
        for entry in self.by_path.values_mut().flat_map(|entries| entries.extract_if(.., ends)) {
            if let Sink::Once(sender) = entry.sink {
                _ = sender.send(Err(cause.clone()));
            }
        }
        self.by_path.retain(|_, entries| !entries.is_empty());
    }

    /// The requests that set all armed watches on a new connection.
    pub(crate) fn to_restore(&self, relative_zxid: Zxid) -> Vec<Request> {
        let (mut sets, mut bytes) = (Vec::new(), 0);
        for (path, entries) in &self.by_path {
            let mut interests: Vec<Interest> =
                entries.iter().filter(|e| e.is_armed).map(|e| e.interest).collect();
            interests.sort_unstable();
            interests.dedup();
            for interest in interests {
                bytes += path.len() + 4;
                if sets.is_empty() || bytes > SET_WATCHES_BYTES {
                    sets.push(WatchSet { relative_zxid, ..WatchSet::default() });
                    bytes = path.len() + 4;
                }
                let last = sets.len() - 1;
                let list = match interest {
                    Interest::Data => &mut sets[last].data,
                    Interest::Existence => &mut sets[last].exist,
                    Interest::Children => &mut sets[last].children,
                    Interest::Persistent => &mut sets[last].persistent,
                    Interest::Recursive => &mut sets[last].recursive,
                };
                list.push(path.clone());
            }
        }
        sets.into_iter().map(|set| Request::SetWatches(Box::new(set))).collect()
    }
}

//! Tells connections of changes. Events are gathered as changes are applied, and handed out before any request can see them.

use std::sync::Arc;

use zabra_tree::{AclList, Change, ConnectionId};
use zabra_types::{CHANGES_WATCH_PREFIX, EventKind, WatchEvent, WatchKind, path};

use crate::replica::{Replica, State};

impl State {
    pub(super) fn announce(&mut self, change: Change) {
        if let Some(kind) = change.event() {
            self.fire(kind, &change.path, &change.node.acl);
        }
        if let Some((parent_acl, (parent, _))) =
            change.parent_acl().and_then(|acl| Some((acl, path::split(&change.path)?)))
        {
            self.fire(EventKind::ChildrenChanged, parent, parent_acl);
        }
        self.wake_streams(&change);
        self.applied.history.push(change);
    }

    fn fire(&mut self, kind: EventKind, path: &str, acl: &Arc<AclList>) {
        let watches = self.applied.watches.get_mut();
        if watches.may_fire(path) {
            let event = WatchEvent { kind, path: path.to_owned(), zxid: self.applied.tree.zxid() };
            self.announcements.fire(watches, event, acl);
        }
    }

    /// Tells those who have read all changes so far that there is another. They fetch it when they are ready,
    /// so a slow one costs the server nothing.
    fn wake_streams(&mut self, change: &Change) {
        let stream_watches = self.applied.stream_watches.get_mut();
        if !stream_watches.may_fire(&change.path) {
            return;
        }
        let subtrees = stream_watches.recursive_above(&change.path).map(|root| (root, WatchKind::Recursive));
        let followed: Vec<(&str, WatchKind)> = subtrees
            .chain([(&*change.path, WatchKind::Recursive), (&change.path, WatchKind::Persistent)])
            .collect();
        for (path, kind) in followed {
            let followers: Vec<ConnectionId> = stream_watches.watchers_of(path, kind).collect();
            for connection in followers.iter().filter_map(|id| self.connections.get(id)) {
                if change.visibility(&connection.pipeline.lock().responder.caller, path) != (false, false) {
                    stream_watches.remove(connection.id, path, kind);
                    let path = [CHANGES_WATCH_PREFIX, path].concat();
                    let event = WatchEvent { kind: EventKind::DataChanged, path, zxid: change.zxid };
                    self.announcements.tell(connection.id, event);
                }
            }
        }
    }
}

impl Replica {
    /// Hands out the events that have been gathered.
    pub(super) fn deliver_events(&self, state: &mut State) {
        if state.announcements.is_empty() {
            return;
        }
        let sealed = std::mem::take(&mut state.announcements).seal();
        for connection in sealed.audience().filter_map(|id| state.connections.get(&id)) {
            let mut pipeline = connection.pipeline.lock();
            for events in sealed.events_for(connection.id, &pipeline.responder.caller) {
                connection.traffic.count_events(events.list.len());
                self.statistics.traffic.count_events(events.list.len());
                pipeline.notify(events, &self.statistics.refusals);
            }
            connection.wake.notify_one();
        }
    }
}

//! Tells connections of a change, as it is applied.

use zabra_tree::{AclList, Change};
use zabra_types::{CHANGES_WATCH_PREFIX, EventKind, Permissions, WatchEvent, WatchKind, path};

use crate::replica::connection::Connection;
use crate::replica::{Replica, State};
use crate::request::pipeline::Pipeline;

impl Replica {
    pub(super) fn announce(&self, state: &mut State, change: Change) {
        if let Some(kind) = change.event() {
            self.fire(state, kind, &change.path, &change.node.acl);
        }
        if let Some((parent_acl, (parent, _))) =
            change.parent_acl().and_then(|acl| Some((acl, path::split(&change.path)?)))
        {
            self.fire(state, EventKind::ChildrenChanged, parent, parent_acl);
        }
        self.wake_streams(state, &change);
        state.applied.history.push(change);
    }

    fn fire(&self, state: &mut State, kind: EventKind, path: &str, acl: &AclList) {
        let watchers = state.applied.watches.get_mut().fire(kind, path);
        if watchers.is_empty() {
            return;
        }
        let event = WatchEvent { kind, path: path.to_owned(), zxid: state.applied.tree.zxid() };
        for connection in watchers.iter().filter_map(|watcher| state.connections.get(watcher)) {
            let mut pipeline = connection.pipeline.lock();
            if acl.allows(&pipeline.responder.caller, Permissions::READ) {
                self.deliver(connection, &mut pipeline, &event);
            }
        }
    }

    /// Tells those who have read all changes so far that there is another. They fetch it when they are ready,
    /// so a slow one costs the server nothing.
    fn wake_streams(&self, state: &mut State, change: &Change) {
        let stream_watches = state.applied.stream_watches.get_mut();
        for connection in stream_watches
            .fire(EventKind::DataChanged, &change.path)
            .iter()
            .filter_map(|id| state.connections.get(id))
        {
            let mut pipeline = connection.pipeline.lock();
            let subtrees =
                stream_watches.recursive_above(&change.path).map(|root| (root, WatchKind::Recursive));
            let followed: Vec<(&str, WatchKind)> = subtrees
                .chain([(&*change.path, WatchKind::Recursive), (&change.path, WatchKind::Persistent)])
                .collect();
            for (path, kind) in followed {
                let is_visible = change.visibility(&pipeline.responder.caller, path) != (false, false);
                if is_visible && stream_watches.remove(connection.id, path, kind) {
                    let path = [CHANGES_WATCH_PREFIX, path].concat();
                    self.deliver(
                        connection,
                        &mut pipeline,
                        &WatchEvent { kind: EventKind::DataChanged, path, zxid: change.zxid },
                    );
                }
            }
        }
    }

    fn deliver(&self, connection: &Connection, pipeline: &mut Pipeline, event: &WatchEvent) {
        pipeline.notify(event, &self.statistics.refusals);
        connection.traffic.count_event();
        self.statistics.traffic.count_event();
        connection.wake.notify_one();
    }
}

//! Watchers read the znodes that they watch. Between two reads must come exactly the events for the versions
//! in between: none lost, none doubled, and all ahead of the read that shows them. For a list of children,
//! the versions are cversions.

use std::collections::HashMap;

use zabra_harness::request;
use zabra_types::{Read, Request, SessionId, WatchMode, WatchSet, Zxid};

use crate::history::{Action, History, Record, Witness, answered, seconds};
use crate::session::Session;
use crate::verdict::{Promise, Verdict};
use crate::workload::{ENOUGH, Workload};

const ROOT: &str = "/watched";
const KEYS: [&str; 3] = ["/watched/a", "/watched/b", "/watched/c"];

/// Only one-shot watchers read it, which tells the check their kind.
const ONE_SHOT_KEY: &str = "/watched-once";

/// Their children come and go. The first has a persistent watcher, and the second a one-shot one.
const PARENT: &str = "/watched-parent";
const ONE_SHOT_PARENT: &str = "/watched-parent-once";

pub(super) const WORKLOAD: Workload = Workload {
    name: "watches",
    znodes: &[ROOT, KEYS[0], KEYS[1], KEYS[2], ONE_SHOT_KEY, PARENT, ONE_SHOT_PARENT],
    clients: &[
        |it| Box::pin(write(it)),
        |it| Box::pin(write(it)),
        |it| Box::pin(watch_recursively(it)),
        |it| Box::pin(watch_recursively(it)),
        |it| Box::pin(watch_once(it, ONE_SHOT_KEY)),
        |it| Box::pin(watch_once(it, ONE_SHOT_KEY)),
        |it| Box::pin(change_children(it)),
        |it| Box::pin(watch_children(it)),
        |it| Box::pin(watch_once(it, ONE_SHOT_PARENT)),
    ],
    conclude: |_| Box::pin(async {}),
    check,
};

async fn write(session: &mut Session<'_>) {
    while session.goes_on_after(100).await {
        let keys = [
            KEYS[session.random.usize(..KEYS.len())],
            KEYS[session.random.usize(..KEYS.len())],
            ONE_SHOT_KEY,
        ];
        session.pipeline(&keys.map(|key| request::set_data(key, "0"))).await;
    }
}

/// After a write that was lost the next one fails, and then they are in step again.
async fn change_children(session: &mut Session<'_>) {
    let children = [PARENT, ONE_SHOT_PARENT].map(|parent| format!("{parent}/child"));
    let creates = children.each_ref().map(|child| request::create(request::node(child, "0")));
    let deletes = children.each_ref().map(|child| request::delete(child));
    for requests in [creates, deletes].iter().cycle() {
        if !session.goes_on_after(60).await {
            return;
        }
        session.pipeline(requests).await;
    }
}

fn list_with_stat(path: &str, watch: bool) -> Request {
    Request::Read(Read::Children { path: path.to_owned(), watch, with_stat: true })
}

async fn watch_children(session: &mut Session<'_>) {
    while session.goes_on_after(100).await {
        if session.is_connected()
            || session.call(request::add_watch(PARENT, WatchMode::Persistent)).await.is_some()
        {
            session.call(list_with_stat(PARENT, false)).await;
        } else {
            session.hang_up();
        }
    }
}

async fn watch_recursively(session: &mut Session<'_>) {
    while session.goes_on_after(100).await {
        if session.is_connected()
            || session.call(request::add_watch(ROOT, WatchMode::Recursive)).await.is_some()
        {
            session.pipeline(&KEYS.map(request::get_data)).await;
        } else {
            session.hang_up();
        }
    }
}

/// Brings its watch along to each new connection of the session, where it must fire for what was missed.
async fn watch_once(session: &mut Session<'_>, path: &str) {
    let is_parent = path == ONE_SHOT_PARENT;
    // The session that the watch was last set in, and how many events had come by then.
    let mut set_at: (SessionId, usize) = (0, 0);
    while session.goes_on_after(60).await {
        if !session.is_connected() {
            if !session.connect().await {
                continue;
            }
            if set_at == (session.id(), session.events_received) {
                let mut watches = WatchSet { relative_zxid: session.last_zxid(), ..WatchSet::default() };
                let paths = if is_parent { &mut watches.children } else { &mut watches.data };
                paths.push(path.to_owned());
                if session.call(Request::SetWatches(Box::new(watches))).await.is_none() {
                    session.hang_up();
                    continue;
                }
            }
        }
        let read = if is_parent { list_with_stat(path, true) } else { request::watch_data(path) };
        if session.call(read).await.is_some() {
            set_at = (session.id(), session.events_received);
        }
    }
}

/// What a watcher knows of one znode.
#[derive(Clone, Copy)]
struct Followed {
    version_read: i32,
    events_since: i32,
}

fn is_one_shot(path: &str) -> bool {
    [ONE_SHOT_KEY, ONE_SHOT_PARENT].contains(&path)
}

/// A one-shot watch lasts for its session, and any other here for its connection.
fn watch_of<'a>(by: &Witness, path: &'a str) -> (SessionId, u32, &'a str) {
    (by.session, if is_one_shot(path) { 0 } else { by.connection }, path)
}

fn check(history: &History, verdict: &mut Verdict) {
    let zxids: HashMap<(&str, i32), Zxid> = answered(history.under(ROOT))
        .filter(|(write, _)| matches!(write.action, Action::Set { .. }))
        .map(|(write, answer)| ((write.path.as_str(), answer.version), answer.zxid))
        .collect();
    let mut watches: HashMap<(SessionId, u32, &str), Followed> = HashMap::new();
    let mut last_events: HashMap<(SessionId, u32), Zxid> = HashMap::new();
    let mut events: HashMap<&str, usize> = HashMap::new();
    for record in &history.0 {
        match record {
            Record::Notified { by, at, path, zxid: told } if by.workload == WORKLOAD.name => {
                let Some(followed) = watches.get_mut(&watch_of(by, path)) else { continue };
                followed.events_since += 1;
                let is_recursive = KEYS.contains(&path.as_str());
                *events.entry(if is_recursive { ROOT } else { path }).or_default() += 1;
                if !is_recursive {
                    continue;
                }
                let Some(&zxid) = zxids.get(&(path, followed.version_read + followed.events_since)) else {
                    continue;
                };
                let previous = last_events.insert((by.session, by.connection), zxid).unwrap_or(0);
                verdict.expect(Promise::Watches, previous < zxid && [zxid, -1].contains(told), || {
                    let (at, client) = (seconds(*at), by.client);
                    format!("at {at}, client {client} heard of {told:#x} after {previous:#x}, with {zxid:#x} due on {path}")
                });
            }
            Record::Operation(read)
                if matches!(read.action, Action::Get | Action::List) && read.path.starts_with(ROOT) =>
            {
                let Some(answer) = read.answer() else { continue };
                let now = Followed { version_read: answer.version, events_since: 0 };
                let Some(before) = watches.insert(watch_of(&read.by, &read.path), now) else { continue };
                let changes = answer.version - before.version_read;
                let due = if is_one_shot(&read.path) { changes.min(1) } else { changes };
                let explain = || format!("{} events, not {due}, came ahead of {read}", before.events_since);
                verdict.expect(Promise::Watches, before.events_since == due, explain);
            }
            _ => {}
        }
    }
    for path in [ROOT, ONE_SHOT_KEY, PARENT, ONE_SHOT_PARENT] {
        let seen = events.get(path).copied().unwrap_or(0);
        verdict.require(Promise::Watches, &format!("events of watches on {path}"), seen, ENOUGH);
    }
}

//! Watches across members and connections.

use zabra_harness::request::*;
use zabra_types::EventKind::{ChildrenChanged, Created, DataChanged, Deleted};
use zabra_types::{Code, EventKind, Request, WatchKind, WatchMode, WatchSet};

use crate::support::trio;
use crate::{resume, standalone};

fn paths(list: &[&str]) -> Vec<String> {
    list.iter().map(|&path| path.to_owned()).collect()
}

#[test]
fn set_watches_on_another_member_reports_what_was_missed_and_arms_the_rest() {
    let ensemble = trio().start();
    let (mut writer, mut watcher) = (ensemble.client(2), ensemble.client(0));
    for path in ["/changed", "/deleted", "/same", "/grown", "/felled", "/still", "/lasting", "/tree"] {
        watcher.create(path, "");
    }
    let session = watcher.session().clone();
    drop(watcher);
    writer.set("/changed", "x");
    writer.must(delete("/deleted"));
    writer.create("/born", "");
    writer.create("/grown/child", "");
    writer.must(delete("/felled"));
    writer.set("/lasting", "missed, and never reported");

    let mut watcher = resume(&ensemble, 1, &session);
    watcher.sync();
    watcher.must(Request::SetWatches(Box::new(WatchSet {
        relative_zxid: session.last_zxid,
        data: paths(&["/changed", "/deleted", "/same"]),
        exist: paths(&["/born", "/unborn"]),
        children: paths(&["/grown", "/felled", "/still"]),
        persistent: paths(&["/lasting"]),
        recursive: paths(&["/tree"]),
    })));

    let events = watcher.take_events();
    let missed: Vec<(EventKind, &str)> =
        events.iter().map(|event| (event.kind, event.path.as_str())).collect();
    assert_eq!(
        missed,
        [
            (DataChanged, "/changed"),
            (Deleted, "/deleted"),
            (Created, "/born"),
            (ChildrenChanged, "/grown"),
            (Deleted, "/felled")
        ]
    );
    assert!(events.iter().all(|event| event.zxid == -1), "{events:?}");

    for path in ["/changed", "/born", "/same", "/same", "/lasting", "/lasting"] {
        writer.set(path, "y");
    }
    for path in ["/unborn", "/grown/second", "/still/child", "/tree/leaf"] {
        writer.create(path, "");
    }
    watcher.expect_events(&[
        (DataChanged, "/same"),
        (DataChanged, "/lasting"),
        (DataChanged, "/lasting"),
        (Created, "/unborn"),
        (ChildrenChanged, "/still"),
        (Created, "/tree/leaf"),
    ]);
}

#[test]
fn every_member_fires_every_event_once_and_in_order() {
    let ensemble = trio().start();
    let mut watchers = [0, 1, 2].map(|member| ensemble.client(member));
    for watcher in &mut watchers {
        watcher.must(add_watch("/", WatchMode::Recursive));
    }
    let names: Vec<String> = (0..200).map(|number| format!("/n{number}")).collect();
    let writes: Vec<Request> =
        names.iter().flat_map(|path| [create(node(path, "")), set_data(path, "x"), delete(path)]).collect();

    ensemble.client(1).pipeline(&writes);

    let expected: Vec<(EventKind, &str)> = names
        .iter()
        .flat_map(|path| [Created, DataChanged, Deleted].map(|kind| (kind, path.as_str())))
        .collect();
    watchers.iter_mut().for_each(|watcher| watcher.expect_events(&expected));
}

#[test]
fn watches_end_with_their_connection_or_on_request() {
    let server = standalone().start();
    let mut first = server.client(0);
    first.create("/a", "");
    first.must(watch_data("/a"));
    let mut second = resume(&server, 0, first.session());
    let check = Request::CheckWatches { path: "/a".into(), kind: WatchKind::Any };
    assert_eq!(second.call(check.clone()), Err(Code::NoWatcher));

    second.must(watch_data("/a"));
    second.must(check);
    second.must(Request::RemoveWatches { path: "/a".into(), kind: WatchKind::Data });
    second.set("/a", "x");
    second.expect_events(&[]);
}

mod beyond_zookeeper {
    use super::*;

    #[test]
    fn check_watches_asks_about_one_connection_and_one_kind() {
        let server = standalone().start();
        let (mut watcher, mut other) = (server.client(0), server.client(0));
        watcher.must(add_watch("/a", WatchMode::Persistent));
        let check = |kind: WatchKind| Request::CheckWatches { path: "/a".into(), kind };

        watcher.must(check(WatchKind::Persistent));
        watcher.must(check(WatchKind::Any));
        for kind in [WatchKind::Data, WatchKind::Children, WatchKind::Recursive] {
            assert_eq!(watcher.call(check(kind)), Err(Code::NoWatcher), "{kind:?}");
        }
        assert_eq!(other.call(check(WatchKind::Any)), Err(Code::NoWatcher));
    }

    #[test]
    fn modes_share_a_path_and_events_carry_their_zxid() {
        let server = standalone().start();
        let mut client = server.client(0);
        client.create("/a", "");
        client.must(add_watch("/a", WatchMode::Persistent));
        client.must(add_watch("/a", WatchMode::Recursive));
        client.must(watch_data("/a"));

        let zxids = [client.set("/a", "1").mzxid, client.set("/a", "2").mzxid];
        assert_eq!(client.take_events().iter().map(|event| event.zxid).collect::<Vec<i64>>(), zxids);

        client.must(Request::RemoveWatches { path: "/a".into(), kind: WatchKind::Persistent });
        client.create("/a/b", "");
        client.expect_events(&[(Created, "/a/b")]);
    }
}

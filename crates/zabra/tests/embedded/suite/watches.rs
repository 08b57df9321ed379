//! Watches as futures and as streams.

use futures_util::FutureExt;
use zabra::CreateMode::Persistent;
use zabra::EventKind::{self, ChildrenChanged, Created, DataChanged, Deleted};
use zabra::{Code, Notice, Watch, WatchStream};

use super::{Setup, refusal};
use crate::probes::{until, watch_count};

pub async fn expect_event(watch: Watch, kind: EventKind, path: &str) {
    let event = watch.await.unwrap();
    assert_eq!((event.kind, event.path.as_str()), (kind, path));
}

pub async fn expect_events(stream: &mut WatchStream, expected: &[(EventKind, &str)]) {
    for &expected in expected {
        let notice = stream.next().await;
        let Some(Notice::Event(event)) = notice else { panic!("{notice:?} in place of {expected:?}") };
        assert_eq!((event.kind, event.path.as_str()), expected);
    }
}

pub async fn a_watch_fires_for_its_own_kind_of_change(setup: &impl Setup) {
    let zk = setup.client().await;
    assert_eq!(refusal(zk.get_and_watch("/a").await), Code::NoNode);
    let (stat, created) = zk.exists_and_watch("/a").await.unwrap();
    assert_eq!(stat, None);
    zk.create("/a", "1", Persistent).await.unwrap();
    expect_event(created, Created, "/a").await;

    let (_, _, mut data) = zk.get_and_watch("/a").await.unwrap();
    let (_, children) = zk.children_and_watch("/a").await.unwrap();
    zk.create("/a/b", "", Persistent).await.unwrap();
    expect_event(children, ChildrenChanged, "/a").await;
    assert_eq!((&mut data).now_or_never(), None);
    zk.set("/a", "2").await.unwrap();
    expect_event(data, DataChanged, "/a").await;

    let (_, _, data) = zk.get_and_watch("/a/b").await.unwrap();
    let (_, children) = zk.children_and_watch("/a/b").await.unwrap();
    zk.delete("/a/b").await.unwrap();
    expect_event(data, Deleted, "/a/b").await;
    expect_event(children, Deleted, "/a/b").await;
}

pub async fn a_stream_reports_every_change_in_order(setup: &impl Setup) {
    let (zk, other) = (setup.client().await, setup.bystander().await);
    let (mut one, mut all) = (zk.watch("/t/a").await.unwrap(), zk.watch_recursive("/t").await.unwrap());
    other.create_all("/t/a/b", "", Persistent).await.unwrap();
    other.set("/t/a", "1").await.unwrap();
    other.delete_all("/t/a").await.unwrap();

    let of_one = [Created, ChildrenChanged, DataChanged, ChildrenChanged, Deleted];
    expect_events(&mut one, &of_one.map(|kind| (kind, "/t/a"))).await;
    expect_events(&mut all, &[(Created, "/t"), (Created, "/t/a"), (Created, "/t/a/b")]).await;
    expect_events(&mut all, &[(DataChanged, "/t/a"), (Deleted, "/t/a/b"), (Deleted, "/t/a")]).await;
    zk.close().await;
    assert_eq!((one.next().await, all.next().await), (None, None));
}

pub async fn dropping_watches_removes_them_from_the_server(setup: &impl Setup) {
    let zk = setup.client().await;
    let count = async || watch_count(setup.member_address()).await;
    zk.create("/a", "", Persistent).await.unwrap();
    let watches = (
        zk.get_and_watch("/a").await.unwrap(),
        zk.children_and_watch("/").await.unwrap(),
        zk.exists_and_watch("/none").await.unwrap(),
        zk.watch_recursive("/tree").await.unwrap(),
    );
    assert!(count().await >= 4);
    drop(watches);
    // Cancelled after the request has gone out.
    drop(zk.watch("/a").now_or_never());
    zk.sync().await.unwrap();
    until(async || count().await == 0).await;

    // Dropping one watch spares another on the same path, and is made up for when that one has fired.
    let (_, _, kept) = zk.get_and_watch("/a").await.unwrap();
    drop(zk.watch("/a").await.unwrap());
    zk.set("/a", "1").await.unwrap();
    expect_event(kept, DataChanged, "/a").await;
    zk.sync().await.unwrap();
    assert_eq!(count().await, 0);
}

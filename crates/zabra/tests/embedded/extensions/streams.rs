//! Streams of changes, each in-process and over TCP.

use std::collections::BTreeMap;

use futures_util::FutureExt;
use zabra::CreateMode::{Ephemeral, Persistent};
use zabra::recipes::Value;
use zabra::testing::Cluster;
use zabra::{
    Acl, Change, ChangeKind, ChangeStream, Client, Code, Permissions, Scope, Settings, Start, Update,
};

use super::{in_process, over_tcp};
use crate::probes::soon;
use crate::suite::refusal;

type Mirror = BTreeMap<String, Value>;

/// Runs `scenario` with a client of each kind, each in a chroot of its own.
async fn on_both_transports(history_changes: usize, scenario: impl AsyncFn(Client)) {
    let mut settings = Settings::default();
    settings.history_changes = history_changes;
    let cluster = Cluster::start_with(1, settings).await.unwrap();
    for (root, zk) in
        [("/in", in_process(&cluster, 1).await), ("/tcp", over_tcp(&cluster.connect_string()).await)]
    {
        zk.create(root, "", Persistent).await.unwrap();
        soon(scenario(zk.chroot(root).unwrap())).await;
    }
}

/// Compares with a subtree that nobody is changing, read by ZooKeeper's own requests.
async fn expect_tree(zk: &Client, root: &str, mut mirror: Mirror) {
    let mut unread = vec![root.to_owned()];
    while let Some(path) = unread.pop() {
        unread.extend(zk.children(&path).await.unwrap().iter().map(|name| format!("{path}/{name}")));
        let (data, stat) = zk.get(&path).await.unwrap();
        let mirrored = mirror.remove(&path).expect(&path);
        assert_eq!((mirrored.stat, mirrored.data == data), (stat, true), "{path}");
    }
    assert_eq!(mirror.keys().next(), None);
}

async fn next_changes(stream: &mut ChangeStream) -> Vec<Change> {
    match stream.next().await.unwrap() {
        Update::Changes(changes) => changes,
        other => panic!("expected changes, but got {other:?}"),
    }
}

async fn next_copy(stream: &mut ChangeStream) -> Mirror {
    match stream.next().await.unwrap() {
        Update::Copy { znodes, .. } => znodes,
        other => panic!("expected a copy, but got {other:?}"),
    }
}

fn deeds(changes: &[Change]) -> Vec<(ChangeKind, &str, &[u8])> {
    changes.iter().map(|change| (change.kind, &*change.path, &*change.data)).collect()
}

#[tokio::test]
async fn a_copy_of_many_pages_is_of_one_zxid_and_its_mirror_ends_equal_to_the_tree() {
    on_both_transports(100_000, async |zk| {
        for path in ["/t/a", "/t/m/0", "/t/m/1", "/t/m/2", "/t/m/3/x", "/t/m/4", "/t/z/0"] {
            zk.create_all(path, vec![7; 600_000], Persistent).await.unwrap();
        }
        let mut round = 0;
        // Each write changes the first page and the last together.
        let mut write = async || {
            let (old, new) = (format!("/t/z/{round}"), format!("/t/z/{}", round + 1));
            round += 1;
            let moved = zk.transaction().delete_tree(&old).create_all(&format!("{new}/leaf"), "", Persistent);
            moved.set("/t/a", &new).commit().await.unwrap();
        };
        write().await;
        let mut stream = zk.changes("/t", Scope::Subtree, Start::Copy).await.unwrap();
        let mut mirror = {
            let mut copying = std::pin::pin!(next_copy(&mut stream));
            loop {
                match (&mut copying).now_or_never() {
                    Some(copy) => break copy,
                    None => write().await,
                }
            }
        };
        write().await;
        let last = zk.create("/t/end", "", Ephemeral).await.unwrap().path;
        let mut version = mirror["/t/a"].stat.version;
        while !mirror.contains_key(&last) {
            let named = format!("{}/leaf", str::from_utf8(&mirror["/t/a"].data).unwrap());
            assert_eq!(mirror[&named].stat.czxid, mirror["/t/a"].stat.mzxid);
            assert_eq!((mirror.len(), mirror["/t/a"].stat.version), (12, version));
            Update::Changes(next_changes(&mut stream).await).apply_to(&mut mirror, "/t");
            version += 1;
        }
        expect_tree(&zk, "/t", mirror).await;
    })
    .await;
}

#[tokio::test]
async fn a_stream_goes_on_from_a_zxid_on_another_member_and_by_itself_after_a_reconnect() {
    let mut cluster = Cluster::start(3).await.unwrap();
    let (first, writer) = (in_process(&cluster, 1).await, in_process(&cluster, 2).await);
    let remote = over_tcp(&cluster.connect_string()).await;
    let mut lasting = remote.changes("/v", Scope::Znode, Start::Now).await.unwrap();
    let mut doomed = first.changes("/v", Scope::Znode, Start::Now).await.unwrap();
    writer.create("/v", "1", Persistent).await.unwrap();
    let created = soon(next_changes(&mut doomed)).await;
    assert_eq!(soon(next_changes(&mut lasting)).await, created);

    cluster.kill(1).await;
    cluster.drop_connections();
    writer.create("/v/outside-the-scope", "", Persistent).await.unwrap();
    writer.set("/v", "2").await.unwrap();
    writer.delete_tree("/v").await.unwrap();
    let third = in_process(&cluster, 3).await;
    let resumed = third.changes("/v", Scope::Znode, Start::After(created[0].zxid)).await.unwrap();
    for mut stream in [resumed, lasting] {
        assert_eq!(
            deeds(&soon(next_changes(&mut stream)).await),
            [(ChangeKind::DataChanged, "/v", &b"2"[..])]
        );
        assert_eq!(deeds(&soon(next_changes(&mut stream)).await), [(ChangeKind::Deleted, "/v", &b""[..])]);
    }
}

#[tokio::test]
async fn a_reader_that_is_too_far_behind_restarts_and_one_of_a_quiet_subtree_does_not() {
    on_both_transports(5, async |zk| {
        let mut quiet = zk.changes("/quiet", Scope::Subtree, Start::Now).await.unwrap();
        let mut busy = zk.changes("/busy", Scope::Subtree, Start::Now).await.unwrap();
        let (told, ()) = tokio::join!(biased; next_changes(&mut quiet), async {
            for name in 0..20 {
                zk.create_all(&format!("/busy/{name}"), "", Persistent).await.unwrap();
            }
            zk.create("/quiet", "1", Persistent).await.unwrap();
        });
        assert_eq!(deeds(&told), [(ChangeKind::Created, "/quiet", &b"1"[..])]);
        assert_eq!(busy.next().await, Ok(Update::Restart));
        expect_tree(&zk, "/busy", next_copy(&mut busy).await).await;
    })
    .await;
}

#[tokio::test]
async fn a_stream_tells_nothing_unreadable_and_restarts_when_an_acl_alters_the_view() {
    on_both_transports(100, async |zk| {
        let blind = [Acl::anyone(Permissions(Permissions::ALL.0 & !Permissions::READ.0))];
        let mut stream = zk.changes("/", Scope::Subtree, Start::Copy).await.unwrap();
        assert!(next_copy(&mut stream).await.keys().eq(["/"]));
        zk.with_acl(blind.clone()).create("/private", "secret", Persistent).await.unwrap();
        let before = zk.create("/open", "1", Persistent).await.unwrap().stat.czxid - 1;
        assert_eq!(deeds(&next_changes(&mut stream).await), [(ChangeKind::Created, "/open", &b"1"[..])]);
        assert_eq!(refusal(zk.changes("/private", Scope::Znode, Start::Now).await), Code::NoAuth);

        zk.set_acl("/open", [Acl::anyone(Permissions::ALL)]).await.unwrap();
        assert_eq!(deeds(&next_changes(&mut stream).await), [(ChangeKind::AclChanged, "/open", &b"1"[..])]);
        zk.set_acl("/open", blind).await.unwrap();
        zk.set_acl("/private", [Acl::anyone(Permissions::ALL)]).await.unwrap();
        let replay = zk.changes("/", Scope::Subtree, Start::After(before)).await.unwrap();
        for mut stream in [stream, replay] {
            assert_eq!(stream.next().await, Ok(Update::Restart));
            assert!(next_copy(&mut stream).await.keys().eq(["/", "/private"]));
        }
    })
    .await;
}

#[tokio::test]
async fn a_stream_skips_all_below_a_znode_that_was_unreadable_at_the_time() {
    on_both_transports(100, async |zk| {
        let blind = [Acl::anyone(Permissions(Permissions::ALL.0 & !Permissions::READ.0))];
        let before = zk.create("/outer", "", Persistent).await.unwrap().stat.czxid;
        let live = zk.changes("/outer", Scope::Subtree, Start::Now).await.unwrap();
        zk.with_acl(blind.clone()).create("/outer/private", "", Persistent).await.unwrap();
        zk.create_all("/outer/private/open/deeper", "secret", Persistent).await.unwrap();
        zk.set("/outer/private/open", "secret").await.unwrap();
        // An ACL binds only its own znode, so a reader who knows the name may follow what lies below.
        let mut inner =
            zk.changes("/outer/private/open", Scope::Subtree, Start::After(before)).await.unwrap();
        assert_eq!(next_changes(&mut inner).await.len(), 2);
        zk.set_acl("/outer/private/open/deeper", blind).await.unwrap();
        for path in ["/outer/private/open/deeper", "/outer/private/open", "/outer/private"] {
            zk.delete(path).await.unwrap();
        }
        zk.create("/outer/private", "now open", Persistent).await.unwrap();

        let replay = zk.changes("/outer", Scope::Subtree, Start::After(before)).await.unwrap();
        for mut stream in [live, replay] {
            let changes = next_changes(&mut stream).await;
            assert_eq!(deeds(&changes), [(ChangeKind::Created, "/outer/private", &b"now open"[..])]);
        }
    })
    .await;
}

#[tokio::test]
async fn cancelling_a_read_or_dropping_another_stream_loses_no_change() {
    on_both_transports(100, async |zk| {
        let mut stream = zk.changes("/", Scope::Znode, Start::Now).await.unwrap();
        for round in 0..20 {
            let mut other = zk.changes("/", Scope::Subtree, Start::Now).await.unwrap();
            for _ in 0..round % 4 {
                assert_eq!((stream.next().now_or_never(), other.next().now_or_never()), (None, None));
                zk.exists("/").await.unwrap();
            }
            drop(other);
            let stat = zk.set("/", "").await.unwrap();
            assert_eq!(next_changes(&mut stream).await[0].stat, stat);
        }
    })
    .await;
}

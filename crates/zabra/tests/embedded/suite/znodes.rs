//! Reads, writes and transactions.

use std::time::Duration;

use futures_util::future::join_all;
use zabra::CreateMode::{self, Ephemeral, Persistent};
use zabra::{Code, Error, OpResult};

use super::{Setup, refusal};
use crate::probes::until;

pub async fn each_create_mode_names_and_ends_its_znode(setup: &impl Setup) {
    let zk = setup.client().await;
    let create = async |path: &str, mode: CreateMode| zk.create(path, "", mode).await.unwrap();
    assert_eq!(create("/p", Persistent).await.stat.ephemeral_owner, 0);
    assert_eq!(create("/p/s-", CreateMode::PersistentSequential).await.path, "/p/s-0000000000");
    assert_eq!(create("/p/", CreateMode::EphemeralSequential).await.path, "/p/0000000001");
    assert_eq!(Some(create("/p/e", Ephemeral).await.stat.ephemeral_owner), zk.session_id());
    create("/pe", Ephemeral).await;
    assert_eq!(zk.ephemerals("/p").await.unwrap(), ["/p/0000000001", "/p/e"]);
    assert_eq!(zk.ephemerals("/").await.unwrap(), ["/p/0000000001", "/p/e", "/pe"]);
    assert_eq!(refusal(zk.create("/p/e/child", "", Persistent).await), Code::NoChildrenForEphemerals);

    let moment = Duration::from_millis(1);
    assert_eq!(create("/p/t-", CreateMode::TtlSequential(moment)).await.path, "/p/t-0000000003");
    create("/p/brief", CreateMode::Ttl(moment)).await;
    create("/p/lasting", CreateMode::Ttl(Duration::from_secs(3600))).await;
    create("/p/box", CreateMode::Container).await;
    create("/p/box/only", Persistent).await;
    zk.delete("/p/box/only").await.unwrap();
    until(async || zk.children("/p").await.unwrap() == ["0000000001", "e", "lasting", "s-0000000000"]).await;
}

pub async fn stats_count_changes_and_versions_guard_them(setup: &impl Setup) {
    let zk = setup.client().await;
    let born = zk.create("/a", "one", Persistent).await.unwrap().stat;
    assert_eq!((born.mzxid, born.pzxid, born.mtime), (born.czxid, born.czxid, born.ctime));
    assert_eq!((born.version, born.data_length), (0, 3));
    assert_eq!(zk.get("/a").await.unwrap(), ("one".into(), born));

    let changed = zk.set_if("/a", "three", 0).await.unwrap();
    assert_eq!((changed.version, changed.data_length, changed.czxid), (1, 5, born.czxid));
    assert!(changed.mzxid > born.mzxid);
    assert_eq!(refusal(zk.set_if("/a", "stale", 0).await), Code::BadVersion);
    assert_eq!(zk.exists("/a").await.unwrap(), Some(changed));

    let child = zk.create("/a/b", [0, 255], Persistent).await.unwrap().stat;
    let (names, parent) = zk.children_and_stat("/a").await.unwrap();
    assert_eq!(names, ["b"]);
    assert_eq!((parent.cversion, parent.num_children, parent.pzxid), (1, 1, child.czxid));
    assert_eq!(zk.get("/a/b").await.unwrap().0, [0, 255][..]);

    assert_eq!(refusal(zk.delete("/a").await), Code::NotEmpty);
    assert_eq!(refusal(zk.delete_if("/a/b", 7).await), Code::BadVersion);
    zk.delete_if("/a/b", 0).await.unwrap();
    assert_eq!(zk.exists("/a/b").await.unwrap(), None);
}

pub async fn whole_subtrees_are_created_read_and_deleted(setup: &impl Setup) {
    let (zk, other) = (setup.client().await, setup.bystander().await);
    for path in ["/t/a/x", "/t/a/y/z", "/t/b"] {
        other.create_all(path, path, Persistent).await.unwrap();
    }
    zk.sync().await.unwrap();
    assert_eq!(zk.descendant_count("/t").await.unwrap(), 5);
    let mut found = zk.get_many(&["/t/b", "/t/none", "/t/a"]).await.unwrap().into_iter();
    assert_eq!(found.next().unwrap().unwrap().0, "/t/b");
    assert_eq!(found.next().unwrap().unwrap_err().to_string(), "/t/none: the znode does not exist");
    assert_eq!(found.next().unwrap().unwrap().1.num_children, 2);

    assert_eq!(refusal(zk.create_all("/t/b", "", Persistent).await), Code::NodeExists);
    assert_eq!(refusal(zk.delete_all("/").await), Code::BadArguments);
    zk.delete_all("/t").await.unwrap();
    assert_eq!(zk.children("/").await.unwrap(), ["zookeeper"]);
    assert_eq!(refusal(zk.delete_all("/t").await), Code::NoNode);
}

pub async fn a_transaction_applies_all_parts_or_names_the_one_that_failed(setup: &impl Setup) {
    let zk = setup.client().await;
    let parts = zk.transaction().create("/a", "1", Persistent).create("/a/b", "", Ephemeral);
    let results = parts.set_if("/a", "2", 0).require_version("/a", 1).delete("/a/b").commit().await.unwrap();
    let [OpResult::Created { path, .. }, _, OpResult::Updated(stat), OpResult::Checked, OpResult::Deleted] =
        &results[..]
    else {
        panic!("{results:?}");
    };
    assert_eq!((path.as_str(), stat.version, stat.mzxid), ("/a", 1, stat.czxid));

    let failed = zk.transaction().set("/a", "3").require("/gone").delete("/a").commit().await;
    let Err(Error::Refused { code, path, part, .. }) = failed else { panic!("{failed:?}") };
    assert_eq!((code, path.as_str(), part), (Code::NoNode, "/gone", Some(1)));
    let invalid = zk.transaction().set("/a", "4").delete("relative").commit().await;
    assert!(matches!(invalid, Err(Error::InvalidPath { path, .. }) if path == "relative"));
    assert_eq!(zk.get("/a").await.unwrap().0, "2");
    assert_eq!(zk.transaction().commit().await, Ok(Vec::new()));
}

pub async fn mistakes_are_told_apart_and_cost_no_connection(setup: &impl Setup) {
    let zk = setup.client().await;
    let mut states = zk.states();
    states.next().await;
    assert_eq!(refusal(zk.get("/none").await), Code::NoNode);
    assert_eq!(refusal(zk.create("/none/child", "", Persistent).await), Code::NoNode);
    assert_eq!(refusal(zk.reconfigure(&[], &[9]).await), Code::ReconfigDisabled);
    for path in ["", "a", "/a/", "/a//b", "/a/..", "/a\0"] {
        assert!(matches!(zk.get(path).await, Err(Error::InvalidPath { .. })), "{path:?}");
    }

    zk.create("/big", "", Persistent).await.unwrap();
    let Err(Error::TooLarge { bytes, limit }) = zk.set("/big", vec![7; 1 << 20]).await else { panic!() };
    assert_eq!(limit, 0xf_ffff);
    let longest = vec![7; (1 << 20) - (bytes - limit)];
    zk.set("/big", &longest).await.unwrap();
    assert!(zk.get("/big").await.unwrap().0 == longest);

    zk.close().await;
    assert_eq!(states.next().await, Some(zabra::SessionState::Closed));
}

pub async fn pipelined_requests_take_effect_in_order(setup: &impl Setup) {
    let zk = &setup.client().await;
    zk.create("/n", "", Persistent).await.unwrap();
    let step = |version: i32| async move {
        let (written, read) =
            tokio::join!(biased; zk.set_if("/n", version.to_string(), version), zk.get("/n"));
        assert_eq!(read.unwrap(), (version.to_string().into(), written.unwrap()));
    };
    join_all((0..500).map(step)).await;
    assert_eq!(zk.get("/n").await.unwrap().1.version, 500);
}

pub async fn long_listings_are_whole_and_set_their_watch(setup: &impl Setup) {
    const CHILDREN: usize = 11_000;
    let zk = setup.client().await;
    zk.create("/wide", "", Persistent).await.unwrap();
    for first in (0..CHILDREN).step_by(1000) {
        let paths = (first..first + 1000).map(|number| format!("/wide/{number}"));
        paths.fold(zk.transaction(), |all, path| all.create(&path, "", Ephemeral)).commit().await.unwrap();
    }
    let (listed, deleted) = tokio::join!(biased; zk.children_and_watch("/wide"), zk.delete("/wide/0"));
    deleted.unwrap();
    let (names, watch) = listed.unwrap();
    assert_eq!(names.len(), CHILDREN);
    watch.await.unwrap();
    assert_eq!(zk.ephemerals("/wide").await.unwrap().len(), CHILDREN - 1);
}

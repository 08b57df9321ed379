//! Writes that are sent again apply once, and give their first result.

use futures_util::future::join_all;
use zabra::CreateMode::{Persistent, PersistentSequential};
use zabra::testing::Cluster;
use zabra::{Client, Code, Detail, Error, SessionState};
use zabra_harness::Proxy;

use super::{in_process, over_tcp};
use crate::probes::{soon, until};

/// Pipelines sequential creates under `/q`, and checks that each made one znode and was told its name.
async fn fill_queue(zk: &Client, count: usize) {
    let creates = (0..count).map(|_| zk.create("/q/", "", PersistentSequential));
    let created = soon(join_all(creates)).await.into_iter().map(|created| created.unwrap().path);
    let mut paths: Vec<String> = created.collect();
    paths.sort();
    assert!(paths.into_iter().eq((0..count).map(|number| format!("/q/{number:010}"))));
    assert_eq!(zk.descendant_count("/q").await, Ok(count));
}

#[tokio::test]
async fn a_failure_is_repeated_though_the_write_would_now_succeed() {
    let cluster = Cluster::start(1).await.unwrap();
    let proxy = Proxy::for_clients(cluster.address(1));
    let zk = over_tcp(&proxy.connect_string()).await;
    proxy.lose_reply_after(0);
    let early = zk.transaction().create("/x", "", Persistent).require("/late").commit();
    let (early, late) = soon(async { tokio::join!(biased; early, zk.create("/late", "", Persistent)) }).await;
    assert!(matches!(early, Err(Error::Refused { code: Code::NoNode, part: Some(1), .. })), "{early:?}");
    assert_eq!((zk.exists("/x").await, zk.exists("/late").await), (Ok(None), Ok(Some(late.unwrap().stat))));
    assert!(!proxy.disarm());
}

#[tokio::test]
async fn more_writes_than_a_session_remembers_survive_a_lost_reply_and_list_in_pages() {
    let cluster = Cluster::start(1).await.unwrap();
    let proxy = Proxy::for_clients(cluster.address(1));
    let zk = over_tcp(&proxy.connect_string()).await;
    zk.create("/q", "", Persistent).await.unwrap();
    proxy.lose_reply_after(100);
    fill_queue(&zk, 10_100).await;
    assert!(!proxy.disarm());

    // The second page goes on after a name that is gone, and has what came meanwhile.
    let mut listing = zk.list("/q", Detail::Name);
    for number in 0..10_100 {
        assert_eq!(listing.next().await.unwrap().unwrap().name, format!("{number:010}"));
        if number == 0 {
            zk.transaction()
                .delete("/q/0000009999")
                .create("/q/last", "", Persistent)
                .commit()
                .await
                .unwrap();
        }
    }
    assert_eq!(listing.next().await.unwrap().unwrap().name, "last");
    assert_eq!(listing.next().await, Ok(None));
}

#[tokio::test]
async fn writes_apply_once_across_the_death_of_the_leader() {
    for is_in_process in [true, false] {
        let mut cluster = Cluster::start(3).await.unwrap();
        let leader = cluster.leader().await.unwrap();
        let onlooker = in_process(&cluster, leader).await;
        let zk = match is_in_process {
            true => in_process(&cluster, leader % 3 + 1).await,
            false => over_tcp(&cluster.connect_string()).await,
        };
        onlooker.create("/q", "", Persistent).await.unwrap();
        let (_, has_begun) = onlooker.children_and_watch("/q").await.unwrap();
        tokio::join!(fill_queue(&zk, 5000), async {
            soon(has_begun).await.unwrap();
            cluster.kill(leader).await;
        });
    }
}

#[tokio::test]
async fn a_result_is_remembered_through_a_restart() {
    let mut cluster = Cluster::start(1).await.unwrap();
    let proxy = Proxy::for_clients(cluster.address(1));
    let (zk, onlooker) = (over_tcp(&proxy.connect_string()).await, in_process(&cluster, 1).await);
    zk.create("/q", "", Persistent).await.unwrap();
    proxy.lose_reply_after(0);
    let mut filling = std::pin::pin!(fill_queue(&zk, 1));
    let mut states = zk.states();
    // This runtime has one thread, so the proxy is cut before it can take the next connection.
    tokio::select! {
        () = &mut filling => panic!("the reply was not lost"),
        () = async { while states.next().await != Some(SessionState::Disconnected) {} } => proxy.set_cut(true),
    }
    until(async || onlooker.descendant_count("/q").await == Ok(1)).await;
    cluster.restart(1).await.unwrap();
    proxy.set_cut(false);
    filling.await;
}

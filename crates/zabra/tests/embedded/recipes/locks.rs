//! The lock, the read-write lock, the semaphore, and the guard that they share.

use std::collections::BTreeMap;
use std::sync::Mutex;

use futures_util::FutureExt;
use futures_util::future::join_all;
use zabra::CreateMode::Persistent;
use zabra::testing::Cluster;
use zabra::{Client, Code, Error, Zxid};

use super::{Waiter, lasting_client, line, queue_up, served, trio};
use crate::probes::{ask, soon, until, watch_count};

async fn wait_for_lock(zk: &Client) -> Waiter {
    queue_up(zk, "/lock", async |zk| zk.lock("/lock").await).await
}

async fn partition_the_holder(is_on_the_leader: bool) {
    let (cluster, clients) = trio().await;
    let leader = cluster.leader().await.unwrap();
    let member = if is_on_the_leader { leader } else { leader % 3 + 1 };
    let (holder, rival) = (&clients[member as usize - 1], &clients[member as usize % 3]);
    let held = holder.lock("/lock").await.unwrap();
    let waiter = wait_for_lock(rival).await;
    assert!(held.is_held());

    cluster.partition(&[member]);
    soon(held.lost()).await;
    assert!(!waiter.is_finished(), "the lock changed hands before its holder was told");
    let taken = served(waiter).await;
    assert!(taken.fencing_token() > held.fencing_token());

    cluster.heal();
    let write = async || held.transaction().create("/stale", "", Persistent).commit().await;
    until(async || write().await.unwrap_err() == Error::LockLost).await;
    assert!(!held.is_held());
    assert_eq!(line(rival, "/").await, ["lock", "zookeeper"]);
}

#[tokio::test]
async fn a_holder_cut_off_with_a_follower_is_told_before_anyone_else_acquires() {
    partition_the_holder(false).await;
}

#[tokio::test]
async fn a_holder_cut_off_with_the_leader_is_told_before_anyone_else_acquires() {
    partition_the_holder(true).await;
}

#[tokio::test]
async fn expiry_takes_the_lock_from_a_holder_and_sends_a_waiter_to_the_back() {
    let (cluster, [a, b, c]) = trio().await;
    let held = a.lock("/lock").await.unwrap();
    let (second, third) = (wait_for_lock(&b).await, wait_for_lock(&c).await);
    cluster.expire_session(&b).await.unwrap();
    cluster.expire_session(&a).await.unwrap();
    assert_eq!(held.lost().now_or_never(), Some(()));
    assert_eq!(held.transaction().set("/", "stale").commit().await, Err(Error::LockLost));

    let third = served(third).await;
    assert!(!second.is_finished());
    let token = third.fencing_token();
    drop(third);
    assert!(served(second).await.fencing_token() > token);
}

#[tokio::test]
async fn a_guard_whose_znode_is_deleted_is_lost_and_fenced() {
    let (_cluster, [a, b, _]) = trio().await;
    let held = a.lock("/lock").await.unwrap();
    assert_eq!(held.transaction().create("/work", "1", Persistent).commit().await.unwrap().len(), 1);
    let refused = held.transaction().set("/work", "2").delete("/none").commit().await;
    assert!(matches!(refused, Err(Error::Refused { code: Code::NoNode, part: Some(1), .. })));

    b.delete(held.path()).await.unwrap();
    assert_eq!(held.transaction().set("/work", "3").commit().await, Err(Error::LockLost));
    soon(held.lost()).await;
    assert_eq!(a.get("/work").await.unwrap().0, "1");
}

#[tokio::test]
async fn a_guard_outlives_a_reconnect_and_the_death_of_a_member() {
    let mut cluster = Cluster::start(3).await.unwrap();
    let zk = lasting_client(&cluster.connect_string()).await;
    let held = zk.lock("/lock").await.unwrap();
    cluster.drop_connections();
    cluster.kill(cluster.leader().await.unwrap()).await;
    until(async || held.transaction().set("/", "still mine").commit().await.is_ok()).await;
    assert!(held.is_held());
    assert!(zk.try_lock("/lock").await.unwrap().is_none());
    held.release().await.unwrap();
    assert!(zk.try_lock("/lock").await.unwrap().is_some());
}

#[tokio::test]
async fn guards_memberships_and_claims_keep_the_session_open_by_themselves() {
    let cluster = Cluster::start(1).await.unwrap();
    let client = async || cluster.client(1).await.unwrap();
    client().await.queue("/jobs").push("job").await.unwrap();
    let held = client().await.lock("/lock").await.unwrap();
    let _membership = client().await.group("/g").join("me", "").await.unwrap();
    let claim = client().await.queue("/jobs").take().await.unwrap();
    held.transaction().require("/g/me").commit().await.unwrap();
    claim.finish().await.unwrap();
    assert_eq!(line(&client().await, "/g").await, ["me"]);
}

#[tokio::test]
async fn contenders_never_overlap_and_their_tokens_grow() {
    let (_cluster, clients) = trio().await;
    let tokens: Mutex<Vec<Zxid>> = Mutex::default();
    clients[0].create("/count", [0], Persistent).await.unwrap();
    let contend = async |zk: &Client| {
        for _ in 0..10 {
            let held = zk.lock("/lock").await.unwrap();
            tokens.lock().unwrap().push(held.fencing_token());
            let count = zk.get("/count").await.unwrap().0[0];
            zk.set("/count", [count + 1]).await.unwrap();
        }
    };
    soon(join_all(clients.iter().chain(&clients).map(contend))).await;
    clients[0].sync().await.unwrap();
    assert_eq!(clients[0].get("/count").await.unwrap().0[0], 60);
    assert!(tokens.into_inner().unwrap().is_sorted_by(|earlier, later| earlier < later));
}

#[tokio::test]
async fn a_release_wakes_one_waiter() {
    let cluster = Cluster::start(1).await.unwrap();
    let zk = cluster.client(1).await.unwrap();
    let mut held = zk.lock("/lock").await.unwrap();
    let mut waiters: Vec<Waiter> = Vec::new();
    for _ in 0..4 {
        waiters.push(wait_for_lock(&cluster.client(1).await.unwrap()).await);
    }
    while !waiters.is_empty() {
        // The holder watches its own znode, and each waiter one more.
        until(async || watch_count(cluster.address(1)).await == 1 + waiters.len()).await;
        let mut watchers = watchers_by_path(&cluster).await;
        assert_eq!(watchers.remove(held.path()), Some(2));
        assert_eq!(watchers.into_values().collect::<Vec<usize>>(), vec![1; waiters.len() - 1]);
        held.release().await.unwrap();
        held = served(waiters.remove(0)).await;
        assert!(!waiters.iter().any(Waiter::is_finished));
    }
}

/// How many sessions watch the data of each znode on the first member.
async fn watchers_by_path(cluster: &Cluster) -> BTreeMap<String, usize> {
    let report = ask(cluster.address(1), "wchp").await;
    let entry = |text: &str| (format!("/{}", text.lines().next().unwrap()), text.matches('\t').count());
    format!("\n{report}").split("\n/").skip(1).map(entry).collect()
}

#[tokio::test]
async fn readers_share_and_a_writer_waits_for_all_of_them() {
    let (cluster, [a, b, c]) = trio().await;
    let (first, second) = (a.rw_lock("/rw").read().await.unwrap(), b.rw_lock("/rw").read().await.unwrap());
    let writer = queue_up(&c, "/rw", async |zk| zk.rw_lock("/rw").write().await).await;
    let late_reader = queue_up(&b, "/rw", async |zk| zk.rw_lock("/rw").read().await).await;

    second.release().await.unwrap();
    cluster.partition(&[1]);
    soon(first.lost()).await;
    assert!(!writer.is_finished() && !late_reader.is_finished());
    let writer = served(writer).await;
    assert!(!late_reader.is_finished());

    cluster.expire_session(&c).await.unwrap();
    assert!(served(late_reader).await.fencing_token() > writer.fencing_token());
    assert!(!writer.is_held());
}

#[tokio::test]
async fn a_semaphore_passes_on_whichever_permit_comes_free() {
    let (cluster, [a, b, c]) = trio().await;
    let acquire = async |zk: Client| zk.semaphore("/pool", 2).acquire().await;
    let (oldest, newer) = (acquire(a).await.unwrap(), acquire(b.clone()).await.unwrap());
    assert!(c.semaphore("/pool", 2).try_acquire().await.unwrap().is_none());
    assert!(matches!(c.semaphore("/pool", 0).acquire().await, Err(Error::Invalid(_))));
    let third = queue_up(&c, "/pool", acquire).await;
    let quitter = queue_up(&c, "/pool", acquire).await;
    let fourth = queue_up(&c, "/pool", acquire).await;
    let fifth = queue_up(&c, "/pool", acquire).await;
    quitter.abort();

    cluster.partition(&[1]);
    soon(oldest.lost()).await;
    assert!(!third.is_finished());
    let third = served(third).await;
    assert!(!fourth.is_finished());

    cluster.expire_session(&b).await.unwrap();
    let _fourth = served(fourth).await;
    assert!(!newer.is_held() && !fifth.is_finished());
    drop(third);
    assert!(served(fifth).await.is_held());
}

#[tokio::test]
async fn a_busy_semaphore_admits_no_more_than_its_permits_and_forgets_nobody() {
    let (_cluster, clients) = trio().await;
    let inside = tokio::sync::Semaphore::new(3);
    let contend = async |zk: &Client| {
        for _ in 0..8 {
            let _permit = zk.semaphore("/pool", 3).acquire().await.unwrap();
            let _place = inside.try_acquire().expect("a fourth holder");
            zk.set("/", "work").await.unwrap();
        }
    };
    soon(join_all(clients.iter().cycle().take(9).map(contend))).await;
}

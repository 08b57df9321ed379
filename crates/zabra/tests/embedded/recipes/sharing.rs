//! The counter, the barrier and the queue.

use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::future::join_all;
use zabra::CreateMode::Persistent;
use zabra::testing::Cluster;
use zabra::{Client, Error};
use zabra_harness::Proxy;

use super::{lasting_client, line, queue_up, served, trio};
use crate::probes::{soon, until, until_disconnected, watch_count};

#[tokio::test]
async fn a_counter_gives_each_value_once() {
    let (cluster, clients) = trio().await;
    let add = async |zk: &Client| zk.counter("/c/n").add(1).await.unwrap();
    let mut values: Vec<i64> = soon(join_all(clients.iter().cycle().take(24).map(add))).await;
    values.sort_unstable();
    assert_eq!(values, (1..=24).collect::<Vec<i64>>());

    let counter = clients[0].counter("/c/n");
    cluster.expire_session(&clients[0]).await.unwrap();
    assert_eq!(counter.add(-4).await, Ok(20));
    assert!(matches!(counter.add(i64::MAX).await, Err(Error::Invalid(_))));
    clients[0].set("/c", "text").await.unwrap();
    assert!(matches!(clients[0].counter("/c").get().await, Err(Error::Invalid(_))));

    cluster.partition(&[1]);
    until_disconnected(&clients[0]).await;
    assert_eq!(soon(clients[1].counter("/c/n").add(1)).await, Ok(21));
    let (added, ()) = tokio::join!(biased; soon(counter.add(1)), async { cluster.heal() });
    assert_eq!((added, clients[2].counter("/c/n").get().await), (Ok(22), Ok(22)));
}

#[tokio::test]
async fn a_counter_never_adds_twice_for_a_lost_reply() {
    let cluster = Cluster::start(1).await.unwrap();
    let proxy = Proxy::for_clients(cluster.address(1));
    let counter = lasting_client(&proxy.connect_string()).await.counter("/n");
    assert_eq!(counter.add(1).await, Ok(1));
    proxy.lose_reply_after(0);
    assert_eq!(counter.add(1).await, Ok(2));
    proxy.lose_reply_after(1);
    assert_eq!((counter.add(1).await, counter.get().await), (Ok(3), Ok(3)));
}

#[tokio::test]
async fn a_barrier_counts_only_those_still_waiting() {
    let (cluster, [a, b, c]) = trio().await;
    let arrive = async |zk: Client| zk.barrier("/gate").arrive(3).await;
    let onlooker = c.barrier("/gate");
    let onlooker = tokio::spawn(async move { onlooker.wait().await });
    let cut_off = queue_up(&a, "/gate", arrive).await;
    queue_up(&b, "/gate", arrive).await.abort();
    until(async || line(&c, "/gate").await.len() == 1).await;

    cluster.partition(&[1]);
    until(async || c.exists("/gate").await.is_ok_and(|gate| gate.is_none_or(|gate| gate.num_children == 0)))
        .await;
    let (expired, last) = (queue_up(&b, "/gate", arrive).await, queue_up(&c, "/gate", arrive).await);
    cluster.expire_session(&b).await.unwrap();
    until(async || line(&c, "/gate").await.len() == 2).await;
    assert!(![&onlooker, &cut_off, &expired, &last].iter().any(|party| party.is_finished()));

    cluster.heal();
    join_all([onlooker, cut_off, expired, last].map(served)).await;
    assert_eq!(line(&c, "/gate").await, ["open"]);
    c.barrier("/gate").reset().await.unwrap();
    assert!(line(&c, "/gate").await.is_empty());
}

#[tokio::test]
async fn whoever_came_before_a_barrier_opened_passes_although_it_is_reset_while_they_are_away() {
    let cluster = Cluster::start(1).await.unwrap();
    let (zk, proxy) = (cluster.client(1).await.unwrap(), Proxy::for_clients(cluster.address(1)));
    let (away, watching) =
        (lasting_client(&proxy.connect_string()).await, lasting_client(&proxy.connect_string()).await);
    let onlooker = watching.barrier("/gate");
    let onlooker = tokio::spawn(async move { onlooker.wait().await });
    until(async || watch_count(cluster.address(1)).await > 0).await;
    let party = queue_up(&away, "/gate", async |zk| zk.barrier("/gate").arrive(2).await).await;
    proxy.set_cut(true);
    tokio::join!(until_disconnected(&away), until_disconnected(&watching));

    soon(zk.barrier("/gate").arrive(2)).await.unwrap();
    zk.barrier("/gate").reset().await.unwrap();
    // The party that is away still has its znode, and is no party of the next round.
    let next = queue_up(&zk, "/gate", async |zk| zk.barrier("/gate").arrive(2).await).await;

    proxy.set_cut(false);
    join_all([onlooker, party].map(served)).await;
    assert!(!next.is_finished() && line(&zk, "/gate").await.len() == 1);
}

#[tokio::test]
async fn every_party_passes_a_barrier_that_the_first_one_through_resets() {
    let (_cluster, clients) = trio().await;
    for round in 0..40 {
        let (path, is_reset) = (format!("/gate-{round}"), AtomicBool::new(false));
        let pass = async |zk: &Client| {
            zk.barrier(&path).arrive(9).await.unwrap();
            if !is_reset.swap(true, Ordering::Relaxed) {
                zk.barrier(&path).reset().await.unwrap();
            }
        };
        soon(join_all(clients.iter().cycle().take(9).map(pass))).await;
        assert!(line(&clients[0], &path).await.is_empty(), "round {round} left it open");
    }
}

#[tokio::test]
async fn a_queue_hands_each_item_to_one_consumer_oldest_first() {
    let (_cluster, clients) = trio().await;
    for item in 0..30 {
        clients[0].queue("/jobs").push([item]).await.unwrap();
    }
    let consume = async |zk: &Client| {
        zk.sync().await.unwrap();
        let (queue, mut taken) = (zk.queue("/jobs"), Vec::<u8>::new());
        while let Some(claim) = queue.try_take().await.unwrap() {
            taken.push(claim.data()[0]);
            claim.finish().await.unwrap();
        }
        assert!(taken.is_sorted());
        taken
    };
    let mut taken = soon(join_all(clients.iter().map(consume))).await.concat();
    taken.sort_unstable();
    assert_eq!(taken, (0..30).collect::<Vec<u8>>());
    assert!(line(&clients[0], "/jobs").await.is_empty());
}

#[tokio::test]
async fn an_item_outlives_its_consumers_and_is_finished_once() {
    let (cluster, [a, b, c]) = trio().await;
    let (consumer, producer) = (a.queue("/jobs"), c.queue("/jobs"));
    let (cut_off, pushed) = tokio::join!(soon(consumer.take()), producer.push("job"));
    pushed.unwrap();
    assert!(producer.try_take().await.unwrap().is_none());

    cluster.partition(&[1]);
    let expired = soon(b.queue("/jobs").take()).await.unwrap();
    cluster.heal();
    cluster.expire_session(&b).await.unwrap();
    drop(soon(producer.take()).await.unwrap());
    let last = soon(producer.take()).await.unwrap();
    assert_eq!(last.data(), "job");

    until(async || a.sync().await.is_ok()).await;
    for lapsed in [cut_off.unwrap(), expired] {
        let outcome = lapsed.finish_with(|results| results.create("/done", "stale", Persistent)).await;
        assert_eq!(outcome, Err(Error::LockLost));
    }
    last.finish_with(|results| results.create("/done", "once", Persistent)).await.unwrap();
    assert_eq!(c.get("/done").await.unwrap().0, "once");
    assert!(line(&c, "/jobs").await.is_empty());
}

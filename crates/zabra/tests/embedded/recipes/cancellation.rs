//! Every way to acquire, interrupted at every step.

use std::any::Any;
use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use zabra::testing::Cluster;
use zabra::{Client, Error};
use zabra_harness::Proxy;

use super::{lasting_client, line};
use crate::probes::{soon, until, until_disconnected, watch_count};

/// A recipe that puts one ephemeral into a directory for as long as its result lives.
#[derive(Clone, Copy, Debug)]
enum Recipe {
    Lock,
    TryLock,
    Read,
    Write,
    Permit,
    Campaign,
    Join,
    Claim,
}

impl Recipe {
    const ALL: [Self; 8] = [
        Self::Lock,
        Self::TryLock,
        Self::Read,
        Self::Write,
        Self::Permit,
        Self::Campaign,
        Self::Join,
        Self::Claim,
    ];

    /// A directory of its own for each round, so that the steps which create parents are interrupted too.
    async fn prepare(self, zk: &Client, round: usize) -> String {
        let path = format!("/{self:?}/{round}");
        if let Self::Claim = self {
            zk.queue(&path).push("job").await.unwrap();
        }
        path
    }

    async fn acquire(self, zk: &Client, path: &str) -> Result<Box<dyn Any>, Error> {
        Ok(match self {
            Self::Lock => Box::new(zk.lock(path).await?),
            Self::TryLock => Box::new(zk.try_lock(path).await?),
            Self::Read => Box::new(zk.rw_lock(path).read().await?),
            Self::Write => Box::new(zk.rw_lock(path).write().await?),
            Self::Permit => Box::new(zk.semaphore(path, 1).acquire().await?),
            Self::Campaign => Box::new(zk.election(path).campaign("me").await?),
            Self::Join => Box::new(zk.group(path).join("me", "").await?),
            Self::Claim => Box::new(zk.queue(path).take().await?),
        })
    }
}

/// Drops `work` when it has been polled `polls` times, and says whether it finished before that.
async fn finishes_within(polls: usize, work: impl Future) -> bool {
    let (mut work, mut left) = (pin!(work), polls);
    poll_fn(|context| {
        left -= 1;
        match work.as_mut().poll(context) {
            Poll::Pending if left > 0 => Poll::Pending,
            outcome => Poll::Ready(outcome.is_ready()),
        }
    })
    .await
}

async fn until_nothing_is_left(cluster: &Cluster, zk: &Client) {
    until(async || {
        zk.ephemerals("/").await.unwrap().is_empty() && watch_count(cluster.address(1)).await == 0
    })
    .await;
}

#[tokio::test]
async fn cancelling_at_any_poll_leaves_no_orphan() {
    let cluster = Cluster::start(1).await.unwrap();
    let zk = lasting_client(&cluster.connect_string()).await;
    for recipe in Recipe::ALL {
        for polls in 1.. {
            let path = recipe.prepare(&zk, polls).await;
            let has_finished = soon(finishes_within(polls, recipe.acquire(&zk, &path))).await;
            // An orphan would stand in the way of this, or be left after it.
            drop(soon(recipe.acquire(&zk, &path)).await.unwrap());
            until_nothing_is_left(&cluster, &zk).await;
            if has_finished {
                break;
            }
        }
    }
}

#[tokio::test]
async fn cancelling_a_waiter_gives_up_its_place_and_its_watch() {
    let cluster = Cluster::start(1).await.unwrap();
    let (holder, zk) = (cluster.client(1).await.unwrap(), lasting_client(&cluster.connect_string()).await);
    for recipe in [Recipe::Lock, Recipe::Write, Recipe::Permit, Recipe::Campaign] {
        let path = recipe.prepare(&zk, 0).await;
        let held = recipe.acquire(&holder, &path).await.unwrap();
        tokio::select! {
            _ = recipe.acquire(&zk, &path) => panic!("{recipe:?} has two holders"),
            () = until(async || watch_count(cluster.address(1)).await == 2) => {}
        }
        until(async || line(&zk, &path).await.len() == 1 && watch_count(cluster.address(1)).await == 1).await;
        drop(held);
        until_nothing_is_left(&cluster, &holder).await;
    }
}

#[tokio::test]
async fn losing_any_reply_of_an_acquire_or_a_release_leaves_no_orphan() {
    let cluster = Cluster::start(1).await.unwrap();
    let proxy = Proxy::for_clients(cluster.address(1));
    let (zk, observer) = (lasting_client(&proxy.connect_string()).await, cluster.client(1).await.unwrap());
    let ephemerals_in = async |path: &str| {
        line(&observer, path).await.iter().filter(|name| *name != "item-0000000000").count()
    };
    for recipe in Recipe::ALL {
        for replies in 0.. {
            let path = recipe.prepare(&observer, replies).await;
            proxy.lose_reply_after(replies);
            let held = soon(recipe.acquire(&zk, &path)).await.unwrap();
            assert_eq!(ephemerals_in(&path).await, 1, "{recipe:?} after losing reply {replies}");
            drop(held);
            until(async || ephemerals_in(&path).await == 0).await;
            if proxy.disarm() {
                assert!(replies > 1);
                break;
            }
        }
    }
    until_nothing_is_left(&cluster, &zk).await;
}

#[tokio::test]
async fn a_guard_dropped_without_a_connection_is_released_on_the_next() {
    let cluster = Cluster::start(1).await.unwrap();
    let proxy = Proxy::for_clients(cluster.address(1));
    let zk = lasting_client(&proxy.connect_string()).await;
    let held = zk.lock("/lock").await.unwrap();
    proxy.set_cut(true);
    until_disconnected(&zk).await;
    drop(held);
    proxy.set_cut(false);
    until_nothing_is_left(&cluster, &zk).await;
}

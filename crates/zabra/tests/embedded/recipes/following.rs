//! The watched value and the cache.

use futures_util::StreamExt;
use zabra::CreateMode::Persistent;
use zabra::recipes::{Cache, Live, Tree, Value};
use zabra::testing::Cluster;
use zabra::{Acl, Client, Error, Permissions};
use zabra_harness::Proxy;

use super::{lasting_client, trio};
use crate::probes::{soon, until, until_disconnected, watch_count};

/// A value on `/t/a` and a cache of `/t`.
struct Followers {
    value: Live<Option<Value>>,
    cache: Cache,
}

impl Followers {
    async fn of(zk: &Client) -> Self {
        Self { value: zk.watch_value("/t/a").await.unwrap(), cache: zk.cache("/t").await.unwrap() }
    }

    /// Waits until both show exactly these znodes below `/t`.
    async fn expect(&mut self, expected: &[(&str, &str)]) {
        let matches = |tree: &Tree| {
            let below = tree.iter().filter(|(path, _)| *path != "/t");
            below
                .map(|(path, value)| (path.as_str(), str::from_utf8(&value.data).unwrap()))
                .eq(expected.to_vec())
        };
        let tree = soon(self.cache.wait_for(matches)).await.unwrap();
        let change = |value: Option<&Value>| value.map(|value| (value.data.clone(), value.stat.mzxid));
        soon(self.value.wait_for(|value| change(value.as_ref()) == change(tree.get("/t/a")))).await.unwrap();
    }
}

#[tokio::test]
async fn they_converge_after_a_partition_and_after_expiry() {
    let (cluster, [reader, writer, _]) = trio().await;
    let mut followers = Followers::of(&reader).await;
    assert_eq!((followers.value.get(), followers.cache.get().len()), (None, 0));
    writer.create_all("/t/a", "1", Persistent).await.unwrap();
    writer.create_all("/t/old/deep", "x", Persistent).await.unwrap();
    followers.expect(&[("/t/a", "1"), ("/t/old", ""), ("/t/old/deep", "x")]).await;

    cluster.partition(&[1]);
    until_disconnected(&reader).await;
    until(async || writer.set("/t/a", "2").await.is_ok()).await;
    writer.delete_all("/t/old").await.unwrap();
    writer.create_all("/t/new/deep", "y", Persistent).await.unwrap();
    assert_eq!(followers.value.get().unwrap().data, "1");
    cluster.heal();
    followers.expect(&[("/t/a", "2"), ("/t/new", ""), ("/t/new/deep", "y")]).await;

    let (expired, deleted) = tokio::join!(cluster.expire_session(&reader), writer.delete_all("/t"));
    assert_eq!((expired, deleted), (Ok(()), Ok(())));
    followers.expect(&[]).await;
    writer.create_all("/t/a", "3", Persistent).await.unwrap();
    followers.expect(&[("/t/a", "3")]).await;
}

#[tokio::test]
async fn they_converge_whichever_reply_is_lost() {
    let cluster = Cluster::start(1).await.unwrap();
    let proxy = Proxy::for_clients(cluster.address(1));
    let (reader, writer) = (lasting_client(&proxy.connect_string()).await, cluster.client(1).await.unwrap());
    writer.create_all("/t/a", "", Persistent).await.unwrap();
    for replies in 0.. {
        proxy.lose_reply_after(replies);
        let mut followers = Followers::of(&reader).await;
        let (path, text) = (format!("/t/b{replies}"), replies.to_string());
        writer.transaction().set("/t/a", &text).create(&path, "", Persistent).commit().await.unwrap();
        followers.expect(&[("/t/a", &text), (&path, "")]).await;
        writer.delete(&path).await.unwrap();
        followers.expect(&[("/t/a", &text)]).await;
        if proxy.disarm() {
            break;
        }
    }
    until(async || watch_count(cluster.address(1)).await == 0).await;
}

#[tokio::test]
async fn they_leave_out_what_is_private_and_end_with_their_client() {
    let cluster = Cluster::start(1).await.unwrap();
    let zk = cluster.client(1).await.unwrap();
    zk.create_all("/t/a", "1", Persistent).await.unwrap();
    zk.with_acl([Acl::anyone(Permissions::WRITE)]).create("/t/private", "", Persistent).await.unwrap();
    let mut followers = Followers::of(&zk).await;
    followers.expect(&[("/t/a", "1")]).await;

    let mut values = Box::pin(followers.value.clone().into_stream().map(|value| value.unwrap().data));
    assert_eq!(soon(values.next()).await.unwrap(), "1");
    zk.set("/t/a", "2").await.unwrap();
    assert_eq!(soon(values.next()).await.unwrap(), "2");
    zk.close().await;
    assert_eq!(soon(values.next()).await, None);
    assert_eq!(soon(followers.cache.wait_for(|_| false)).await, Err(Error::Closed));
}

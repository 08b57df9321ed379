//! Each recipe's promises, under partition, expiry and cancellation.

mod cancellation;
mod election;
mod following;
mod group;
mod locks;
mod sharing;

use tokio::task::JoinHandle;
use zabra::recipes::Guard;
use zabra::testing::Cluster;
use zabra::{Client, Code, Error};

use crate::probes::{soon, until};
use crate::suite::LONG_SESSION;

/// A cluster, and a client of each member in order.
async fn trio() -> (Cluster, [Client; 3]) {
    let cluster = Cluster::start(3).await.unwrap();
    let clients = tokio::try_join!(cluster.client(1), cluster.client(2), cluster.client(3)).unwrap();
    (cluster, clients.into())
}

/// A client over TCP whose session will not expire, which would clean up after a recipe that had not.
async fn lasting_client(hosts: &str) -> Client {
    Client::connector(hosts).session_timeout(2 * LONG_SESSION).connect().await.unwrap()
}

/// The children of a znode that may have been reaped, with every acknowledged write in them.
async fn line(zk: &Client, path: &str) -> Vec<String> {
    zk.sync().await.unwrap();
    match zk.children(path).await {
        Err(error) if error.code() == Some(Code::NoNode) => Vec::new(),
        names => names.unwrap(),
    }
}

type Waiter<T = Guard> = JoinHandle<Result<T, Error>>;

/// Starts `acquire` with its own handle on `zk`, and waits until it stands in the line at `path`.
async fn queue_up<T: Send + 'static, F>(
    zk: &Client,
    path: &str,
    acquire: impl FnOnce(Client) -> F,
) -> Waiter<T>
where
    F: Future<Output = Result<T, Error>> + Send + 'static,
{
    let before = line(zk, path).await.len();
    let waiter = tokio::spawn(acquire(zk.clone()));
    until(async || line(zk, path).await.len() > before).await;
    waiter
}

#[track_caller]
fn served<T>(waiter: Waiter<T>) -> impl Future<Output = T> {
    soon(async { waiter.await.unwrap().unwrap() })
}

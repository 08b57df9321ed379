use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::join_all;
use futures_util::{FutureExt, StreamExt};
use zabra_types::{Code, path};

use super::live::Publisher;
use super::{Live, Value};
use crate::error::Tolerate;
use crate::{Client, Error, Notice, Scope, Start, Update, WatchStream};

/// How many znodes are read at once.
const READS_AT_ONCE: usize = 512;

/// Znodes by path. Holding on to one makes the cache copy its index at the next change.
pub type Tree = Arc<BTreeMap<String, Value>>;

/// A local copy of a subtree. Made by [`Client::cache`].
pub type Cache = Live<Tree>;

impl Client {
    /// Copies a znode, which need not exist, and everything below it, and keeps the copy current. Znodes
    /// that this client may not read are left out. Cancelling leaves no watch.
    ///
    /// On zabra the copy is always the tree as it was at some zxid, and a reconnect fetches only what changed.
    /// On ZooKeeper it converges, and a reconnect reads everything again.
    ///
    /// ```no_run
    /// # async fn example(zk: zabra_client::Client) -> Result<(), zabra_client::Error> {
    /// let routes = zk.cache("/routes").await?;
    /// let backend = routes.get().get("/routes/search").map(|value| value.data.clone());
    /// # Ok(()) }
    /// ```
    pub async fn cache(&self, path: &str) -> Result<Cache, Error> {
        match self.changes(path, Scope::Subtree, Start::Copy).await {
            Err(Error::Unsupported(_)) => {}
            stream => {
                let root = path.to_owned();
                let absorb = move |update: Update, tree: &mut Tree| {
                    let is_news = update != Update::Restart;
                    update.apply_to(Arc::make_mut(tree), &root);
                    is_news
                };
                return Live::following(self, stream?, absorb).await;
            }
        }
        let notices = self.retry(|| self.watch_recursive(path)).await?;
        let first = self.retry(|| read_subtree(self, path)).await?;
        Ok(Live::spawn(self, first, |publisher| follow(self.clone(), path.to_owned(), notices, publisher)))
    }
}

/// For a server without change streams. Reads again whatever an event names, and everything after events were missed.
async fn follow(
    client: Client,
    root: String,
    mut notices: WatchStream,
    publisher: Publisher<Tree>,
) -> Result<(), Error> {
    while let Some(first) = notices.next().await {
        let waiting = std::iter::from_fn(|| StreamExt::next(&mut notices).now_or_never().flatten());
        let named = std::iter::once(first).chain(waiting).take(READS_AT_ONCE).map(|notice| match notice {
            Notice::Event(event) => Some(event.path),
            Notice::Missed => None,
        });
        let Some(paths) = named.collect::<Option<Vec<String>>>() else {
            publisher.publish(client.retry(|| read_subtree(&client, &root)).await?);
            continue;
        };
        let values = client.retry(|| read_all(&client, &paths)).await?;
        publisher.update(|tree| {
            paths
                .into_iter()
                .zip(values)
                .fold(false, |changed, (path, value)| store(tree, path, value) | changed)
        });
    }
    Ok(())
}

/// Says whether that was news.
fn store(tree: &mut Tree, path: String, value: Option<Value>) -> bool {
    if tree.get(&path) == value.as_ref() {
        return false;
    }
    match value {
        Some(value) => Arc::make_mut(tree).insert(path, value),
        None => Arc::make_mut(tree).remove(&path),
    };
    true
}

fn if_visible<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    Ok(result.tolerate(Code::NoNode).tolerate(Code::NoAuth)?.flatten())
}

async fn read_all(client: &Client, paths: &[String]) -> Result<Vec<Option<Value>>, Error> {
    let results = join_all(paths.iter().map(|path| client.get(path))).await;
    results
        .into_iter()
        .map(|result| Ok(if_visible(result)?.map(|(data, stat)| Value { data, stat })))
        .collect()
}

async fn read_subtree(client: &Client, root: &str) -> Result<Tree, Error> {
    let (mut tree, mut unread) = (BTreeMap::new(), vec![root.to_owned()]);
    while !unread.is_empty() {
        let paths = unread.split_off(unread.len().saturating_sub(READS_AT_ONCE));
        let values = read_all(client, &paths).await?;
        let found: Vec<(String, Value)> =
            paths.into_iter().zip(values).filter_map(|(path, value)| Some((path, value?))).collect();
        let parents: Vec<&String> =
            found.iter().filter(|(_, value)| value.stat.num_children > 0).map(|(path, _)| path).collect();
        for (parent, names) in
            parents.iter().zip(join_all(parents.iter().map(|parent| client.children(parent))).await)
        {
            unread.extend(if_visible(names)?.iter().flatten().map(|name| path::join(parent, name)));
        }
        tree.extend(found);
    }
    Ok(Arc::new(tree))
}

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use zabra_types::{Code, path};

use super::owned::Owned;
use super::support::unique_name;
use super::ticket::in_order;
use crate::error::Tolerate;
use crate::{Bytes, Client, CreateMode, Error, Transaction, Watch};

const ITEM: &str = "item-";

/// An ephemeral with this after an item's name says that the item is taken.
const CLAIMED: &str = ".claimed";

/// Work for many consumers, oldest first. An item stays in the queue until its consumer says that it is
/// done, so a crash loses none. One that is put back may be overtaken by those that a consumer had already
/// listed. Made by [`Client::queue`].
///
/// ```no_run
/// # async fn example(zk: zabra_client::Client) -> Result<(), zabra_client::Error> {
/// let jobs = zk.queue("/jobs");
/// jobs.push("resize 17.png").await?;
/// let job = jobs.take().await?;
/// println!("working on {:?}", job.data());
/// job.finish().await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Queue {
    client: Client,
    path: String,
    /// Items that were free at the last listing, so that a long queue is not listed for every one.
    candidates: Arc<Mutex<VecDeque<String>>>,
}

/// An item that this consumer has taken. Dropping it, or losing the session, puts the item back.
#[derive(Debug)]
#[must_use = "dropping a claim puts its item back"]
pub struct Claim {
    data: Bytes,
    item: String,
    marker: Owned,
    /// Keeps the session open.
    _client: Client,
}

impl Client {
    /// The queue at `path`.
    pub fn queue(&self, path: &str) -> Queue {
        Queue { client: self.clone(), path: path.to_owned(), candidates: Arc::default() }
    }
}

impl Queue {
    /// Adds an item at the back. With [`Error::OutcomeUnknown`], or if cancelled, it may have been added.
    pub async fn push(&self, data: impl AsRef<[u8]>) -> Result<(), Error> {
        self.client
            .create_all(&path::join(&self.path, ITEM), data, CreateMode::PersistentSequential)
            .await
            .map(drop)
    }

    /// Waits for an item that nobody has taken. Cancelling takes none.
    pub async fn take(&self) -> Result<Claim, Error> {
        let attempt = || async {
            loop {
                match self.claim_any().await? {
                    Ok(claim) => return Ok(claim),
                    Err(changed) => changed.await?,
                };
            }
        };
        self.client.retry(attempt).await
    }

    /// An item that nobody has taken, if there is one. Cancelling takes none.
    pub async fn try_take(&self) -> Result<Option<Claim>, Error> {
        Ok(self.client.retry(|| self.claim_any()).await?.ok())
    }

    /// A claim, or else a watch for the queue's next change.
    async fn claim_any(&self) -> Result<Result<Claim, Watch>, Error> {
        loop {
            let candidate = self.candidates.lock().pop_front();
            if let Some(name) = candidate {
                let item = path::join(&self.path, &name);
                let claiming = claim(self.client.in_session().await?.detached(), item.clone());
                match self.client.uncancellable(claiming).await? {
                    Some((data, marker)) => {
                        return Ok(Ok(Claim { data, item, marker, _client: self.client.clone() }));
                    }
                    None => continue,
                }
            }
            let (names, changed) = self.client.watch_children_or_absence(&self.path).await?;
            let taken: HashSet<String> =
                names.iter().filter_map(|name| name.strip_suffix(CLAIMED)).map(Into::into).collect();
            let free: VecDeque<String> =
                in_order(names, &[ITEM]).into_iter().filter(|name| !taken.contains(name)).collect();
            if free.is_empty() {
                return Ok(Err(changed));
            }
            *self.candidates.lock() = free;
        }
    }
}

/// The item's data and the mark on it, or `None` if another consumer was first.
async fn claim(client: Client, item: String) -> Result<Option<(Bytes, Owned)>, Error> {
    let (marker, token) = (format!("{item}{CLAIMED}"), unique_name());
    let attempt =
        || client.transaction().require(&item).create(&marker, &token, CreateMode::Ephemeral).commit();
    client.retry(attempt).await.tolerate(Code::NoNode).tolerate(Code::NodeExists)?;
    // The token tells whose it is, even if an attempt's reply was lost.
    let found = client.retry(|| client.get(&marker)).await.tolerate(Code::NoNode)?;
    let Some((_, stat)) = found.filter(|(holder, _)| *holder == token) else { return Ok(None) };
    let marker = Owned::named(client.clone(), marker, &stat);
    let found = client.retry(|| client.get(&item)).await.tolerate(Code::NoNode)?;
    Ok(found.map(|(data, _)| (data, marker)))
}

impl Claim {
    /// What was pushed.
    pub fn data(&self) -> &Bytes {
        &self.data
    }

    /// Removes the item for good. With [`Error::LockLost`], the claim had lapsed and the item may go to
    /// another consumer. If cancelled, the item is removed or put back.
    pub async fn finish(self) -> Result<(), Error> {
        self.finish_with(|transaction| transaction).await
    }

    /// As [`finish`](Self::finish), in one transaction with the parts that `results` adds, so that they are
    /// written exactly once.
    pub async fn finish_with(self, results: impl FnOnce(Transaction) -> Transaction) -> Result<(), Error> {
        let Self { item, marker, .. } = self;
        let transaction = results(marker.client.fenced_transaction(&marker.path));
        transaction.delete(&marker.path).delete(&item).commit().await?;
        marker.forget();
        Ok(())
    }
}

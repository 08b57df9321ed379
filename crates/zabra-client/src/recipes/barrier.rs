//! A barrier is open while its znode has the child `open`. A reset deletes that child and, in the same transaction,
//! sets the barrier's own data to what it was. A party that was slow to look can then still tell, from the barrier's
//! `mzxid`, that it has been open since the party arrived.

use futures_util::future::select;
use zabra_types::{Code, EventKind, Stat, Zxid, path};

use super::ticket::{Ticket, in_order};
use crate::error::Tolerate;
use crate::{Client, CreateMode, Error};

const PARTY: &str = "party-";

/// A gate that holds processes back until it opens: on request, or when enough have arrived. It stays open
/// until it is [reset](Self::reset). Made by [`Client::barrier`].
///
/// Its znode is the barrier's own, and stays until it is deleted. Setting that znode's data counts as opening and resetting the barrier.
#[derive(Clone, Debug)]
pub struct Barrier {
    client: Client,
    path: String,
    /// The znode whose existence means "open".
    open_path: String,
}

impl Client {
    /// The barrier at `path`.
    pub fn barrier(&self, path: &str) -> Barrier {
        Barrier { client: self.clone(), path: path.to_owned(), open_path: path::join(path, "open") }
    }
}

/// The zxid of the last reset of a barrier whose znode has this metadata, or 0.
fn last_reset(barrier: Option<Stat>) -> Zxid {
    barrier.filter(|stat| stat.version != 0).map_or(0, |stat| stat.mzxid)
}

impl Barrier {
    /// Waits until it is open, or has been open at any time since this call. Cancelling has no effect.
    pub async fn wait(&self) -> Result<(), Error> {
        let client = &self.client;
        let since = client.retry(|| self.read_last_reset()).await?;
        client.retry(|| self.wait_in(client, since)).await
    }

    /// Without the sync, a reset from before this call could pass for one after it.
    async fn read_last_reset(&self) -> Result<Zxid, Error> {
        self.client.sync().await?;
        Ok(last_reset(self.client.exists(&self.path).await?))
    }

    /// Waits until it is open, or has been reset after the write `since`.
    async fn wait_in(&self, client: &Client, since: Zxid) -> Result<(), Error> {
        loop {
            let (open, opened) = client.exists_and_watch(&self.open_path).await?;
            if open.is_some() {
                return Ok(());
            }
            let (barrier, changed) = client.exists_and_watch(&self.path).await?;
            if last_reset(barrier) > since {
                return Ok(());
            }
            let event = select(opened, changed).await.factor_first().0?;
            if event.kind == EventKind::Created && event.path == self.open_path {
                return Ok(());
            }
        }
    }

    /// Arrives, opens it if `parties` are now waiting here, and waits until it has been open, however soon it is
    /// reset. One that is cancelled, or whose process dies, no longer counts.
    pub async fn arrive(&self, parties: usize) -> Result<(), Error> {
        // A party whose session expires arrives again, and keeps the time of its first arrival.
        let first_arrival = std::sync::OnceLock::new();
        // The znode remembers the last reset, so it must not be a container, which goes with its last child.
        let create = || self.client.create_all(&self.path, [], CreateMode::Persistent);
        if self.client.retry(|| self.client.exists(&self.path)).await?.is_none() {
            self.client.retry(create).await.tolerate(Code::NodeExists)?;
        }
        let attempt = || async {
            // A party that has already passed must not count in the next round.
            if let Some(&arrived) = first_arrival.get()
                && self.read_last_reset().await? > arrived
            {
                return Ok(());
            }
            let ticket = Ticket::take(&self.client, &self.path, PARTY, &[]).await?;
            let arrived = *first_arrival.get_or_init(|| ticket.node.czxid);
            let client = &ticket.node.client;
            client.retry(|| self.open_if_full(client, parties, arrived)).await?;
            client.retry(|| self.wait_in(client, arrived)).await?;
            ticket.node.delete().await
        };
        self.client.retry(attempt).await
    }

    /// Opens it if `parties` are waiting, unless it has been reset since the write `arrived`.
    async fn open_if_full(&self, client: &Client, parties: usize, arrived: Zxid) -> Result<(), Error> {
        let Some(barrier) = client.exists(&self.path).await? else { return Ok(()) };
        let reset = last_reset(Some(barrier));
        if reset > arrived || self.count_waiting(client, reset, parties).await? < parties {
            return Ok(());
        }
        let unreset = client.transaction().require_version(&self.path, barrier.version);
        let opened = unreset.create(&self.open_path, [], CreateMode::Persistent).commit().await;
        opened.tolerate(Code::BadVersion).tolerate(Code::NodeExists).map(drop)
    }

    /// Counts the parties that have arrived since the write `reset`, or returns some number below `wanted`. Those from
    /// before may not have left yet.
    async fn count_waiting(&self, client: &Client, reset: Zxid, wanted: usize) -> Result<usize, Error> {
        let line = in_order(client.children(&self.path).await?, &[PARTY]);
        let mut waiting = line.as_slice();
        while let [oldest, later @ ..] = waiting
            && reset != 0
            && waiting.len() >= wanted
        {
            let party = client.exists(&path::join(&self.path, oldest)).await?;
            if party.is_some_and(|party| party.czxid > reset) {
                break;
            }
            waiting = later;
        }
        Ok(waiting.len())
    }

    /// Opens it. If cancelled, it may still open.
    pub async fn open(&self) -> Result<(), Error> {
        let create = || self.client.create_all(&self.open_path, [], CreateMode::Persistent);
        self.client.retry(create).await.tolerate(Code::NodeExists).map(drop)
    }

    /// Closes it again. Whoever was waiting while it was open still passes. If cancelled, it may still close.
    pub async fn reset(&self) -> Result<(), Error> {
        let client = &self.client;
        let attempt = || async {
            client.sync().await?;
            let (data, _) = client.get(&self.path).await?;
            client.transaction().delete(&self.open_path).set(&self.path, data).commit().await
        };
        client.retry(attempt).await.tolerate(Code::NoNode).map(drop)
    }
}

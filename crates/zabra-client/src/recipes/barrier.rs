use zabra_types::{Code, path};

use super::ticket::{Ticket, in_order};
use crate::error::Tolerate;
use crate::{Client, CreateMode, Error};

const PARTY: &str = "party-";

/// A gate that holds processes back until it opens: on request, or when enough have arrived. It stays open
/// until it is [reset](Self::reset). Made by [`Client::barrier`].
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

impl Barrier {
    /// Waits until it is open. Cancelling has no effect.
    pub async fn wait(&self) -> Result<(), Error> {
        self.client.persist(|| self.wait_in(&self.client)).await
    }

    async fn wait_in(&self, client: &Client) -> Result<(), Error> {
        match client.exists_and_watch(&self.open_path).await? {
            (Some(_), _) => Ok(()),
            (None, created) => created.await.map(drop),
        }
    }

    /// Arrives, opens it if `parties` are now waiting here, and waits until it is open. One that is
    /// cancelled, or whose process dies, no longer counts.
    pub async fn arrive(&self, parties: usize) -> Result<(), Error> {
        let attempt = || async {
            let ticket = Ticket::take(&self.client, &self.path, PARTY, &[]).await?;
            let client = &ticket.node.client;
            if in_order(client.persist(|| client.children(&ticket.directory)).await?, &[PARTY]).len()
                >= parties
            {
                self.open().await?;
            }
            client.persist(|| self.wait_in(client)).await?;
            ticket.node.delete().await
        };
        self.client.persist(attempt).await
    }

    /// Opens it. If cancelled, it may still open.
    pub async fn open(&self) -> Result<(), Error> {
        let create = || self.client.create_all(&self.open_path, [], CreateMode::Persistent);
        self.client.persist(create).await.tolerate(Code::NodeExists).map(drop)
    }

    /// Closes it again. If cancelled, it may still close.
    pub async fn reset(&self) -> Result<(), Error> {
        self.client.persist(|| self.client.delete(&self.open_path)).await.tolerate(Code::NoNode).map(drop)
    }
}

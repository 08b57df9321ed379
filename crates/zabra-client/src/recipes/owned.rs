//! An ephemeral znode that goes when its owner does.

use zabra_types::{Code, Stat, Zxid};

use crate::error::Tolerate;
use crate::{Client, Error};

/// An ephemeral znode of ours. Dropping this deletes it, as soon as there is a connection.
#[derive(Debug)]
pub(super) struct Owned {
    /// Pinned to the znode's session, and detached.
    pub(super) client: Client,
    pub(super) path: String,
    pub(super) czxid: Zxid,
    /// Whether someone else could come to have a znode at the same path.
    is_name_shared: bool,
    is_settled: bool,
}

impl Owned {
    /// For a znode whose name nobody else would use.
    pub(super) fn unique(client: Client, path: String, stat: &Stat) -> Self {
        Self { client, path, czxid: stat.czxid, is_name_shared: false, is_settled: false }
    }

    /// For a znode whose name others may take once it is gone.
    pub(super) fn named(client: Client, path: String, stat: &Stat) -> Self {
        Self { client, path, czxid: stat.czxid, is_name_shared: true, is_settled: false }
    }

    /// The znode is known to be gone.
    pub(super) fn forget(mut self) {
        self.is_settled = true;
    }

    fn deletion(&self) -> impl Future<Output = Result<(), Error>> + use<> {
        let (client, path, czxid, is_name_shared) =
            (self.client.clone(), self.path.clone(), self.czxid, self.is_name_shared);
        async move {
            let attempt = || async {
                if is_name_shared {
                    // An earlier attempt may have deleted it, out of this member's sight so far.
                    client.sync().await?;
                    if client.exists(&path).await?.is_none_or(|stat| stat.czxid != czxid) {
                        return Ok(());
                    }
                }
                client.delete(&path).await.tolerate(Code::NoNode).map(drop)
            };
            match client.retry(attempt).await {
                Err(Error::SessionExpired | Error::Closed) => Ok(()),
                outcome => outcome,
            }
        }
    }

    /// Deletes it and waits for that. If cancelled, the drop takes over.
    pub(super) async fn delete(mut self) -> Result<(), Error> {
        let outcome = self.deletion().await;
        self.is_settled = true;
        outcome
    }

    /// Waits until it has gone, by someone's delete or with its session. The error says which.
    pub(super) fn gone(&self) -> impl Future<Output = Result<(), Error>> + use<> {
        let (client, path, czxid) = (self.client.clone(), self.path.clone(), self.czxid);
        async move {
            loop {
                match client.retry(|| client.get_and_watch(&path)).await.tolerate(Code::NoNode)? {
                    Some((_, stat, changed)) if stat.czxid == czxid => changed.await?,
                    _ => return Ok(()),
                };
            }
        }
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        if !self.is_settled {
            let deletion = self.deletion();
            self.client.session().spawner.detach(async {
                deletion.await.unwrap_or_else(|error| tracing::warn!("cannot clean up: {error}"));
            });
        }
    }
}

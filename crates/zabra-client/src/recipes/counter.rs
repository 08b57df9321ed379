use zabra_types::Code;

use crate::error::Tolerate;
use crate::{Client, CreateMode, Error};

/// A shared number that starts at 0, stored as Curator's `DistributedAtomicLong` stores it. Made by
/// [`Client::counter`].
#[derive(Clone, Debug)]
pub struct Counter {
    client: Client,
    path: String,
}

impl Client {
    /// The counter at `path`.
    pub fn counter(&self, path: &str) -> Counter {
        Counter { client: self.clone(), path: path.to_owned() }
    }
}

impl Counter {
    /// Its value, with every acknowledged change in it. Cancelling has no effect.
    pub async fn get(&self) -> Result<i64, Error> {
        self.client.retry(|| self.client.sync()).await?;
        Ok(self.read().await?.0)
    }

    /// Adds `amount` and returns the new value. It is added once or, with any error but
    /// [`Error::OutcomeUnknown`], not at all. If cancelled, it may still be added.
    pub async fn add(&self, amount: i64) -> Result<i64, Error> {
        loop {
            let (value, version) = self.read().await?;
            let sum = value
                .checked_add(amount)
                .ok_or_else(|| Error::Invalid(format!("{} would overflow", self.path)))?;
            let written = match version {
                Some(version) => self.client.set_if(&self.path, sum.to_be_bytes(), version).await.map(drop),
                None => self
                    .client
                    .create_all(&self.path, sum.to_be_bytes(), CreateMode::Persistent)
                    .await
                    .map(drop),
            };
            let is_race =
                |code| code == Code::BadVersion || code == version.map_or(Code::NodeExists, |_| Code::NoNode);
            match written {
                Ok(()) => return Ok(sum),
                Err(error) if error.code().is_some_and(is_race) => {}
                Err(Error::OutcomeUnknown) => return Err(Error::OutcomeUnknown),
                Err(error) => self.client.recover(error).await?,
            }
        }
    }

    /// The value, and the znode's version if it exists.
    async fn read(&self) -> Result<(i64, Option<i32>), Error> {
        let found = self.client.retry(|| self.client.get(&self.path)).await.tolerate(Code::NoNode)?;
        let Some((data, stat)) = found else { return Ok((0, None)) };
        match data[..].try_into() {
            Ok(bytes) => Ok((i64::from_be_bytes(bytes), Some(stat.version))),
            Err(_) if data.is_empty() => Ok((0, Some(stat.version))),
            Err(_) => {
                Err(Error::Invalid(format!("{} holds {} bytes, and a counter has 8", self.path, data.len())))
            }
        }
    }
}

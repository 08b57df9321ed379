use std::ops::Deref;

use zabra_types::{Code, Zxid, path};

use super::lock::{Contest, Rule};
use super::ticket::{LATCH, in_order};
use super::{Guard, Live};
use crate::error::Tolerate;
use crate::{Bytes, Client, Error, Watch};

/// Picks one leader among candidates, in order of arrival and in the layout of Curator's `LeaderLatch`.
/// Made by [`Client::election`].
///
/// ```no_run
/// # async fn lead() {}
/// # async fn example(zk: zabra_client::Client) -> Result<(), zabra_client::Error> {
/// loop {
///     let leadership = zk.election("/scheduler").campaign("host-a").await?;
///     tokio::select! {
///         () = lead() => return leadership.resign().await,
///         () = leadership.lost() => {}
///     }
/// }
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Election {
    client: Client,
    path: String,
}

/// Who leads, as far as an observer can see.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Leader {
    /// What it campaigned with.
    pub value: Bytes,
    /// Its [`Guard::fencing_token`].
    pub fencing_token: Zxid,
}

/// Being the leader: a [`Guard`]. Dropping it resigns.
#[derive(Debug)]
#[must_use = "dropping it resigns"]
pub struct Leadership(Guard);

impl Deref for Leadership {
    type Target = Guard;

    fn deref(&self) -> &Guard {
        &self.0
    }
}

impl Leadership {
    /// Steps down, and waits until the ensemble has seen it. If cancelled, it still steps down.
    pub async fn resign(self) -> Result<(), Error> {
        self.0.release().await
    }
}

impl Client {
    /// The election at `path`.
    pub fn election(&self, path: &str) -> Election {
        Election { client: self.clone(), path: path.to_owned() }
    }
}

impl Election {
    /// Stands with `value`, which observers see, and waits to be the leader. Cancelling withdraws.
    pub async fn campaign(&self, value: impl AsRef<[u8]>) -> Result<Leadership, Error> {
        let contest = Contest {
            directory: &self.path,
            mark: LATCH,
            rivals: &[LATCH],
            rule: Rule::First,
            data: value.as_ref(),
        };
        contest.win(&self.client).await.map(Leadership)
    }

    /// The leader now, if there is one. Cancelling has no effect.
    pub async fn leader(&self) -> Result<Option<Leader>, Error> {
        Ok(read(self.client.clone(), self.path.clone()).await?.0)
    }

    /// Follows who leads. Cancelling leaves no watch.
    pub async fn observe(&self) -> Result<Live<Option<Leader>>, Error> {
        let path = self.path.clone();
        Live::rereading(&self.client, move |client| read(client, path.clone())).await
    }
}

async fn read(client: Client, directory: String) -> Result<(Option<Leader>, Watch), Error> {
    loop {
        let (names, candidates_changed) = client.watch_children_or_absence(&directory).await?;
        let line = in_order(names, &[LATCH]);
        let Some(first) = line.first() else { return Ok((None, candidates_changed)) };
        let leader = client.get_and_watch(&path::join(&directory, first)).await.tolerate(Code::NoNode)?;
        if let Some((value, stat, leader_changed)) = leader {
            return Ok((Some(Leader { value, fencing_token: stat.czxid }), leader_changed));
        }
    }
}

use std::collections::BTreeMap;

use futures_util::future::join_all;
use tokio::sync::oneshot;
use zabra_host::time::Instant;
use zabra_types::{Code, path};

use super::Live;
use super::owned::Owned;
use super::support::child_path;
use crate::error::Tolerate;
use crate::{Bytes, Client, CreateMode, Error};

/// The members of a group by name, each with the data it joined with.
pub type Members = BTreeMap<String, Bytes>;

/// Processes that are alive, as ephemeral children of one znode. Made by [`Client::group`].
///
/// ```no_run
/// # async fn example(zk: zabra_client::Client) -> Result<(), zabra_client::Error> {
/// let workers = zk.group("/workers");
/// let _me = workers.join("w1", "10.0.0.1:80").await?;
/// let mut members = workers.watch().await?;
/// members.wait_for(|members| members.len() >= 3).await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Group {
    client: Client,
    path: String,
}

/// Being in a group. It joins again after its session expires, though not after someone deletes it.
/// Dropping it leaves.
#[derive(Debug)]
#[must_use = "dropping it leaves the group"]
pub struct Membership {
    leave: oneshot::Sender<()>,
    left: oneshot::Receiver<Result<(), Error>>,
    /// Keeps the session open.
    _client: Client,
}

impl Membership {
    /// Leaves, and waits until the ensemble has seen it. If cancelled, it still leaves.
    pub async fn leave(self) -> Result<(), Error> {
        drop(self.leave);
        self.left.await.unwrap_or(Ok(()))
    }
}

impl Client {
    /// The group at `path`.
    pub fn group(&self, path: &str) -> Group {
        Group { client: self.clone(), path: path.to_owned() }
    }
}

impl Group {
    /// Joins as `name`. Cancelling leaves nothing behind.
    ///
    /// If the name is taken, it may be by this process from before a crash, or by a membership that was just
    /// dropped, so this waits two session timeouts for it to go. After that it is refused with
    /// [`Code::NodeExists`].
    pub async fn join(&self, name: &str, data: impl AsRef<[u8]>) -> Result<Membership, Error> {
        let seat = Seat {
            client: self.client.detached(),
            path: child_path(&self.path, name)?,
            data: Bytes::copy_from_slice(data.as_ref()),
        };
        let deadline = Instant::now() + 2 * self.client.session_timeout();
        let node = self.client.retry(|| seat.take(Some(deadline))).await?;
        let ((leave, leaving), (has_left, left)) = (oneshot::channel(), oneshot::channel());
        self.client
            .session()
            .spawner
            .detach(async move { drop(has_left.send(seat.keep(node, leaving).await)) });
        Ok(Membership { leave, left, _client: self.client.clone() })
    }

    /// The members now. Cancelling has no effect.
    pub async fn members(&self) -> Result<Members, Error> {
        let names = self.client.children(&self.path).await.tolerate(Code::NoNode)?;
        self.with_data(names.unwrap_or_default()).await
    }

    /// Follows the members. Cancelling leaves no watch.
    pub async fn watch(&self) -> Result<Live<Members>, Error> {
        let group = self.clone();
        Live::rereading(&self.client, move |_| {
            let group = group.clone();
            async move {
                let (names, changed) = group.client.watch_children_or_absence(&group.path).await?;
                Ok((group.with_data(names).await?, changed))
            }
        })
        .await
    }

    /// Removes the group and all its members. If cancelled, some may be left.
    pub async fn delete(&self) -> Result<(), Error> {
        self.client.retry(|| self.client.delete_all(&self.path)).await.tolerate(Code::NoNode).map(drop)
    }

    async fn with_data(&self, names: Vec<String>) -> Result<Members, Error> {
        let read = |name: String| async move {
            let found = self.client.get(&path::join(&self.path, &name)).await.tolerate(Code::NoNode)?;
            Ok(found.map(|(data, _)| (name, data)))
        };
        join_all(names.into_iter().map(read)).await.into_iter().filter_map(Result::transpose).collect()
    }
}

/// One member's znode, whichever session it is in.
#[derive(Clone)]
struct Seat {
    client: Client,
    path: String,
    data: Bytes,
}

impl Seat {
    /// Creates the znode, waiting until `deadline` for its holder to give the name up.
    async fn take(&self, deadline: Option<Instant>) -> Result<Owned, Error> {
        let taken = || Error::refused(Code::NodeExists, &self.path);
        loop {
            let seat = Self { client: self.client.in_session().await?, ..self.clone() };
            if let Some(node) = self.client.uncancellable(seat.create()).await? {
                return Ok(node);
            }
            let (Some(stat), changed) = self.client.exists_and_watch(&self.path).await? else { continue };
            let Some(deadline) = deadline else {
                changed.await?;
                continue;
            };
            if stat.ephemeral_owner == 0 {
                return Err(taken());
            }
            tokio::select! {
                changed = changed => drop(changed?),
                () = self.client.pause(deadline - Instant::now()) => return Err(taken()),
            }
        }
    }

    /// `None` if the name is taken.
    async fn create(self) -> Result<Option<Owned>, Error> {
        let Self { client, path, data } = self;
        let mut may_be_ours = false;
        loop {
            match client.create_all(&path, &data, CreateMode::Ephemeral).await.tolerate(Code::NodeExists) {
                Ok(Some(created)) => return Ok(Some(Owned::named(client, path, &created.stat))),
                Ok(None) if may_be_ours => {
                    let stat = client.retry(|| client.exists(&path)).await?;
                    let ours = stat.filter(|stat| Some(stat.ephemeral_owner) == client.pinned);
                    return Ok(ours.map(|stat| Owned::named(client, path, &stat)));
                }
                Ok(None) => return Ok(None),
                Err(error) => {
                    may_be_ours |= error == Error::OutcomeUnknown;
                    client.recover(error).await?;
                }
            }
        }
    }

    /// Stays in the group until `leaving` is told or dropped.
    async fn keep(self, mut node: Owned, mut leaving: oneshot::Receiver<()>) -> Result<(), Error> {
        loop {
            let gone = tokio::select! {
                _ = &mut leaving => return node.delete().await,
                gone = node.gone() => gone,
            };
            // An expiry may show first as the znode's deletion, so the session is asked as well.
            let is_same_session = gone.is_ok() && node.client.retry(|| node.client.sync()).await.is_ok();
            node.forget();
            if is_same_session {
                return Ok(());
            }
            node = tokio::select! {
                _ = &mut leaving => return Ok(()),
                node = self.client.retry(|| self.take(None)) => match node {
                    Err(Error::Closed) => return Ok(()),
                    node => node.inspect_err(|error| tracing::warn!("cannot join the group again: {error}"))?,
                },
            };
        }
    }
}

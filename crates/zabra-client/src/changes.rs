//! Streams of changes that miss nothing.

use std::collections::{BTreeMap, VecDeque};

use futures_util::Stream;
use zabra_types::{
    CHANGES_WATCH_PREFIX, Change, ChangeKind, ChangeQuery, Changes, Code, Read, Request, Response, Zxid, path,
};

use crate::error::Tolerate;
use crate::listing::into_page;
use crate::registry::Interest;
use crate::{Bytes, Client, Error, Stat, Watch};

/// A znode's data and metadata.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Value {
    /// Its data.
    pub data: Bytes,
    /// Its metadata. What it says of children may be as old as the last change to the znode itself.
    pub stat: Stat,
}

/// Which znodes a [`ChangeStream`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// One.
    Znode,
    /// One and all below it.
    Subtree,
}

/// Where a [`ChangeStream`] begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    /// With an [`Update::Copy`].
    Copy,
    /// With the next change.
    Now,
    /// With the first change after this zxid, which may come from an earlier stream on any member.
    After(Zxid),
}

/// What a [`ChangeStream`] has to tell.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Update {
    /// All the znodes as they were at one zxid.
    Copy {
        /// That zxid.
        zxid: Zxid,
        /// By path.
        znodes: BTreeMap<String, Value>,
    },
    /// The changes of the next write, in order. A transaction's come together.
    Changes(Vec<Change>),
    /// The member no longer has the next change, or an ACL has altered what this client may see. A fresh
    /// [`Copy`](Self::Copy) follows.
    Restart,
}

impl Update {
    /// Brings a mirror up to date. It then equals the tree as of this update, metadata included, except
    /// for what a [`Stat`](crate::Stat) says of children that are unreadable or outside the [`Scope`].
    pub fn apply_to(self, mirror: &mut BTreeMap<String, Value>, root: &str) {
        match self {
            Self::Copy { znodes, .. } => *mirror = znodes,
            Self::Changes(changes) => changes.into_iter().for_each(|change| apply(change, mirror, root)),
            Self::Restart => {}
        }
    }
}

/// Only assigns, so it does no harm to a mirror that has part of the change already.
fn apply(
    Change { kind, path, data, stat, parent_stat, .. }: Change,
    mirror: &mut BTreeMap<String, Value>,
    root: &str,
) {
    if path != root {
        // What lies below an unreadable znode is in no copy either.
        let parent = path::split(&path).and_then(|(parent, _)| mirror.get_mut(parent));
        match parent {
            Some(parent) => parent.stat = parent_stat.unwrap_or(parent.stat),
            None if kind != ChangeKind::Deleted => return,
            None => {}
        }
    }
    match kind {
        ChangeKind::Deleted => mirror.remove(&path),
        _ => mirror.insert(path, Value { data, stat }),
    };
}

/// Every change, in order, with its data and metadata, through lost connections and new sessions. Made by
/// [`Client::changes`].
///
/// It fetches changes only as they are read, so a slow reader uses no memory anywhere. One that falls behind
/// the member's history is told to [restart](Update::Restart).
#[derive(Debug)]
#[must_use = "a stream does nothing until it is read"]
pub struct ChangeStream {
    client: Client,
    path: String,
    scope: Scope,
    /// All changes up to here have been fetched. `None` when a copy is due.
    position: Option<Zxid>,
    fetched: VecDeque<Change>,
    /// Set when nothing was left to fetch.
    next_change: Option<Watch>,
}

impl Client {
    /// Follows `path`, which need not exist. ZooKeeper keeps no history, so there this is
    /// [`Error::Unsupported`]. Cancelling has no effect.
    ///
    /// ```no_run
    /// # use zabra_client::{Scope, Start};
    /// # async fn example(zk: zabra_client::Client) -> Result<(), zabra_client::Error> {
    /// let mut mirror = Default::default();
    /// let mut stream = zk.changes("/routes", Scope::Subtree, Start::Copy).await?;
    /// loop {
    ///     stream.next().await?.apply_to(&mut mirror, "/routes");
    /// }
    /// # }
    /// ```
    pub async fn changes(&self, path: &str, scope: Scope, start: Start) -> Result<ChangeStream, Error> {
        let (client, fetched) = (self.clone(), VecDeque::new());
        let mut stream =
            ChangeStream { client, path: path.to_owned(), scope, position: None, fetched, next_change: None };
        let now = stream.fetch(-1, false).await?.0.reached;
        stream.position = match start {
            Start::Copy => None,
            Start::Now => Some(now),
            Start::After(zxid) => Some(zxid.max(0)),
        };
        Ok(stream)
    }
}

impl ChangeStream {
    /// Waits for the next update. Cancelling, or an error, loses none.
    pub async fn next(&mut self) -> Result<Update, Error> {
        loop {
            if let Some(zxid) = self.fetched.front().map(|change| change.zxid) {
                let count = self.fetched.partition_point(|change| change.zxid == zxid);
                return Ok(Update::Changes(self.fetched.drain(..count).collect()));
            }
            let Some(position) = self.position else {
                let Some((zxid, znodes)) = self.copy().await.tolerate(Code::TooFarBehind)? else { continue };
                self.position = Some(zxid);
                return Ok(Update::Copy { zxid, znodes });
            };
            if let Some(watch) = &mut self.next_change {
                // Asking now and then keeps the position recent while other parts of the tree are busy.
                let next_zxid = tokio::select! {
                    event = watch => event.map_or(0, |event| event.zxid),
                    () = self.client.pause(self.client.session_timeout() / 8) => 0,
                };
                (self.position, self.next_change) = (Some(position.max(next_zxid - 1)), None);
                continue;
            }
            let Some((answer, watch)) = self.fetch(position, true).await.tolerate(Code::TooFarBehind)? else {
                self.position = None;
                return Ok(Update::Restart);
            };
            (self.position, self.next_change) = (Some(answer.reached), watch.filter(|_| answer.is_current));
            self.fetched = answer.changes.into();
        }
    }

    /// The same as a [`Stream`], which ends after an error.
    pub fn into_stream(self) -> impl Stream<Item = Result<Update, Error>> + Send {
        futures_util::stream::try_unfold(self, |mut stream| async {
            Ok(Some((stream.next().await?, stream)))
        })
    }

    async fn fetch(&self, after: Zxid, watch: bool) -> Result<(Changes, Option<Watch>), Error> {
        let (client, path) = (&self.client, self.client.server_path(&self.path)?);
        let request = || {
            Request::Changes(ChangeQuery {
                path: path.clone(),
                is_recursive: self.scope == Scope::Subtree,
                after,
                watch,
            })
        };
        let attempt = || async {
            if !watch {
                return Ok((client.call(request(), &self.path).await?, None));
            }
            let (response, watch) = client
                .call_and_watch([CHANGES_WATCH_PREFIX, &path].concat(), Interest::Data, request(), &self.path)
                .await;
            Ok((response?, Some(watch)))
        };
        let (Response::Changes(mut answer), watch) = client.retry(attempt).await? else {
            return Err(Error::unexpected_reply());
        };
        for change in &mut answer.changes {
            change.path = client.client_path(std::mem::take(&mut change.path));
        }
        Ok((answer, watch))
    }

    /// Reads the znodes a page at a time while they go on changing, and then lays over them every change
    /// from before the first page until after the last. That leaves them as they were at one zxid.
    async fn copy(&self) -> Result<(Zxid, BTreeMap<String, Value>), Error> {
        let (client, mut znodes, mut changes) = (&self.client, BTreeMap::new(), Vec::new());
        let (mut position, mut cursor) = (self.fetch(-1, false).await?.0.reached, Some(String::new()));
        while let Some(after) = cursor.take() {
            if self.scope == Scope::Znode {
                let found = client.retry(|| client.get(&self.path)).await.tolerate(Code::NoNode)?;
                znodes.extend(found.map(|(data, stat)| (self.path.clone(), Value { data, stat })));
            } else {
                let read = Read::Walk { path: client.server_path(&self.path)?, after };
                let page = client
                    .retry(|| client.call(Request::Read(read.clone()), &self.path))
                    .await
                    .and_then(into_page);
                if let Some(page) = page.tolerate(Code::NoNode)? {
                    let value = |entry: zabra_types::Entry| {
                        Some((client.client_path(entry.name), Value { data: entry.data?, stat: entry.stat? }))
                    };
                    znodes.extend(page.entries.into_iter().filter_map(value));
                    cursor = page.next;
                }
            }
            let read_at = self.fetch(-1, false).await?.0.reached;
            while position < read_at {
                let (answer, _) = self.fetch(position, false).await?;
                position = answer.reached;
                changes.extend(answer.changes);
            }
        }
        Update::Changes(changes).apply_to(&mut znodes, &self.path);
        Ok((position, znodes))
    }
}

//! Watches, as futures and streams that end when they are dropped.

use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::{FutureExt, Stream};
use tokio::sync::{mpsc, oneshot};
use zabra_types::{Read, Request, Response, Stat, WatchEvent, WatchKind, WatchMode};

use crate::calls::Call;
use crate::reads::{into_children, into_data, into_stat};
use crate::registry::{Interest, Notice, Sink, WatchKey};
use crate::{Bytes, Client, Error};

/// A watch's place in its client. Dropping it removes the watch, there and on the server.
#[derive(Debug)]
struct Registration {
    client: Client,
    key: WatchKey,
}

impl Registration {
    fn relative(&self, event: WatchEvent) -> WatchEvent {
        WatchEvent { path: self.client.client_path(event.path), ..event }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        // Only all of a path's watches at once: ZooKeeper before 3.9 cannot tell the kinds apart.
        let removal = || Request::RemoveWatches { path: self.key.path.clone(), kind: WatchKind::Any };
        self.client
            .session()
            .submit(None, |inner| inner.watches.remove(&self.key).then(|| Call::unattended(removal())));
    }
}

/// The next change after a read: a future that fires once, even if the change falls between two
/// connections, unless a missing znode both came and went there. It fails if the session ends first.
/// Dropping it removes the watch.
#[derive(Debug)]
#[must_use = "dropping a watch removes it"]
pub struct Watch {
    event: oneshot::Receiver<Result<WatchEvent, Error>>,
    registration: Registration,
}

impl Future for Watch {
    type Output = Result<WatchEvent, Error>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let fired = std::task::ready!(self.event.poll_unpin(context)).unwrap_or(Err(Error::Closed));
        Poll::Ready(fired.map(|event| self.registration.relative(event)))
    }
}

/// Every change to a znode or a subtree, through reconnects and new sessions, until the client is closed.
/// Dropping it removes the watch.
#[derive(Debug)]
#[must_use = "dropping a watch removes it"]
pub struct WatchStream {
    notices: mpsc::Receiver<Notice>,
    registration: Registration,
}

impl WatchStream {
    const BACKLOG: usize = 1 << 16;

    /// The next notice, or `None` once the client is closed. Cancelling loses none.
    pub async fn next(&mut self) -> Option<Notice> {
        futures_util::StreamExt::next(self).await
    }
}

impl Stream for WatchStream {
    type Item = Notice;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Notice>> {
        let notice = std::task::ready!(self.notices.poll_recv(context));
        Poll::Ready(notice.map(|notice| match notice {
            Notice::Event(event) => Notice::Event(self.registration.relative(event)),
            Notice::Missed => Notice::Missed,
        }))
    }
}

impl Client {
    /// Sends a request that sets the watch `name`. The registration exists first, so that cancelling removes it.
    async fn set_watch(
        &self,
        name: String,
        interest: Interest,
        sink: Sink,
        request: Request,
        subject: &str,
    ) -> (Result<Response, Error>, Registration) {
        let key = self.session().inner.lock().watches.add(name, interest, sink);
        let registration = Registration { client: self.clone(), key: key.clone() };
        (self.call_watching(request, Some(key), subject).await, registration)
    }

    pub(crate) async fn call_and_watch(
        &self,
        name: String,
        interest: Interest,
        request: Request,
        subject: &str,
    ) -> (Result<Response, Error>, Watch) {
        let (sender, event) = oneshot::channel();
        let (response, registration) =
            self.set_watch(name, interest, Sink::Once(sender), request, subject).await;
        (response, Watch { event, registration })
    }

    async fn read_and_watch(
        &self,
        path: &str,
        interest: Interest,
        read: impl FnOnce(String) -> Read,
    ) -> Result<(Result<Response, Error>, Watch), Error> {
        let name = self.server_path(path)?;
        Ok(self.call_and_watch(name.clone(), interest, Request::Read(read(name)), path).await)
    }

    /// As [`get`](Self::get), with a watch for the next change of its data or its deletion. Cancelling
    /// leaves no watch.
    pub async fn get_and_watch(&self, path: &str) -> Result<(Bytes, Stat, Watch), Error> {
        let (response, watch) =
            self.read_and_watch(path, Interest::Data, |path| Read::Data { path, watch: true }).await?;
        into_data(response?).map(|(data, stat)| (data, stat, watch))
    }

    /// As [`exists`](Self::exists), with a watch for its next creation, change of data or deletion.
    /// Cancelling leaves no watch.
    pub async fn exists_and_watch(&self, path: &str) -> Result<(Option<Stat>, Watch), Error> {
        let (response, watch) =
            self.read_and_watch(path, Interest::Existence, |path| Read::Exists { path, watch: true }).await?;
        into_stat(response).map(|stat| (stat, watch))
    }

    /// As [`children`](Self::children), with a watch for the next child to come or go, or its own deletion.
    /// Cancelling leaves no watch.
    pub async fn children_and_watch(&self, path: &str) -> Result<(Vec<String>, Watch), Error> {
        let read = |path| Read::Children { path, watch: true, with_stat: true };
        let (response, watch) = self.read_and_watch(path, Interest::Children, read).await?;
        into_children(response?).map(|(names, _)| (names, watch))
    }

    /// Watches a znode, which need not exist: its creation, data, list of children and deletion. Cancelling
    /// leaves no watch.
    pub async fn watch(&self, path: &str) -> Result<WatchStream, Error> {
        self.add_watch(path, Interest::Persistent, WatchMode::Persistent).await
    }

    /// Watches the creation, data and deletion of a znode and of everything below it. Cancelling leaves no
    /// watch.
    pub async fn watch_recursive(&self, path: &str) -> Result<WatchStream, Error> {
        self.add_watch(path, Interest::Recursive, WatchMode::Recursive).await
    }

    async fn add_watch(&self, path: &str, interest: Interest, mode: WatchMode) -> Result<WatchStream, Error> {
        let (sender, notices) = mpsc::channel(WatchStream::BACKLOG);
        let name = self.server_path(path)?;
        let request = Request::AddWatch { path: name.clone(), mode };
        let (response, registration) =
            self.set_watch(name, interest, Sink::Stream(sender), request, path).await;
        response.map(|_| WatchStream { notices, registration })
    }
}

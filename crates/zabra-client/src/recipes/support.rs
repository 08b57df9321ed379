//! What all recipes need: patience, and work that outlives its caller.

use std::time::Duration;

use tokio::sync::oneshot;
use zabra_host::entropy::random;
use zabra_host::task::Task;
use zabra_host::time::sleep;
use zabra_types::{Code, path};

use crate::error::Tolerate;
use crate::{Client, Error, SessionState, Watch};

const RETRY_DELAY: Duration = Duration::from_millis(10);

/// A name that no other contender will pick, in the form of a UUID.
pub(super) fn unique_name() -> String {
    let hex = format!("{:016x}{:016x}", random(), random());
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}

/// The path of the child `name`, which must be a single name.
pub(super) fn child_path(parent: &str, name: &str) -> Result<String, Error> {
    if name.is_empty() || name.contains('/') {
        return Err(Error::Invalid(format!("{name:?} is not a name: it is empty or has a `/`")));
    }
    Ok(path::join(parent, name))
}

impl Client {
    /// Runs `work` on the client's own threads.
    pub(super) fn background(&self, work: impl Future<Output = ()> + Send + 'static) -> Task<()> {
        self.session().spawner.spawn(work)
    }

    /// Runs `work` to its end even if the caller is cancelled. Its result is then dropped, which is how
    /// whatever it made is cleaned up.
    pub(super) async fn uncancellable<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T, Error>> + Send + 'static,
    ) -> Result<T, Error> {
        let (sender, result) = oneshot::channel();
        self.session().spawner.detach(async { drop(sender.send(work.await)) });
        result.await.unwrap_or(Err(Error::Closed))
    }

    /// Waits on the client's own timer, since the caller's executor may have none.
    pub(crate) async fn pause(&self, duration: Duration) {
        let (sender, elapsed) = oneshot::channel();
        let _timer = self.background(async move {
            sleep(duration).await;
            _ = sender.send(());
        });
        _ = elapsed.await;
    }

    /// Waits for a connection, and returns a handle pinned to its session.
    pub(super) async fn in_session(&self) -> Result<Self, Error> {
        let mut states = self.states();
        loop {
            match states.next().await {
                Some(SessionState::Connected(id)) if self.pinned.is_none_or(|pinned| pinned == id) => {
                    return Ok(Self::clone(self).pinned());
                }
                Some(SessionState::Connected(_)) => return Err(Error::SessionExpired),
                Some(SessionState::Closed) | None => return Err(Error::Closed),
                Some(_) => {}
            }
        }
    }

    /// Waits until it is worth trying again after `error`, or returns it if it never will be.
    pub(super) async fn recover(&self, error: Error) -> Result<(), Error> {
        let has_next_session = error == Error::SessionExpired && self.pinned.is_none();
        if !error.is_transient() && !has_next_session {
            return Err(error);
        }
        self.pause(RETRY_DELAY).await;
        self.in_session().await.map(drop).or_else(|error| if has_next_session { Ok(()) } else { Err(error) })
    }

    /// Repeats `attempt`, which must be harmless to repeat, through lost connections and, unless the client
    /// is pinned, through new sessions.
    pub(crate) async fn retry<T, F>(&self, mut attempt: impl FnMut() -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        loop {
            match attempt().await {
                Ok(value) => return Ok(value),
                Err(error) => self.recover(error).await?,
            }
        }
    }

    /// The children of a znode that need not exist, and a watch for any change to that.
    pub(super) async fn watch_children_or_absence(&self, path: &str) -> Result<(Vec<String>, Watch), Error> {
        loop {
            if let Some(listed) = self.children_and_watch(path).await.tolerate(Code::NoNode)? {
                return Ok(listed);
            }
            if let (None, watch) = self.exists_and_watch(path).await? {
                return Ok((Vec::new(), watch));
            }
        }
    }
}

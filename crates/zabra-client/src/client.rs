use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use zabra_types::{Acl, Identity, Permissions, Request, Response, SessionId, path};

use crate::calls::Call;
use crate::registry::WatchKey;
use crate::session::Session;
use crate::{Bytes, Error, SessionState, SessionStates};

/// A session with an ensemble, over TCP or with a node in this process.
///
/// Clones share the session, which is closed when the last clone, guard and watch is dropped. Requests take
/// effect in the order in which their futures are first polled, and need not wait for each other.
///
/// While there is no connection, requests wait for one, for up to the session timeout. Credentials and
/// watches are restored on each. If the session expires, the client opens a new one and says so in
/// [`states`](Self::states); a [`pinned`](Self::pinned) client stays with the old.
///
/// Each method says what cancelling it, by dropping its future, does. No future does anything before it
/// is first polled.
#[derive(Clone)]
pub struct Client {
    session: Arc<Session>,
    /// `None` in a [`detached`](Self::detached) handle.
    _owner: Option<Arc<Owner>>,
    /// The chroot, or empty.
    root: Arc<str>,
    pub(crate) acl: Arc<[Acl]>,
    pub(crate) pinned: Option<SessionId>,
}

/// Closes the session when the last handle goes.
struct Owner(Arc<Session>);

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.begin_closing();
    }
}

impl Client {
    pub(crate) fn new(session: Arc<Session>) -> Self {
        Self {
            _owner: Some(Arc::new(Owner(session.clone()))),
            session,
            root: "".into(),
            acl: [Acl::anyone(Permissions::ALL)].into(),
            pinned: None,
        }
    }

    /// Waits for a connection, for as long as any request would.
    pub(crate) async fn first_session(&self) -> Result<(), Error> {
        let nothing = Request::Read(zabra_types::Read::Exists { path: "/".to_owned(), watch: false });
        self.call(nothing, "/").await.map(drop).or_else(|error| error.code().map(drop).ok_or(error))
    }

    /// A handle on the same session to which `path` is the root. That znode must exist for anything to be
    /// created in it.
    pub fn chroot(&self, path: &str) -> Result<Self, Error> {
        let root = self.server_path(path)?;
        Ok(Self { root: root.strip_suffix('/').unwrap_or(&root).into(), ..self.clone() })
    }

    /// A handle on the same session that creates znodes, its recipes' included, with this ACL. By default
    /// they are open to everyone.
    #[must_use]
    pub fn with_acl(&self, acl: impl IntoIterator<Item = Acl>) -> Self {
        Self { acl: acl.into_iter().collect(), ..self.clone() }
    }

    /// A handle that works only in the current session, and afterwards fails with [`Error::SessionExpired`].
    /// Use it for work that counts on ephemerals made earlier.
    #[must_use]
    pub fn pinned(&self) -> Self {
        // No session has the id -1, so a handle pinned between two sessions is pinned to a dead one.
        Self { pinned: self.pinned.or(self.session_id()).or(Some(-1)), ..self.clone() }
    }

    /// The id of the current session, unless the last has expired and the next is yet to open.
    pub fn session_id(&self) -> Option<SessionId> {
        Some(self.session().inner.lock().id).filter(|&id| id != 0)
    }

    /// The session timeout that the server granted.
    pub fn session_timeout(&self) -> Duration {
        self.session().inner.lock().timeout
    }

    /// How the client stands now.
    pub fn state(&self) -> SessionState {
        self.session().inner.lock().state
    }

    /// How the client stands now, and after each change.
    pub fn states(&self) -> SessionStates {
        self.session().states()
    }

    /// Adds an identity, for this connection and all later ones: for `digest`, the credential is
    /// `user:password`. If cancelled, it may still be added.
    pub async fn add_auth(&self, scheme: &str, credential: impl AsRef<[u8]>) -> Result<(), Error> {
        let credential = Bytes::copy_from_slice(credential.as_ref());
        self.call(Request::Auth { scheme: scheme.to_owned(), credential }, scheme).await.map(drop)
    }

    /// The identities that the server knows this connection by. Cancelling has no effect.
    pub async fn who_am_i(&self) -> Result<Vec<Identity>, Error> {
        match self.call(Request::WhoAmI, "/").await? {
            Response::Identities(identities) => Ok(identities),
            _ => Err(Error::unexpected_reply()),
        }
    }

    /// Ends the session for every clone, which deletes its ephemerals and releases its locks, and waits up
    /// to a second for the ensemble to confirm. Writes already sent are applied first. If cancelled, it
    /// still closes.
    pub async fn close(&self) {
        self.session().close().await;
    }

    pub(crate) fn session(&self) -> &Arc<Session> {
        &self.session
    }

    /// A handle that does not keep the session open, for work that only tidies up after its owner. Closing
    /// does that too, and the work could otherwise wait for ever for an ensemble that has gone.
    pub(crate) fn detached(&self) -> Self {
        Self { _owner: None, ..self.clone() }
    }

    /// Checks `path`, and puts the chroot in front.
    pub(crate) fn server_path(&self, path: &str) -> Result<String, Error> {
        path::validate(path).map_err(|cause| Error::InvalidPath { path: path.to_owned(), cause })?;
        Ok(if path == "/" && !self.root.is_empty() {
            self.root.to_string()
        } else {
            [&self.root, path].concat()
        })
    }

    /// The reverse of [`Self::server_path`].
    pub(crate) fn client_path(&self, mut path: String) -> String {
        if path::is_within(&path, &self.root) {
            path.drain(..self.root.len());
        }
        if path.is_empty() { "/".to_owned() } else { path }
    }

    pub(crate) fn has_chroot(&self) -> bool {
        !self.root.is_empty()
    }

    /// Sends a request. A refusal is said to be about `subject`.
    pub(crate) async fn call(&self, request: Request, subject: &str) -> Result<Response, Error> {
        self.call_watching(request, None, subject).await
    }

    pub(crate) async fn call_watching(
        &self,
        request: Request,
        watch: Option<WatchKey>,
        subject: &str,
    ) -> Result<Response, Error> {
        let (bytes, limit) = (zabra_wire::request_length(&request), self.session().max_request_bytes);
        if bytes > limit {
            return Err(Error::TooLarge { bytes, limit });
        }
        let (caller, answer) = oneshot::channel();
        self.session().submit(self.pinned, |_| Some(Call::new(request, bytes, watch, Some(caller))));
        answer.await.unwrap_or(Err(Error::Closed))?.map_err(|code| Error::refused(code, subject))
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client")
            .field("state", &self.state())
            .field("chroot", &self.root)
            .finish_non_exhaustive()
    }
}

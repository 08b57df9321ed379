//! Attaches a connection to a new or resumed session.

use std::net::SocketAddr;
use std::sync::Arc;

use tokio::sync::oneshot;
use zabra_host::entropy::secret_bytes;
use zabra_host::time::Instant;
use zabra_store::records::{Command, encode_command};
use zabra_tree::{Caller, ConnectionId, EARLIER_TIMEOUT_VERSION, PASSWORD_BYTES, Session, Tree, Txn};
use zabra_types::{Code, Identity};
use zabra_wire::{ConnectRequest, ConnectResponse};

use crate::auth;
use crate::replica::connection::Connection;
use crate::request::pipeline::Pipeline;
use crate::request::reply_sink::ReplySink;
use crate::request::responder::Responder;
use crate::{Replica, Server};

/// Why a handshake gave no session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The session is unknown, or the password is wrong. The client is not told which.
    Expired,
    /// This member cannot serve the client now; another may.
    Unavailable,
}

/// Keeps a connection attached to its replica.
pub(crate) struct Attachment {
    pub(crate) connection: Arc<Connection>,
    pub(crate) replica: Arc<Replica>,
}

impl Drop for Attachment {
    fn drop(&mut self) {
        self.replica.detach(&self.connection);
    }
}

/// Withdraws a handshake that gives up waiting.
struct Waiting<'a>(&'a Replica, ConnectionId);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.attaching.lock().remove(&self.1);
    }
}

/// The reply to a handshake: the session, or the zeros that mean "expired".
pub(crate) fn response(
    request: &ConnectRequest,
    attached: Option<&(Attachment, Session)>,
) -> ConnectResponse {
    let session = attached.map(|(_, session)| session);
    let is_read_only =
        attached.is_some_and(|(attachment, _)| attachment.connection.pipeline.lock().responder.is_read_only);
    ConnectResponse {
        timeout_ms: session.map_or(0, |session| session.timeout_ms as i32),
        session: session.map_or(0, |session| session.id),
        password: session.map_or([0; PASSWORD_BYTES], |session| session.password).to_vec(),
        read_only: request.read_only.map(|_| is_read_only),
        extensions: request.extensions,
    }
}

impl Server {
    async fn claim_session(&self, request: &ConnectRequest) -> Result<Result<Session, Code>, Refusal> {
        let replica = &self.replica;
        let timeout_ms = replica.settings.negotiate_timeout_ms(request.timeout_ms);
        let command = self.handshake_command(request, timeout_ms)?;
        let _waiting = Waiting(replica, command.caller.connection);
        let (sender, attached) = oneshot::channel();
        replica.attaching.lock().insert(command.caller.connection, sender);
        replica.proposals.push(0, |batch| encode_command(command, batch));
        let outcome = attached.await.map_err(|_| Refusal::Unavailable)?;
        Ok(outcome.map(|session| Session { timeout_ms, ..session }))
    }

    fn handshake_command(&self, request: &ConnectRequest, timeout_ms: u32) -> Result<Command, Refusal> {
        let tree = self.replica.tree();
        let txn = match request.session {
            0 => Txn::OpenSession { timeout_ms, password: secret_bytes().map_err(|_| Refusal::Unavailable)? },
            _ if request.password.len() != PASSWORD_BYTES => return Err(Refusal::Expired),
            id => {
                let known = tree.session(id);
                let holder = known.map_or(0, |session| session.connection);
                // Where a session can store only one timeout, that must be the longest that it was promised.
                let binding = known.filter(|_| tree.version() < EARLIER_TIMEOUT_VERSION);
                let timeout_ms = binding.map_or(timeout_ms, |session| session.timeout_ms.max(timeout_ms));
                Txn::ResumeSession { timeout_ms, password: request.password.clone(), holder }
            }
        };
        let caller =
            Caller { session: request.session, connection: self.new_connection_id(), ..Caller::default() };
        Ok(Command { version: tree.version(), caller, txns: vec![txn] })
    }

    /// Opens or resumes a session through the log, which also brings this member up to date for it. It does not
    /// wait in line for the proposal queue: the entry is tiny, and a session would expire while it waited.
    async fn shared_session(&self, request: &ConnectRequest) -> Result<Session, Refusal> {
        loop {
            match self.claim_session(request).await? {
                Ok(session) => return Ok(session),
                // This member had not heard of the session's last move. Now it has.
                Err(Code::SessionMoved) => {}
                Err(_) => return Err(Refusal::Expired),
            }
        }
    }

    /// A session that ends with its connection. Its id is negative, as no zxid is.
    fn local_session(&self, request: &ConnectRequest) -> Session {
        let connection = self.new_connection_id();
        let timeout_ms = self.replica.settings.negotiate_timeout_ms(request.timeout_ms);
        Session::new(connection as i64 | i64::MIN, timeout_ms, [0; PASSWORD_BYTES], connection)
    }

    pub(crate) async fn attach(
        &self,
        request: &ConnectRequest,
        address: SocketAddr,
        identities: Vec<Identity>,
        reply_sink: ReplySink,
    ) -> Result<(Attachment, Session), Refusal> {
        let replica = &self.replica;
        let is_behind = || replica.tree().zxid() < request.last_zxid_seen;
        if self.is_serving() && is_behind() {
            _ = self.consensus.read_barrier().await;
        }
        // A session of the ensemble cannot be renewed without a quorum, so only a new one is given.
        let is_read_only = self.is_read_only() && request.read_only == Some(true) && request.session == 0;
        if !(self.is_serving() || is_read_only) || is_behind() {
            return Err(Refusal::Unavailable);
        }

        let asked_at = Instant::now();
        let session =
            if is_read_only { self.local_session(request) } else { self.shared_session(request).await? };
        let caller = Caller {
            session: session.id,
            connection: session.connection,
            ..auth::newcomer(identities, &replica.settings)
        };
        let pipeline = Pipeline::new(Responder::new(caller, reply_sink, is_read_only));
        let connection = Connection::new(&session, pipeline, address, asked_at);
        let is_still_due = |tree: &Tree| {
            // Between the apply and now, the session may already have moved on or ended.
            let is_ours = tree
                .session(session.id)
                .is_some_and(|current| current.connection == session.connection && !current.is_ending);
            self.is_serving() != is_read_only && (is_ours || (is_read_only && !tree.is_blank()))
        };
        if !replica.attach_if(&connection, is_still_due) {
            return Err(Refusal::Unavailable);
        }
        if !is_read_only {
            replica.renewals.request(&connection);
        }
        Ok((Attachment { connection, replica: replica.clone() }, session))
    }
}

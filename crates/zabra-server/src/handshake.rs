//! Attaches a connection to a new or resumed session.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use tokio::sync::oneshot;
use zabra_consensus::random_bytes;
use zabra_store::records::{Command, encode_command};
use zabra_tree::{Caller, ConnectionId, PASSWORD_BYTES, Session, Txn};
use zabra_types::{Code, Identity, Inbox, Reply, Request, WatchEvent};
use zabra_wire::{ConnectRequest, ConnectResponse};

use crate::link::Link;
use crate::outlet::Outlet;
use crate::{Replica, Server};

/// Why a handshake gave no session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The session is unknown, or the password is wrong. The client is not told which.
    Expired,
    /// This member cannot serve the client now; another may.
    Unavailable,
}

/// A link, for as long as its connection lasts.
pub(crate) struct Attachment {
    pub(crate) link: Arc<Link>,
    pub(crate) replica: Arc<Replica>,
}

impl Drop for Attachment {
    fn drop(&mut self) {
        self.replica.detach(&self.link);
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
pub(crate) fn response(request: &ConnectRequest, session: Option<&Session>) -> ConnectResponse {
    ConnectResponse {
        timeout_ms: session.map_or(0, |session| session.timeout_ms as i32),
        session: session.map_or(0, |session| session.id),
        password: session.map_or([0; PASSWORD_BYTES], |session| session.password).to_vec(),
        read_only: request.read_only.map(|_| false),
    }
}

/// For a connection whose replies nobody wants.
struct Deaf;

impl Inbox for Deaf {
    fn reply(&self, _: Reply) {}
    fn event(&self, _: &WatchEvent) {}
}

impl Server {
    /// Takes over the session that `request` resumes and closes it. Says whether it is known to be over.
    pub async fn end_session(&self, request: &ConnectRequest) -> bool {
        if let Ok((_, line, running)) = self.connect_in_process(request, Arc::new(Deaf)).await {
            line.send(1, Request::CloseSession);
            running.await;
        }
        self.is_serving() && self.replica.state.read().tree.session(request.session).is_none()
    }
    async fn claim_session(&self, request: &ConnectRequest) -> Result<Result<Session, Code>, Refusal> {
        let replica = &self.replica;
        let timeout_ms = replica.settings.negotiate_timeout_ms(request.timeout_ms);
        let txn = match request.session {
            0 => Txn::OpenSession { timeout_ms, password: random_bytes().map_err(|_| Refusal::Unavailable)? },
            _ if request.password.len() != PASSWORD_BYTES => return Err(Refusal::Expired),
            id => {
                let holder = replica.state.read().tree.session(id).map_or(0, |session| session.connection);
                Txn::ResumeSession { timeout_ms, password: request.password.clone(), holder }
            }
        };
        let caller =
            Caller { session: request.session, connection: self.new_connection_id(), ..Caller::default() };
        let (_waiting, (sender, attached)) = (Waiting(replica, caller.connection), oneshot::channel());
        replica.attaching.lock().insert(caller.connection, sender);
        replica.outbox.push(|batch| encode_command(Command { caller, txns: vec![txn] }, batch));
        attached.await.map_err(|_| Refusal::Unavailable)
    }

    /// Opens or resumes a session through the log, which also brings this member up to date for it.
    pub(crate) async fn attach(
        &self,
        request: &ConnectRequest,
        address: SocketAddr,
        identities: Vec<Identity>,
        outlet: Outlet,
    ) -> Result<(Attachment, Session), Refusal> {
        let replica = &self.replica;
        let is_behind = || replica.state.read().tree.zxid() < request.last_zxid_seen;
        if self.is_serving() && is_behind() {
            _ = self.consensus.renew(Vec::new()).await;
        }
        replica.outbox.room().await;
        if !self.is_serving() || is_behind() {
            return Err(Refusal::Unavailable);
        }

        let asked_at = Instant::now();
        let session = loop {
            match self.claim_session(request).await? {
                Ok(session) => break session,
                // This member had not heard of the session's last move. Now it has.
                Err(Code::SessionMoved) => {}
                Err(_) => return Err(Refusal::Expired),
            }
        };

        let caller =
            Caller { session: session.id, connection: session.connection, identities, is_super: false };
        let link = Link::new(&session, caller, address, outlet, asked_at);
        let mut state = replica.state.write();
        // Between the apply and now, the session may already have moved on or ended.
        if state.tree.session(session.id) != Some(&session) || !self.is_serving() {
            return Err(Refusal::Unavailable);
        }
        state.links.insert(link.id, link.clone());
        drop(state);
        replica.renewals.request(&link);
        Ok((Attachment { link, replica: replica.clone() }, session))
    }
}

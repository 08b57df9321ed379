//! A client's bookkeeping: which requests are on their way, and what becomes of them when a connection or
//! a session ends. The driver decides when those things happen.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, broadcast, oneshot, watch};
use zabra_host::task::Spawner;
use zabra_host::time::Instant;
use zabra_types::{Code, Inbox, Line, Reply, Request, SessionId, WatchEvent, Zxid};
use zabra_wire::{ConnectRequest, ConnectResponse, PING_XID};

use crate::calls::{Answer, Call, Calls};
use crate::options::Options;
use crate::registry::Registry;
use crate::{Error, SessionState, SessionStates};

/// A stretch of time for which the session is known to have lived without a break. Locks are held in one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Tenure(u64);

pub(crate) struct Session {
    pub(crate) spawner: Spawner,
    pub(crate) max_request_bytes: usize,
    /// Held from queueing a request until it is sent, which keeps requests in order. A node in this
    /// process may reply during the send, so replies take only `books`.
    line: Mutex<Option<Arc<dyn Line>>>,
    pub(crate) inner: Mutex<SessionInner>,
    pub(crate) tenure: watch::Sender<Tenure>,
    /// Tells the driver to look at `books` again.
    pub(crate) attention: Notify,
    /// Tells the driver that `assured_until` is newly set, or has come closer because a shorter timeout was granted.
    pub(crate) assurance_shrank: Notify,
    /// While a test holds this, the driver makes no new connection.
    pub(crate) dial_gate: Arc<tokio::sync::Mutex<()>>,
    changes: broadcast::Sender<SessionState>,
    is_stopped: watch::Sender<bool>,
}

pub(crate) struct SessionInner {
    pub(crate) state: SessionState,
    /// 0 between sessions.
    pub(crate) id: SessionId,
    password: Vec<u8>,
    pub(crate) timeout: Duration,
    last_zxid: Zxid,

    /// Counts connections, so that a late word from an old one is ignored.
    connection: u64,
    calls: Calls,
    credentials: Vec<Request>,
    pub(crate) watches: Registry,
    /// When the unanswered ping was sent.
    pub(crate) ping_sent: Option<Instant>,
    /// Until when the session is sure to live, with a third of its timeout to spare.
    pub(crate) assured_until: Option<Instant>,
    /// Set once there has been no server for so long that requests fail instead of waiting.
    outage: Option<Error>,
    pub(crate) replies: u64,
}

impl Session {
    pub(crate) fn new(spawner: Spawner, options: &Options) -> Self {
        let inner = SessionInner {
            state: SessionState::Disconnected,
            id: 0,
            password: Vec::new(),
            timeout: options.session_timeout,
            last_zxid: 0,

            connection: 0,
            calls: Calls::new(options.max_request_bytes),
            credentials: options.credentials.clone(),
            watches: Registry::default(),
            ping_sent: None,
            assured_until: None,
            outage: None,
            replies: 0,
        };
        Self {
            spawner,
            max_request_bytes: options.max_request_bytes,
            line: Mutex::new(None),
            inner: Mutex::new(inner),
            tenure: watch::Sender::new(Tenure(0)),
            attention: Notify::new(),
            assurance_shrank: Notify::new(),
            dial_gate: Arc::default(),
            changes: broadcast::Sender::new(SessionStates::BACKLOG),
            is_stopped: watch::Sender::new(false),
        }
    }

    pub(crate) fn states(&self) -> SessionStates {
        let inner = self.inner.lock();
        SessionStates::new(inner.state, self.changes.subscribe())
    }

    fn enter(&self, inner: &mut SessionInner, state: SessionState) {
        if inner.state != state && inner.state != SessionState::Closed {
            inner.state = state;
            _ = self.changes.send(state);
        }
    }

    /// Sends the call that `prepare` makes, or queues it until there is a connection. With `pinned`, only
    /// in that session.
    pub(crate) fn submit(
        &self,
        pinned: Option<SessionId>,
        prepare: impl FnOnce(&mut SessionInner) -> Option<Call>,
    ) {
        let line = self.line.lock();
        let mut inner = self.inner.lock();
        let Some(call) = prepare(&mut inner) else { return };
        let refusal = match &inner.outage {
            _ if inner.state == SessionState::Closed => Some(Err(Error::Closed)),
            _ if pinned.is_some_and(|id| id != inner.id) => Some(Err(Error::SessionExpired)),
            Some(outage) => Some(Err(outage.clone())),
            None => inner.calls.is_full().then_some(Ok(Err(Code::Throttled))),
        };
        if let Some(refusal) = refusal {
            return call.finish(refusal);
        }
        inner.calls.enqueue(call);
        if let Some(line) = &*line
            && let Some((xid, request)) = inner.calls.next_to_send()
        {
            drop(inner);
            line.send(xid, request);
        }
    }

    /// Sends the calls that were waiting for room.
    pub(crate) fn send_waiting(&self) {
        if let Some(line) = &*self.line.lock() {
            let next = || self.inner.lock().calls.next_to_send();
            std::iter::from_fn(next).for_each(|(xid, request)| line.send(xid, request));
        }
    }

    pub(crate) fn ping(&self) {
        if let Some(line) = &*self.line.lock() {
            self.inner.lock().ping_sent = Some(Instant::now());
            line.send(PING_XID, Request::Ping);
        }
    }

    /// The handshake for the next connection, and where that connection is to deliver.
    pub(crate) fn next_connection(self: &Arc<Self>, timeout: Duration) -> (ConnectRequest, Arc<dyn Inbox>) {
        let mut inner = self.inner.lock();
        inner.connection += 1;
        (inner.handshake(timeout), Arc::new(Delivery { session: self.clone(), connection: inner.connection }))
    }

    /// Takes a new connection into use: first credentials, then watches, then whatever waited. It is
    /// refused if the session was given up during the handshake.
    pub(crate) fn connected(
        &self,
        asked: &ConnectRequest,
        asked_at: Instant,
        granted: ConnectResponse,
        new_line: Arc<dyn Line>,
    ) -> bool {
        let mut line = self.line.lock();
        let mut inner = self.inner.lock();
        if asked.session != inner.id {
            return false;
        }
        (inner.id, inner.password) = (granted.session, granted.password);
        (inner.timeout, inner.outage) = (Duration::from_millis(granted.timeout_ms as u64), None);
        self.assure(&mut inner, asked_at);
        let restoring = inner.credentials.iter().cloned().chain(inner.watches.to_restore(inner.last_zxid));
        let restoring = restoring.map(Call::unattended).collect();
        inner.calls.begin_connection(granted.extensions, restoring);
        let requests: Vec<(i32, Request)> = std::iter::from_fn(|| inner.calls.next_to_send()).collect();
        // Whoever re-reads on hearing this is queued behind the restored watches.
        inner.watches.announce_gap();
        self.enter(&mut inner, SessionState::Connected(granted.session));
        drop(inner);
        requests.into_iter().for_each(|(xid, request)| new_line.send(xid, request));
        *line = Some(new_line);
        true
    }

    pub(crate) fn disconnected(&self) {
        let mut line = self.line.lock();
        let mut inner = self.inner.lock();
        *line = None;
        inner.recall();
        if let SessionState::Connected(_) = inner.state {
            self.enter(&mut inner, SessionState::Disconnected);
        }
    }

    /// Gives the session up for expired, and returns the handshake that would have resumed it.
    pub(crate) fn abandon(&self) -> Option<ConnectRequest> {
        let mut line = self.line.lock();
        let mut inner = self.inner.lock();
        let handshake = Some(inner.handshake(inner.timeout)).filter(|handshake| handshake.session != 0)?;
        *line = None;
        inner.recall();
        self.end_session(&mut inner, &Error::SessionExpired);
        (inner.id, inner.password) = (0, Vec::new());
        self.enter(&mut inner, SessionState::Expired(handshake.session));
        self.attention.notify_one();
        Some(handshake)
    }

    fn end_session(&self, inner: &mut SessionInner, cause: &Error) {
        self.end_tenure(inner);
        inner.watches.end_session(cause);
        inner.calls.fail_unsent(cause);
    }

    /// Fails what waits for a connection, and all later requests until there is one.
    pub(crate) fn declare_outage(&self, cause: &str) {
        let mut inner = self.inner.lock();
        let error = Error::Disconnected(cause.to_owned());
        inner.calls.fail_unsent(&error);
        inner.outage = Some(error);
    }

    /// Takes no more requests. Locks count as lost from here on, before the ensemble hears of it.
    pub(crate) fn begin_closing(&self) {
        let mut inner = self.inner.lock();
        self.end_session(&mut inner, &Error::Closed);
        self.enter(&mut inner, SessionState::Closed);
        self.attention.notify_one();
    }

    /// Sends the closeSession, behind everything else, and returns its answer to come.
    pub(crate) fn send_close(&self) -> oneshot::Receiver<Answer> {
        let (caller, answer) = oneshot::channel();
        self.inner.lock().calls.enqueue(Call::new(Request::CloseSession, 0, None, Some(caller)));
        self.send_waiting();
        answer
    }

    /// The driver is gone.
    pub(crate) fn stopped(&self) {
        self.begin_closing();
        self.disconnected();
        self.begin_closing();
        self.is_stopped.send_replace(true);
    }

    pub(crate) async fn close(&self) {
        self.begin_closing();
        _ = self.is_stopped.subscribe().wait_for(|&is_stopped| is_stopped).await;
    }

    /// The server has answered a ping or handshake sent at `asked_at`.
    fn assure(&self, inner: &mut SessionInner, asked_at: Instant) {
        self.check_tenure(inner);
        let assured_until = asked_at + inner.timeout * 2 / 3;
        if inner.assured_until.is_none_or(|before| assured_until < before) {
            self.assurance_shrank.notify_one();
        }
        inner.assured_until = (inner.state != SessionState::Closed).then_some(assured_until);
    }

    /// The current tenure, unless the session may be about to expire. It goes by the clock, so it is right
    /// even if the whole process has just woken from a pause.
    pub(crate) fn check_tenure(&self, inner: &mut SessionInner) -> Option<Tenure> {
        if Instant::now() >= inner.assured_until? {
            self.end_tenure(inner);
            return None;
        }
        Some(*self.tenure.borrow())
    }

    fn end_tenure(&self, inner: &mut SessionInner) {
        inner.assured_until = None;
        self.tenure.send_modify(|tenure| tenure.0 += 1);
    }
}

impl SessionInner {
    fn handshake(&self, timeout: Duration) -> ConnectRequest {
        ConnectRequest {
            last_zxid_seen: self.last_zxid,
            timeout_ms: timeout.as_millis().min(i32::MAX as u128) as i32,
            session: self.id,
            password: self.password.clone(),
            read_only: Some(false),
            extensions: true,
        }
    }

    /// The connection is gone.
    fn recall(&mut self) {
        (self.connection, self.ping_sent) = (self.connection + 1, None);
        self.calls.recall();
    }
}

/// One connection's way back into the session.
struct Delivery {
    session: Arc<Session>,
    connection: u64,
}

impl Inbox for Delivery {
    fn reply(&self, Reply { xid, zxid, result }: Reply) {
        let mut inner = self.session.inner.lock();
        if inner.connection != self.connection {
            return;
        }
        inner.replies += 1;
        if xid == PING_XID {
            let sent_at = inner.ping_sent.take().filter(|_| result.is_ok());
            return sent_at.into_iter().for_each(|at| self.session.assure(&mut inner, at));
        }
        let Some(call) = inner.calls.answered(xid) else { return };
        if inner.calls.has_unsent() {
            self.session.attention.notify_one();
        }
        match &call.request {
            Request::Auth { .. } if result.is_ok() && !inner.credentials.contains(&call.request) => {
                inner.credentials.push(call.request.clone());
            }
            // Until all of them are restored, the watches must be asked for again from the same zxid.
            Request::Auth { .. } | Request::SetWatches(_) => {}
            _ => inner.last_zxid = inner.last_zxid.max(zxid),
        }
        if let Some(watch) = &call.watch {
            inner.watches.arm(watch, &result);
        }
        drop(inner);
        match result {
            Err(Code::SessionExpired | Code::UnknownSession) => call.fail(Error::SessionExpired),
            Err(Code::SessionMoved) => call.fail(Error::Disconnected("the session has moved".to_owned())),
            Err(Code::ConnectionLoss) => call.fail(Error::OutcomeUnknown),
            result => call.finish(Ok(result)),
        }
    }

    fn event(&self, event: &WatchEvent) {
        let mut inner = self.session.inner.lock();
        if inner.connection == self.connection {
            inner.replies += 1;
            inner.watches.fire(event);
        }
    }
}

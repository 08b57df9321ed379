//! One connection's requests, from arrival to reply, in the order sent.
//!
//! Writes go to the log without waiting for each other. Anything else is answered on the spot if nothing
//! is ahead of it, and otherwise by the apply loop, right after the write that it was waiting for. So a
//! read sees all of its connection's earlier writes and none of its later ones.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use zabra_consensus::Admission;
use zabra_host::time::Instant;
use zabra_store::records::{Command, encode_command};
use zabra_tree::{Caller, Outcome, Tree, Txn};
use zabra_types::{Code, MultiFailure, Op, Reply, Request, Response, WatchEvent, Zxid};
use zabra_wire::RequestError;

use crate::admin::reconfig::Job;
use crate::admin::statistics::Reason;
use crate::auth;
use crate::net::connection::Connection;
use crate::replica::{Replica, State};
use crate::request::call::{Call, MAX_DEFERRED};
use crate::request::prepare::prepare;
use crate::request::reply_sink::ReplySink;

/// The most writes that a connection has in the log at once, and their length.
const MAX_WRITES: usize = 2048;
const MAX_WRITE_BYTES: usize = 2 << 20;

/// A connection that has had its thread for this long starts nothing more until the others have had it.
const TURN: Duration = Duration::from_millis(2);

enum Started {
    /// In the log, or on its way there.
    Replicated { xid: i32, bytes: usize, sync_path: Option<String>, since: Instant },
    /// Waiting for the writes ahead of it.
    Deferred { call: Call, weight: usize },
}

/// Why the next request is not started.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Blocked {
    /// There is none.
    Idle,
    /// It has to wait in line for the member's proposal queue.
    ProposalQueue,
    /// The client has replies to read first.
    Backlog,
    /// It waits for earlier requests or for a renewal. The link is woken after either.
    Pending,
    /// It has had its turn, and can go on once other tasks have run.
    Turn,
    /// The connection is over.
    Closed,
}

pub(crate) struct Pipeline {
    pub(crate) caller: Caller,
    pub(crate) reply_sink: ReplySink,
    pub(crate) waiting: VecDeque<Call>,
    /// Never begins with a deferred request.
    started: VecDeque<Started>,
    deferred: usize,
    write_bytes: usize,
    /// Nothing is started after a closeSession.
    pub(crate) is_leaving: bool,
    /// Nothing is started while a reconfig is under way.
    is_suspended: bool,
    /// Since when the first waiting request has been waiting for a renewal.
    held_since: Option<Instant>,
    is_closed: bool,
    /// Whether the session exists only on this member, which has no quorum.
    pub(crate) is_read_only: bool,
    /// The challenge of a SASL exchange that is under way.
    pub(crate) sasl_nonce: Option<String>,
}

impl Pipeline {
    pub(crate) fn new(caller: Caller, reply_sink: ReplySink) -> Self {
        let (waiting, started) = (VecDeque::new(), VecDeque::new());
        Self {
            caller,
            reply_sink,
            waiting,
            started,
            deferred: 0,
            write_bytes: 0,
            is_leaving: false,
            is_suspended: false,
            held_since: None,
            is_closed: false,
            is_read_only: false,
            sasl_nonce: None,
        }
    }

    pub(crate) fn outstanding(&self) -> usize {
        self.waiting.len() + self.started.len()
    }

    pub(crate) fn close(&mut self) {
        self.is_closed = true;
        self.waiting.clear();
        self.started.clear();
    }

    /// Starts as many waiting requests as may be started.
    pub(crate) fn advance(
        &mut self,
        link: &Arc<Connection>,
        replica: &Replica,
        state: &State,
        admission: Option<Admission<'_>>,
    ) -> Blocked {
        if self.waiting.is_empty() {
            return if self.is_closed { Blocked::Closed } else { Blocked::Idle };
        }
        let now = Instant::now();
        if self.is_read_only {
            link.lease.confirm(now);
        }
        // Later arrivals wait their turn behind the one that was held up, and are judged afresh.
        let held_since = self.held_since.take();
        let (first_cover, cover) =
            (held_since.map(|since| link.lease.cover(since, now)), link.lease.cover(now, now));
        let (mut txns, mut answered, waiting_before) = (Vec::new(), 0, self.waiting.len());
        let blocked = loop {
            if self.is_closed {
                break Blocked::Closed;
            }
            let is_first = self.waiting.len() == waiting_before;
            let cover = first_cover.filter(|_| is_first).unwrap_or(cover);
            let Some(call) = self.waiting.front() else { break Blocked::Idle };
            // First, or old requests of a client that has stopped reading would keep renewing its session.
            if self.reply_sink.is_backed_up() {
                break Blocked::Backlog;
            }
            if !cover.allows(call) {
                self.held_since = held_since.filter(|_| is_first).or(Some(now));
                replica.renewals.request_now(link);
                break Blocked::Pending;
            }
            if let Some(blocked) = self.blocked_by(call, replica, &state.tree, admission.is_some()) {
                break blocked;
            }
            let Some(call) = self.waiting.pop_front() else { break Blocked::Idle };
            if self.is_turned_away(&call, replica) {
                self.reply(call.xid, state.tree.zxid(), Err(Code::AuthRequired), replica);
                self.close();
                continue;
            }
            match self.replicate(call, replica, state, now) {
                Ok(txn) => txns.push(txn),
                Err(Call { xid, request: Ok(Request::Reconfig(request)) })
                    if replica.settings.allow_reconfig && !self.is_read_only =>
                {
                    self.is_suspended = true;
                    let job = Job { link: link.clone(), caller: self.caller.clone(), xid, request: *request };
                    if let Err(code) = replica.reconfigs.take_on(job) {
                        self.resume_with(xid, state.tree.zxid(), Err(code), replica);
                    }
                }
                Err(call) if self.started.is_empty() => {
                    let is_quick = call.is_quick();
                    self.answer(call, replica, state);
                    answered += 1;
                    if !is_quick && !self.waiting.is_empty() && now.elapsed() >= TURN {
                        break Blocked::Turn;
                    }
                }
                Err(call) => {
                    let weight = call.weight(&state.tree, self.caller.session);
                    self.deferred += weight;
                    self.started.push_back(Started::Deferred { call, weight });
                }
            }
        };
        if !txns.is_empty() {
            let command = Command { version: state.tree.version(), caller: self.caller.clone(), txns };
            replica.proposals.push(|batch| encode_command(command, batch));
        }
        // A client whose requests are held back here is not silent, unless it is the one that does not read.
        if !self.is_read_only && (self.waiting.len() < waiting_before || blocked != Blocked::Backlog) {
            replica.renewals.request(link);
        }
        replica.count_replies(link, &replica.read_latency, answered, now);
        blocked
    }

    /// A client in this process is the host's own, and need not prove anything.
    fn is_turned_away(&self, call: &Call, replica: &Replica) -> bool {
        !auth::is_admitted(&self.caller, &replica.settings.security)
            && !matches!(call.request, Ok(Request::Auth { .. } | Request::Sasl { .. }))
            && !matches!(self.reply_sink, ReplySink::InProcess(_))
    }

    /// Answers the reconfig that the connection was waiting for.
    pub(crate) fn resume_with(
        &mut self,
        xid: i32,
        zxid: Zxid,
        result: Result<Response, Code>,
        replica: &Replica,
    ) {
        self.is_suspended = false;
        self.reply(xid, zxid, result, replica);
    }

    fn blocked_by(&self, call: &Call, replica: &Replica, tree: &Tree, is_admitted: bool) -> Option<Blocked> {
        let must_wait = match &call.request {
            _ if self.is_leaving || self.is_suspended => true,
            _ if self.is_read_only => false,
            Ok(
                Request::Write(_)
                | Request::Multi(_)
                | Request::Once { .. }
                | Request::Sync { .. }
                | Request::CloseSession,
            ) => {
                let is_at_limit = self.started.len() >= MAX_WRITES || self.write_bytes >= MAX_WRITE_BYTES;
                if !is_at_limit && !is_admitted && replica.proposals.is_crowded() {
                    return Some(Blocked::ProposalQueue);
                }
                is_at_limit
            }
            // These change who the caller is or end the connection, so nothing may be started around them.
            Ok(Request::Auth { .. } | Request::Sasl { .. } | Request::Reconfig(_))
            | Err(RequestError::UnknownOpcode(_)) => !self.started.is_empty(),
            _ if self.started.is_empty() => false,
            _ => {
                self.deferred + call.weight(tree, self.caller.session) > MAX_DEFERRED
                    || self.reply_sink.is_sending_much()
            }
        };
        must_wait.then_some(Blocked::Pending)
    }

    /// Starts a request that goes through the log and returns its transaction, or gives the request back.
    fn replicate(
        &mut self,
        call: Call,
        replica: &Replica,
        state: &State,
        since: Instant,
    ) -> Result<Txn, Call> {
        let (mut bytes, mut sync_path) = (0, None);
        let mut prepared = |request| match request {
            Request::Write(mut op) => {
                bytes = prepare(std::slice::from_mut(&mut op), &self.caller, &replica.settings, &state.tree);
                Txn::Write(op)
            }
            Request::Multi(mut ops) => {
                bytes = prepare(&mut ops, &self.caller, &replica.settings, &state.tree);
                Txn::Multi(ops)
            }
            _ => Txn::Write(Op::Refused(Code::BadArguments)),
        };
        let txn = match call.request {
            _ if self.is_read_only => return Err(call),
            Ok(request @ (Request::Write(_) | Request::Multi(_))) => prepared(request),
            Ok(Request::Once { sequence, confirmed, request }) => {
                Txn::Once { sequence, confirmed, txn: Box::new(prepared(*request)) }
            }
            Ok(Request::Sync { path }) => {
                (bytes, sync_path) = (path.len(), Some(path));
                Txn::Sync
            }
            Ok(Request::CloseSession) => {
                self.is_leaving = true;
                Txn::CloseSession
            }
            _ => return Err(call),
        };
        self.write_bytes += bytes;
        self.started.push_back(Started::Replicated { xid: call.xid, bytes, sync_path, since });
        Ok(txn)
    }

    /// Answers the oldest write, which has just been applied, and then whatever waited only for it.
    /// Returns how many replies that made, and when the write was started.
    pub(crate) fn complete(
        &mut self,
        outcome: Result<Outcome, Code>,
        replica: &Replica,
        state: &State,
    ) -> Option<(usize, Instant)> {
        let Started::Replicated { xid, bytes, sync_path, since } = self.started.pop_front()? else {
            return None;
        };
        self.write_bytes -= bytes;
        let result = outcome.map(|outcome| match outcome {
            Outcome::Written(result) => Response::Written(result),
            Outcome::Multi(results) => Response::Multi(results),
            _ => sync_path.map_or(Response::Empty, |path| Response::Synced { path }),
        });
        self.reply(xid, state.tree.zxid(), result, replica);
        let mut replies = 1;
        while let Some(Started::Deferred { call, weight }) =
            self.started.pop_front_if(|next| matches!(next, Started::Deferred { .. }))
        {
            let queued_before = self.reply_sink.queued_bytes();
            self.deferred -= weight;
            self.answer(call, replica, state);
            // Room for the others at once. Growing by doubling would leave a copy of large replies at each step.
            let bytes_each = (self.reply_sink.queued_bytes() - queued_before) / weight;
            self.reply_sink.reserve(bytes_each.min(replica.settings.max_request_bytes) * self.deferred);
            replies += 1;
        }
        Some((replies, since))
    }

    pub(crate) fn reply(&mut self, xid: i32, zxid: Zxid, result: Result<Response, Code>, replica: &Replica) {
        match result {
            Err(Code::QuotaExceeded | Code::Throttled)
            | Ok(Response::Multi(Err(MultiFailure { code: Code::QuotaExceeded, .. }))) => {
                replica.refusals.count(Reason::Limit);
            }
            Err(Code::MarshallingError) => replica.refusals.count(Reason::BadFrame),
            Err(Code::AuthFailed | Code::AuthRequired) | Ok(Response::SaslFailed(_)) => {
                replica.refusals.count(Reason::Unauthenticated)
            }
            _ => {}
        }
        self.reply_sink.reply(Reply { xid, zxid, result });
    }

    pub(crate) fn notify(&mut self, event: &WatchEvent, replica: &Replica) {
        if !self.is_closed && self.reply_sink.event(event).is_err() {
            replica.refusals.count(Reason::SlowReader);
            tracing::warn!(
                "disconnecting session {:#x}, which does not read its events",
                self.caller.session
            );
            self.close();
        }
    }
}

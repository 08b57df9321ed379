//! One connection's requests, from arrival to reply, in the order sent.
//!
//! Writes go to the log without waiting for each other. Anything else is answered on the spot if nothing
//! is ahead of it, and otherwise by the apply loop, right after the write that it was waiting for. So a
//! read sees all of its connection's earlier writes and none of its later ones. A long listing is handed to
//! the member, and nothing more starts until it is answered.
//!
//! A pipeline reads no clock and calls nobody. It is told its [`Circumstances`], and returns its [`Effects`].

use std::collections::VecDeque;

use zabra_host::time::Instant;
use zabra_tree::{Outcome, Txn};
use zabra_types::{Code, Op, Reconfig, Request, Response};
use zabra_wire::RequestError;

use crate::auth;
use crate::leases::lease::Lease;
use crate::request::call::Call;
use crate::request::context::Context;
use crate::request::cost::{self, MAX_DEFERRED};
use crate::request::prepare::prepare;
use crate::request::reply_sink::{Events, ReadyReply, ReplySink};
use crate::request::responder::Responder;
use crate::statistics::Refusals;

/// The most writes that a connection has in the log at once, and their weight in bytes.
pub(super) const MAX_WRITES: usize = 2048;
const MAX_WRITE_BYTES: usize = 2 << 20;

/// A connection's only write skips the line for the proposal queue if it weighs no more than this. So a client that holds a
/// lock does not wait for a turn of every heavy writer.
const LIGHT_WRITE_BYTES: usize = 1024;

enum Started {
    /// In the log, or on its way there.
    Replicated { xid: i32, bytes: usize, sync_path: Option<String>, since: Instant },
    /// Waiting for the writes ahead of it.
    Deferred { call: Call, weight: usize },
}

/// Why the next request is not started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Blocked {
    /// There is none.
    #[default]
    Idle,
    /// It has to wait in line for the member's proposal queue.
    ProposalQueue,
    /// The client has replies to read first.
    Backlog,
    /// It waits for earlier requests or for a renewal. The connection's task is woken after either.
    Pending,
    /// It has had its turn, and can go on once other tasks have run.
    Turn,
    /// The connection is over.
    Closed,
}

/// What decides whether a request may start, apart from the requests before it.
#[derive(Clone, Copy)]
pub(crate) struct Circumstances<'a> {
    pub(crate) now: Instant,
    pub(crate) lease: &'a Lease,
    /// Whether the member's proposal queue takes writes from this connection now.
    pub(crate) has_queue_room: bool,
    /// Whether the connection has had its thread for long enough. It is asked after each long read.
    pub(crate) is_turn_over: &'a dyn Fn() -> bool,
}

/// How soon the session has to be renewed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Renewal {
    /// Its client has not been heard from.
    #[default]
    Undeserved,
    InTheNextRound,
    /// A request waits for it.
    Now,
}

/// What the member has to do for the requests that have been started. Their replies are in the sink already.
#[derive(Debug, Default)]
pub(crate) struct Effects {
    /// To be proposed as one command, before the pipeline is advanced again.
    pub(crate) txns: Vec<Txn>,
    /// What those weigh beyond their length.
    pub(crate) extra_weight: usize,
    /// To be answered under this xid, from [`Responder::begin_long_read`] to [`Pipeline::finish_long_read`].
    pub(crate) long_read: Option<(i32, Request)>,
    /// To be carried out, and answered with [`Pipeline::resume_with`] under this xid.
    pub(crate) reconfig: Option<(i32, Box<Reconfig>)>,
    pub(crate) renewal: Renewal,
    /// How many requests were answered on the spot.
    pub(crate) answered: usize,
    pub(crate) blocked: Blocked,
}

pub(crate) struct Pipeline {
    pub(crate) responder: Responder,
    pub(crate) waiting: VecDeque<Call>,
    /// Never begins with a deferred request.
    started: VecDeque<Started>,
    deferred: usize,
    write_bytes: usize,
    /// Nothing is started after a closeSession.
    is_leaving: bool,
    /// The closeSession has been applied, and is answered once the last ephemeral is gone.
    pub(crate) awaits_end: bool,
    /// Nothing is started while a reconfig or a long read is under way.
    is_suspended: bool,
    /// Since when the first waiting request has been waiting for a renewal.
    held_since: Option<Instant>,
}

impl Pipeline {
    pub(crate) fn new(responder: Responder) -> Self {
        Self {
            responder,
            waiting: VecDeque::new(),
            started: VecDeque::new(),
            deferred: 0,
            write_bytes: 0,
            is_leaving: false,
            awaits_end: false,
            is_suspended: false,
            held_since: None,
        }
    }

    pub(crate) fn outstanding(&self) -> usize {
        self.waiting.len() + self.started.len()
    }

    /// Whether the client has asked to close its session.
    pub(crate) fn is_leaving(&self) -> bool {
        self.is_leaving
    }

    /// Whether any request waits for a write to be applied.
    pub(crate) fn has_deferred(&self) -> bool {
        self.deferred > 0
    }

    /// What [`Self::advance`] would come to while no request waits.
    pub(crate) fn at_rest(&self) -> Blocked {
        if self.responder.is_closed { Blocked::Closed } else { Blocked::Idle }
    }

    pub(crate) fn close(&mut self) {
        self.responder.is_closed = true;
        self.waiting.clear();
        self.started.clear();
    }

    /// Starts as many waiting requests as may be started.
    pub(crate) fn advance(&mut self, context: Context<'_>, circumstances: Circumstances<'_>) -> Effects {
        let Circumstances { now, lease, has_queue_room, .. } = circumstances;
        let mut effects = Effects::default();
        let mut has_started_any = false;
        // Later arrivals wait their turn behind the one that was held up, and are judged afresh.
        let mut held_since = self.held_since.take();
        let fresh_cover = lease.cover(now, now);
        effects.blocked = loop {
            let Some(call) = self.waiting.front().filter(|_| !self.responder.is_closed) else {
                break self.at_rest();
            };
            // First, or old requests of a client that has stopped reading would keep renewing its session.
            if self.responder.reply_sink.is_backed_up() {
                break Blocked::Backlog;
            }
            let arrived = held_since.take();
            if !call.is_allowed_by(arrived.map_or(fresh_cover, |arrived| lease.cover(arrived, now))) {
                self.held_since = arrived.or(Some(now));
                effects.renewal = Renewal::Now;
                return Effects { blocked: Blocked::Pending, ..effects };
            }
            if let Some(blocked) = self.blocked_by(call, context, has_queue_room) {
                break blocked;
            }
            let Some(call) = self.waiting.pop_front() else { break Blocked::Idle };
            has_started_any = true;
            let was_long = self.start(call, context, now, &mut effects);
            if was_long && !self.waiting.is_empty() && (circumstances.is_turn_over)() {
                break Blocked::Turn;
            }
        };
        // A client whose requests are held back here is not silent, unless it is the one that does not read.
        if !self.responder.is_read_only && (has_started_any || effects.blocked != Blocked::Backlog) {
            effects.renewal = Renewal::InTheNextRound;
        }
        effects
    }

    /// Starts one request, and says whether that may have taken long.
    fn start(&mut self, call: Call, context: Context<'_>, now: Instant, effects: &mut Effects) -> bool {
        let tree = &context.applied.tree;
        if self.is_turned_away(&call, context) {
            self.responder.reply(call.xid, tree.zxid(), Err(Code::AuthRequired), context.refusals);
            self.close();
            return false;
        }
        let session = self.responder.caller.session;
        match self.replicate(call, context, now) {
            Ok((txn, extra_weight)) => {
                effects.txns.push(txn);
                effects.extra_weight += extra_weight;
            }
            Err(Call { xid, request: Ok(request) })
                if self.started.is_empty() && cost::is_long_read(&request, tree, session) =>
            {
                self.is_suspended = true;
                effects.long_read = Some((xid, request));
            }
            Err(Call { xid, request: Ok(Request::Reconfig(request)) })
                if context.settings.allow_reconfig && !self.responder.is_read_only =>
            {
                self.is_suspended = true;
                effects.reconfig = Some((xid, request));
            }
            Err(call) if self.started.is_empty() => {
                let is_quick = call.is_quick();
                self.answer(call, context);
                effects.answered += 1;
                return !is_quick;
            }
            Err(call) => {
                let weight =
                    call.request.as_ref().map_or(1, |request| cost::read_weight(request, tree, session));
                self.deferred += weight;
                self.started.push_back(Started::Deferred { call, weight });
            }
        }
        false
    }

    fn answer(&mut self, call: Call, context: Context<'_>) {
        self.responder.answer(call, context);
        if self.responder.is_closed {
            self.close();
        }
    }

    /// A client in this process is the host's own, and need not prove anything.
    fn is_turned_away(&self, call: &Call, context: Context<'_>) -> bool {
        !auth::is_admitted(&self.responder.caller, &context.settings.security)
            && !matches!(call.request, Ok(Request::Auth { .. } | Request::Sasl { .. }))
            && !matches!(self.responder.reply_sink, ReplySink::InProcess(_))
    }

    /// Answers the reconfig that the connection was waiting for.
    pub(crate) fn resume_with(&mut self, xid: i32, result: Result<Response, Code>, context: Context<'_>) {
        self.is_suspended = false;
        self.responder.reply(xid, context.applied.tree.zxid(), result, context.refusals);
    }

    pub(crate) fn finish_long_read(&mut self, reply: ReadyReply, refusals: &Refusals) {
        self.is_suspended = false;
        self.responder.finish_long_read(reply, refusals);
        if self.responder.is_closed {
            self.close();
        }
    }

    fn blocked_by(&self, call: &Call, context: Context<'_>, has_queue_room: bool) -> Option<Blocked> {
        let tree = &context.applied.tree;
        let session = self.responder.caller.session;
        let must_wait = match &call.request {
            _ if self.is_leaving || self.is_suspended => true,
            _ if self.responder.is_read_only => false,
            Ok(request) if is_replicated(request) => {
                let is_at_limit = self.started.len() >= MAX_WRITES || self.write_bytes >= MAX_WRITE_BYTES;
                let is_light = || {
                    cost::write_length(request) + cost::extra_write_weight(request, tree, session)
                        <= LIGHT_WRITE_BYTES
                };
                let has_way = has_queue_room || (self.started.is_empty() && is_light());
                if !is_at_limit && !has_way {
                    return Some(Blocked::ProposalQueue);
                }
                is_at_limit
            }
            // These change who the caller is or end the connection, so nothing may be started around them.
            Ok(Request::Auth { .. } | Request::Sasl { .. } | Request::Reconfig(_))
            | Err(RequestError::UnknownOpcode(_)) => !self.started.is_empty(),
            _ if self.started.is_empty() => false,
            request => {
                let weight = request.as_ref().map_or(1, |request| cost::read_weight(request, tree, session));
                self.deferred + weight > MAX_DEFERRED || self.responder.reply_sink.is_sending_much()
            }
        };
        must_wait.then_some(Blocked::Pending)
    }

    /// Starts a request that goes through the log and returns its transaction and extra weight, or gives the request back.
    fn replicate(&mut self, call: Call, context: Context<'_>, since: Instant) -> Result<(Txn, usize), Call> {
        let caller = &self.responder.caller;
        let mut request = match call.request {
            _ if self.responder.is_read_only => return Err(call),
            Ok(request) if is_replicated(&request) => request,
            _ => return Err(call),
        };
        prepare(&mut request, caller, context);
        let extra_weight = cost::extra_write_weight(&request, &context.applied.tree, caller.session);
        let bytes = cost::write_length(&request) + extra_weight;
        let mut sync_path = None;
        let txn = match request {
            Request::Sync { path } => {
                sync_path = Some(path);
                Txn::Sync
            }
            Request::CloseSession => {
                self.is_leaving = true;
                Txn::CloseSession
            }
            Request::Once { sequence, confirmed, request } => {
                Txn::Once { sequence, confirmed, txn: Box::new(txn_of(*request)) }
            }
            request => txn_of(request),
        };
        self.write_bytes += bytes;
        self.started.push_back(Started::Replicated { xid: call.xid, bytes, sync_path, since });
        Ok((txn, extra_weight))
    }

    /// Answers the oldest write, which has just been applied, and then whatever waited only for it.
    /// Returns how many replies that made, and when the write was started.
    pub(crate) fn complete(
        &mut self,
        outcome: Result<Outcome, Code>,
        context: Context<'_>,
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
        self.responder.reply(xid, context.applied.tree.zxid(), result, context.refusals);
        let mut replies = 1;
        while let Some(Started::Deferred { call, weight }) =
            self.started.pop_front_if(|next| matches!(next, Started::Deferred { .. }))
        {
            let queued_before = self.responder.reply_sink.queued_bytes();
            self.deferred -= weight;
            self.answer(call, context);
            // Room for the others at once. Growing by doubling would leave a copy of large replies at each step.
            let bytes_each = (self.responder.reply_sink.queued_bytes() - queued_before) / weight;
            self.responder
                .reply_sink
                .reserve(bytes_each.min(context.settings.max_request_bytes) * self.deferred);
            replies += 1;
        }
        Some((replies, since))
    }

    pub(crate) fn notify(&mut self, events: Events<'_>, refusals: &Refusals) {
        self.responder.notify(events, refusals);
        if self.responder.is_closed {
            self.close();
        }
    }
}

/// Whether it goes through the log.
fn is_replicated(request: &Request) -> bool {
    matches!(
        request,
        Request::Write(_)
            | Request::Multi(_)
            | Request::Once { .. }
            | Request::Sync { .. }
            | Request::CloseSession
    )
}

fn txn_of(write: Request) -> Txn {
    match write {
        Request::Write(op) => Txn::Write(op),
        Request::Multi(ops) => Txn::Multi(ops),
        _ => Txn::Write(Op::Refused(Code::BadArguments)),
    }
}

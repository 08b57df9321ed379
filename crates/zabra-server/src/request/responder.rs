//! The client at the far end of a connection: who it is, and the way back to it.

use zabra_tree::Caller;
use zabra_types::{Code, MultiFailure, Reply, Response, WatchEvent, Zxid};

use crate::request::reply_sink::{Events, HeldEvents, ReplySink};
use crate::statistics::{Reason, Refusals};

pub(crate) struct Responder {
    pub(crate) caller: Caller,
    pub(crate) reply_sink: ReplySink,
    /// Whether the session exists only on this member, which has no quorum.
    pub(crate) is_read_only: bool,
    /// Whether it has had its last reply.
    pub(super) is_closed: bool,
    /// The challenge of a SASL exchange that is under way.
    pub(super) sasl_nonce: Option<String>,
    /// The events that wait for the reply to a long read.
    pub(super) held_events: Option<HeldEvents>,
}

impl Responder {
    pub(crate) fn new(caller: Caller, reply_sink: ReplySink, is_read_only: bool) -> Self {
        Self { caller, reply_sink, is_read_only, is_closed: false, sasl_nonce: None, held_events: None }
    }

    pub(super) fn reply(
        &mut self,
        xid: i32,
        zxid: Zxid,
        result: Result<Response, Code>,
        refusals: &Refusals,
    ) {
        match result {
            Err(Code::QuotaExceeded | Code::Throttled)
            | Ok(Response::Multi(Err(MultiFailure { code: Code::QuotaExceeded, .. }))) => {
                refusals.count(Reason::Limit);
            }
            Err(Code::MarshallingError) => refusals.count(Reason::BadFrame),
            Err(Code::AuthFailed | Code::AuthRequired) | Ok(Response::SaslFailed(_)) => {
                refusals.count(Reason::Unauthenticated)
            }
            _ => {}
        }
        self.reply_sink.reply(Reply { xid, zxid, result });
    }

    pub(super) fn notify_of(&mut self, event: WatchEvent, refusals: &Refusals) {
        let mut frame = Vec::new();
        zabra_wire::encode_event(&event, &mut frame);
        self.notify(Events { list: &[event.into()], frames: frame.into() }, refusals);
    }

    pub(super) fn notify(&mut self, events: Events<'_>, refusals: &Refusals) {
        let taken = match &mut self.held_events {
            _ if self.is_closed => Ok(()),
            Some(held) => held.push(events),
            None => self.reply_sink.events(events),
        };
        if taken.is_err() {
            refusals.count(Reason::SlowReader);
            tracing::warn!(
                "disconnecting session {:#x}, which does not read its events",
                self.caller.session
            );
            self.is_closed = true;
        }
    }
}

//! A client's requests in order: those that wait, those on their way, and which may be sent again.

use std::collections::VecDeque;

use tokio::sync::oneshot;
use zabra_types::{Code, MAX_UNCONFIRMED_WRITES, Read, Request, Response};
use zabra_wire::{AUTH_XID, ONCE_OVERHEAD_BYTES};

use crate::Error;
use crate::registry::WatchKey;

/// The most requests that one client has unanswered. More are refused as [`Code::Throttled`].
const MAX_OUTSTANDING: usize = 1 << 18;

/// The most bytes of numbered writes on their way, so that the server can remember all their results.
const MAX_UNCONFIRMED_BYTES: usize = 2 << 20;

pub(crate) type Answer = Result<Result<Response, Code>, Error>;

/// A request and who waits for it.
pub(crate) struct Call {
    pub(crate) request: Request,
    /// The watch that a good reply arms.
    pub(crate) watch: Option<WatchKey>,
    bytes: usize,
    caller: Option<oneshot::Sender<Answer>>,
    /// A write's number, by which zabra knows it if it comes again.
    sequence: Option<u64>,
    /// Whether it is a write that an earlier connection may have delivered.
    is_in_doubt: bool,
}

impl Call {
    pub(crate) fn new(
        request: Request,
        bytes: usize,
        watch: Option<WatchKey>,
        caller: Option<oneshot::Sender<Answer>>,
    ) -> Self {
        Self { request, watch, bytes, caller, sequence: None, is_in_doubt: false }
    }

    pub(crate) fn unattended(request: Request) -> Self {
        Self::new(request, 0, None, None)
    }

    pub(crate) fn finish(self, answer: Answer) {
        if let Some(caller) = self.caller {
            _ = caller.send(answer);
        }
    }

    /// Ends it with an error that says that nothing happened, unless something may have.
    pub(crate) fn fail(self, error: Error) {
        let error = if self.is_in_doubt { Error::OutcomeUnknown } else { error };
        self.finish(Err(error));
    }

    fn description(&self) -> &'static str {
        match self.request {
            Request::Changes(_) | Request::Read(Read::Walk { .. }) => "a stream of changes",
            Request::Read(_) => "listing in pages",
            _ => "create_all, delete_tree or require_absent in a transaction",
        }
    }
}

pub(crate) struct Calls {
    unsent: VecDeque<Call>,
    sent: VecDeque<Call>,
    /// ZooKeeper answers these out of turn.
    sent_auth: VecDeque<Call>,
    last_xid: i32,
    max_request_bytes: usize,
    has_extensions: bool,
    last_sequence: u64,
    /// The number of the last write whose reply has come.
    confirmed: u64,
    /// The count and bytes of the numbered writes in `sent`.
    unconfirmed: (usize, usize),
}

impl Calls {
    pub(crate) fn new(max_request_bytes: usize) -> Self {
        Self {
            unsent: VecDeque::new(),
            sent: VecDeque::new(),
            sent_auth: VecDeque::new(),
            last_xid: 0,
            max_request_bytes,
            has_extensions: false,
            last_sequence: 0,
            confirmed: 0,
            unconfirmed: (0, 0),
        }
    }

    pub(crate) fn is_full(&self) -> bool {
        self.sent.len() + self.unsent.len() >= MAX_OUTSTANDING
    }

    pub(crate) fn has_unsent(&self) -> bool {
        !self.unsent.is_empty()
    }

    pub(crate) fn enqueue(&mut self, call: Call) {
        self.unsent.push_back(call);
    }

    /// Puts `restoring` ahead of whatever has waited, less what has been cancelled meanwhile.
    pub(crate) fn begin_connection(&mut self, has_extensions: bool, mut restoring: VecDeque<Call>) {
        restoring.extend(
            self.unsent
                .drain(..)
                .filter(|call| call.caller.as_ref().is_none_or(|caller| !caller.is_closed())),
        );
        (self.has_extensions, self.unsent) = (has_extensions, restoring);
    }

    /// Books the next call as sent and returns what to send, unless it must wait for replies.
    pub(crate) fn next_to_send(&mut self) -> Option<(i32, Request)> {
        let is_beyond_server =
            |call: &mut Call| !self.has_extensions && (call.is_in_doubt || call.request.is_extension());
        while let Some(call) = self.unsent.pop_front_if(is_beyond_server) {
            let unsupported = Error::Unsupported(call.description());
            call.fail(unsupported);
        }
        let (next, (count, bytes)) = (self.unsent.front()?, self.unconfirmed);
        let is_numbered = self.has_extensions
            && matches!(next.request, Request::Write(_) | Request::Multi(_))
            && next.bytes + ONCE_OVERHEAD_BYTES <= self.max_request_bytes;
        if is_numbered && (count >= MAX_UNCONFIRMED_WRITES || bytes >= MAX_UNCONFIRMED_BYTES) {
            return None;
        }
        let mut call = self.unsent.pop_front()?;
        let mut request = call.request.clone();
        if let Request::Auth { .. } = request {
            self.sent_auth.push_back(call);
            return Some((AUTH_XID, request));
        }
        if is_numbered {
            let sequence = *call.sequence.get_or_insert(self.last_sequence + 1);
            (self.last_sequence, self.unconfirmed) =
                (self.last_sequence.max(sequence), (count + 1, bytes + call.bytes));
            request = Request::Once { sequence, confirmed: self.confirmed, request: Box::new(request) };
        }
        self.last_xid = self.last_xid % i32::MAX + 1;
        self.sent.push_back(call);
        Some((self.last_xid, request))
    }

    /// The call that a reply with this xid is for.
    pub(crate) fn answered(&mut self, xid: i32) -> Option<Call> {
        let call = if xid == AUTH_XID { self.sent_auth.pop_front() } else { self.sent.pop_front() }?;
        if let Some(sequence) = call.sequence {
            (self.confirmed, self.unconfirmed) =
                (sequence, (self.unconfirmed.0 - 1, self.unconfirmed.1 - call.bytes));
        }
        Some(call)
    }

    /// Settles the calls that a lost connection leaves unanswered. A numbered write goes again, and so does a
    /// read, unless a write behind it may have been applied, which the read must not see.
    pub(crate) fn recall(&mut self) {
        self.unconfirmed = (0, 0);
        let mut is_before_a_write = false;
        while let Some(mut call) = self.sent.pop_back().or_else(|| self.sent_auth.pop_back()) {
            call.is_in_doubt = matches!(
                call.request,
                Request::Write(_) | Request::Multi(_) | Request::Reconfig(_) | Request::CloseSession
            );
            is_before_a_write |= call.is_in_doubt;
            let is_read =
                matches!(call.request, Request::Read(_) | Request::MultiRead(_) | Request::Changes(_));
            let may_go_again =
                if call.is_in_doubt { call.sequence.is_some() } else { !(is_read && is_before_a_write) };
            if may_go_again && call.caller.is_some() {
                self.unsent.push_front(call);
            } else {
                call.fail(Error::Disconnected("the connection was lost".to_owned()));
            }
        }
    }

    pub(crate) fn fail_unsent(&mut self, cause: &Error) {
        self.unsent.drain(..).for_each(|call| call.fail(cause.clone()));
    }
}

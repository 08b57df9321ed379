//! Where a connection's replies and events go, in the order that its client must see them.

use std::sync::Arc;

use bytes::Bytes;
use zabra_types::{Inbox, Reply, WatchEvent};

use crate::request::outbox::Outbox;

/// With this much unsent, no further request is started.
const BACKLOG_BYTES: usize = 256 << 10;

/// Events cannot wait and may not be dropped, so a client this far behind with them is disconnected.
const MAX_EVENT_BYTES: usize = 32 << 20;

pub(crate) enum ReplySink {
    Socket(Outbox),
    InProcess(Arc<dyn Inbox>),
}

/// Some events in a row, in the form that each kind of sink takes.
pub(crate) struct Events<'a> {
    pub(crate) list: &'a [Arc<WatchEvent>],
    pub(crate) frames: Bytes,
}

/// The client does not read its events.
pub(crate) struct Overrun;

/// Which kind of sink something is meant for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    Frames,
    Values,
}

/// A reply that its sink can take with no further work.
pub(crate) enum ReadyReply {
    Frame(Bytes),
    Value(Reply),
}

impl Form {
    pub(super) fn prepare(self, reply: Reply) -> ReadyReply {
        if self == Self::Values {
            return ReadyReply::Value(reply);
        }
        let mut frame = Vec::new();
        zabra_wire::encode_reply(&reply, &mut frame);
        ReadyReply::Frame(frame.into())
    }
}

/// [`Events`] that cannot go to their sink yet.
pub(super) struct HeldEvents {
    form: Form,
    runs: Vec<(Vec<Arc<WatchEvent>>, Bytes)>,
    bytes: usize,
}

impl HeldEvents {
    pub(super) fn new(form: Form) -> Self {
        Self { form, runs: Vec::new(), bytes: 0 }
    }

    pub(super) fn push(&mut self, Events { list, frames }: Events<'_>) -> Result<(), Overrun> {
        match self.form {
            Form::Values => self.runs.push((list.to_vec(), Bytes::new())),
            Form::Frames if self.bytes >= MAX_EVENT_BYTES => return Err(Overrun),
            Form::Frames => {
                self.bytes += frames.len();
                self.runs.push((Vec::new(), frames));
            }
        }
        Ok(())
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = Events<'_>> {
        self.runs.iter().map(|(list, frames)| Events { list, frames: frames.clone() })
    }
}

impl ReplySink {
    pub(super) fn form(&self) -> Form {
        if let Self::Socket(_) = self { Form::Frames } else { Form::Values }
    }

    pub(super) fn push(&mut self, reply: ReadyReply) {
        match (self, reply) {
            (Self::Socket(outbox), ReadyReply::Frame(frame)) => outbox.push_long_reply(frame),
            (sink, ReadyReply::Value(reply)) => sink.reply(reply),
            // It was prepared in this sink's own form.
            (Self::InProcess(_), ReadyReply::Frame(_)) => {}
        }
    }

    pub(crate) fn socket() -> Self {
        Self::Socket(Outbox::default())
    }

    pub(crate) fn reply(&mut self, reply: Reply) {
        match self {
            Self::Socket(outbox) => zabra_wire::encode_reply(&reply, &mut outbox.frames),
            Self::InProcess(inbox) => inbox.reply(reply),
        }
    }

    pub(crate) fn events(&mut self, events: Events<'_>) -> Result<(), Overrun> {
        match self {
            Self::Socket(outbox) if outbox.event_bytes >= MAX_EVENT_BYTES => return Err(Overrun),
            Self::Socket(outbox) => outbox.push_events(events.frames),
            Self::InProcess(inbox) => events.list.iter().for_each(|event| inbox.event(event)),
        }
        Ok(())
    }

    /// It leaves out shared events, so that a flood of them keeps no ping from being answered.
    pub(crate) fn queued_bytes(&self) -> usize {
        if let Self::Socket(outbox) = self { outbox.own_bytes() } else { 0 }
    }

    pub(crate) fn reserve(&mut self, bytes: usize) {
        if let Self::Socket(outbox) = self {
            outbox.frames.reserve(bytes);
        }
    }

    pub(crate) fn is_backed_up(&self) -> bool {
        self.queued_bytes() >= BACKLOG_BYTES
    }

    /// Whether the socket holds so many replies that another burst of them must not be added.
    pub(crate) fn is_sending_much(&self) -> bool {
        matches!(self, Self::Socket(outbox) if outbox.taken_bytes >= 16 * BACKLOG_BYTES)
    }

    /// See [`Outbox::take`].
    pub(crate) fn take_frames(&mut self, spare: &mut Vec<u8>) -> bool {
        if let Self::Socket(outbox) = self { outbox.take(spare) } else { false }
    }

    /// See [`Outbox::take_all`].
    pub(crate) fn take_all_frames(&mut self) -> Vec<Bytes> {
        if let Self::Socket(outbox) = self { outbox.take_all() } else { Vec::new() }
    }
}

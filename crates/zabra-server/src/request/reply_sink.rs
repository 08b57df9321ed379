//! Where a connection's replies and events go, in the order that its client must see them.

use std::sync::Arc;

use zabra_types::{Inbox, Reply, WatchEvent};

/// With this much unsent, no further request is started.
const BACKLOG_BYTES: usize = 256 << 10;

/// Events cannot wait and may not be dropped, so a client this far behind with them is disconnected.
const MAX_EVENT_BYTES: usize = 32 << 20;

pub(crate) enum ReplySink {
    /// Frames that the socket has not taken yet, and how many of their bytes are events.
    Socket {
        frames: Vec<u8>,
        event_bytes: usize,
        /// The length of those that it took last, and may still be sending.
        taken_bytes: usize,
    },
    InProcess(Arc<dyn Inbox>),
}

/// The client does not read its events.
pub(crate) struct Overrun;

impl ReplySink {
    pub(crate) fn socket() -> Self {
        Self::Socket { frames: Vec::new(), event_bytes: 0, taken_bytes: 0 }
    }

    pub(crate) fn reply(&mut self, reply: Reply) {
        match self {
            Self::Socket { frames, .. } => zabra_wire::encode_reply(&reply, frames),
            Self::InProcess(inbox) => inbox.reply(reply),
        }
    }

    pub(crate) fn event(&mut self, event: &WatchEvent) -> Result<(), Overrun> {
        match self {
            Self::Socket { event_bytes: MAX_EVENT_BYTES.., .. } => return Err(Overrun),
            Self::Socket { frames, event_bytes, .. } => {
                let length_before = frames.len();
                zabra_wire::encode_event(event, frames);
                *event_bytes += frames.len() - length_before;
            }
            Self::InProcess(inbox) => inbox.event(event),
        }
        Ok(())
    }

    pub(crate) fn queued_bytes(&self) -> usize {
        if let Self::Socket { frames, .. } = self { frames.len() } else { 0 }
    }

    pub(crate) fn reserve(&mut self, bytes: usize) {
        if let Self::Socket { frames, .. } = self {
            frames.reserve(bytes);
        }
    }

    pub(crate) fn is_backed_up(&self) -> bool {
        self.queued_bytes() >= BACKLOG_BYTES
    }

    /// Whether the socket holds so many replies that another burst of them must not be added.
    pub(crate) fn is_sending_much(&self) -> bool {
        matches!(self, Self::Socket { taken_bytes, .. } if *taken_bytes >= 16 * BACKLOG_BYTES)
    }

    /// Trades the frames for `spare`, an empty buffer.
    pub(crate) fn take_frames(&mut self, spare: &mut Vec<u8>) {
        if spare.capacity() > 2 * BACKLOG_BYTES {
            *spare = Vec::new();
        }
        if let Self::Socket { frames, event_bytes, taken_bytes } = self {
            std::mem::swap(frames, spare);
            (*event_bytes, *taken_bytes) = (0, spare.len());
        }
    }
}

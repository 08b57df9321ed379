//! Where a connection's replies and events go, in the order that its client must see them.

use zabra_types::{Reply, WatchEvent};

/// With this much unsent, no further request is started.
const BACKLOG_BYTES: usize = 256 << 10;

/// Events cannot wait and may not be dropped, so a client this far behind with them is disconnected.
const MAX_EVENT_BYTES: usize = 32 << 20;

/// Frames that the socket has not taken yet.
#[derive(Default)]
pub(crate) struct Outlet {
    frames: Vec<u8>,
    event_bytes: usize,
}

/// The client does not read its events.
pub(crate) struct Overrun;

impl Outlet {
    pub(crate) fn reply(&mut self, reply: Reply) {
        zabra_wire::encode_reply(&reply, &mut self.frames);
    }

    pub(crate) fn event(&mut self, event: &WatchEvent) -> Result<(), Overrun> {
        let length_before = self.frames.len();
        zabra_wire::encode_event(event, &mut self.frames);
        self.event_bytes += self.frames.len() - length_before;
        if self.event_bytes > MAX_EVENT_BYTES { Err(Overrun) } else { Ok(()) }
    }

    pub(crate) fn is_backed_up(&self) -> bool {
        self.frames.len() >= BACKLOG_BYTES
    }

    /// Trades the frames for `spare`, an empty buffer.
    pub(crate) fn take_frames(&mut self, spare: &mut Vec<u8>) {
        if spare.capacity() > 2 * BACKLOG_BYTES {
            *spare = Vec::new();
        }
        std::mem::swap(&mut self.frames, spare);
        self.event_bytes = 0;
    }
}

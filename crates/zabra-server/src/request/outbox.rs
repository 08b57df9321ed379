//! The frames that a connection's socket has not taken yet.

use std::collections::VecDeque;

use bytes::{Buf, Bytes};

/// Events of this length or more are shared with the other connections that get them, and not copied.
const SHARE_FROM_BYTES: usize = 1024;

/// The most of them that a socket is handed at once.
const PORTION_BYTES: usize = 64 << 10;

/// A buffer that has grown larger than this is not used again.
const MAX_SPARE_BYTES: usize = 512 << 10;

#[derive(Default)]
pub(crate) struct Outbox {
    /// What is to be sent before `frames`. It is empty unless shared events or a long reply wait.
    chunks: VecDeque<Chunk>,
    /// The length of the chunks that are this connection's own, and of those that are shared.
    own_bytes: usize,
    shared_bytes: usize,
    /// The latest frames.
    pub(super) frames: Vec<u8>,
    /// No fewer than the bytes of all events that wait.
    pub(super) event_bytes: usize,
    /// The length of what the socket took last, and may still be sending.
    pub(super) taken_bytes: usize,
}

struct Chunk {
    bytes: Bytes,
    is_shared: bool,
}

impl Outbox {
    pub(super) fn push_events(&mut self, bytes: Bytes) {
        self.event_bytes += bytes.len();
        if bytes.len() < SHARE_FROM_BYTES {
            return self.frames.extend_from_slice(&bytes);
        }
        self.push_chunk(Chunk { bytes, is_shared: true });
    }

    pub(super) fn push_long_reply(&mut self, bytes: Bytes) {
        self.push_chunk(Chunk { bytes, is_shared: false });
    }

    fn push_chunk(&mut self, chunk: Chunk) {
        if !self.frames.is_empty() {
            self.own_bytes += self.frames.len();
            self.chunks.push_back(Chunk { bytes: Bytes::copy_from_slice(&self.frames), is_shared: false });
            self.frames.clear();
        }
        *(if chunk.is_shared { &mut self.shared_bytes } else { &mut self.own_bytes }) += chunk.bytes.len();
        self.chunks.push_back(chunk);
    }

    /// The memory that is taken for this connection alone.
    pub(super) fn own_bytes(&self) -> usize {
        self.own_bytes + self.frames.len()
    }

    /// Moves the next frames, or a part of them, into the empty buffer `spare`. Says whether that was a full portion of
    /// a flood of events.
    pub(super) fn take(&mut self, spare: &mut Vec<u8>) -> bool {
        if spare.capacity() > MAX_SPARE_BYTES {
            *spare = Vec::new();
        }
        if let Some(reply) =
            self.chunks.pop_front_if(|chunk| !chunk.is_shared && chunk.bytes.len() > PORTION_BYTES)
        {
            self.own_bytes -= reply.bytes.len();
            *spare = reply.bytes.into();
        }
        while spare.len() < PORTION_BYTES
            && let Some(Chunk { bytes, is_shared }) = self.chunks.front_mut()
        {
            let length = bytes.len().min(PORTION_BYTES - spare.len());
            spare.extend_from_slice(&bytes[..length]);
            bytes.advance(length);
            *(if *is_shared { &mut self.shared_bytes } else { &mut self.own_bytes }) -= length;
            self.chunks.pop_front_if(|chunk| chunk.bytes.is_empty());
        }
        let is_flood = spare.len() == PORTION_BYTES;
        if spare.is_empty() {
            std::mem::swap(&mut self.frames, spare);
        }
        self.event_bytes = self.event_bytes.min(self.shared_bytes + self.own_bytes());
        self.taken_bytes = spare.len();
        is_flood
    }

    /// All that waits, for a connection that is ending.
    pub(super) fn take_all(&mut self) -> Vec<Bytes> {
        let Self { chunks, frames, .. } = std::mem::take(self);
        chunks.into_iter().map(|chunk| chunk.bytes).chain([frames.into()]).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replies_and_events_of_any_length_come_out_in_order() {
        let mut outbox = Outbox::default();
        let mut expected = Vec::new();
        let mut sent = Vec::new();
        for (byte, length) in (0..).zip([1, 3 * PORTION_BYTES, 10, SHARE_FROM_BYTES, PORTION_BYTES + 1, 5]) {
            outbox.frames.push(100 + byte);
            outbox.push_events(vec![byte; length].into());
            expected.extend([100 + byte].into_iter().chain(vec![byte; length]));
            let mut portion = Vec::new();
            outbox.take(&mut portion);
            assert!(outbox.own_bytes() < 100 && portion.len() <= PORTION_BYTES);
            sent.extend(portion);
        }
        sent.extend(outbox.take_all().concat());
        assert!(sent == expected);
    }
}

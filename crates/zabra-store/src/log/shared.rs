//! What the log and its writer share.

use super::index::Index;
use super::segment::Position;
use crate::StoreError;
use parking_lot::Mutex;
use std::path::PathBuf;

/// Called, on the log's thread, once everything up to some record is durable or never will be.
pub type Synced = Box<dyn FnOnce(Result<(), StoreError>) + Send>;

pub(super) struct Shared {
    pub(super) directory: PathBuf,
    pub(super) state: Mutex<State>,
}

pub(super) struct State {
    pub(super) index: Index,
    /// Where the next record goes.
    pub(super) end: Position,
    pub(super) pending: Pending,
    /// The length of all records since the log was opened, and of those among them that are durable.
    pub(super) written_bytes: u64,
    pub(super) synced_bytes: u64,
    pub(super) has_unrecorded_commit: bool,
    pub(super) is_closing: bool,
    /// Once a write or sync has failed, nothing says what the file holds, so every later one fails too.
    pub(super) failure: Option<StoreError>,
}

/// What waits for the next sync.
#[derive(Default)]
pub(super) struct Pending {
    /// Bytes and where they go, one run for each segment.
    pub(super) runs: Vec<(Position, Vec<u8>)>,
    pub(super) waiters: Vec<Synced>,
    pub(super) delete_below: Option<u64>,
    pub(super) has_vote: bool,
}

impl Pending {
    /// The buffer whose end is `position`.
    pub(super) fn buffer_at(&mut self, position: Position) -> &mut Vec<u8> {
        if self.runs.last().is_none_or(|(start, _)| start.segment != position.segment) {
            self.runs.push((position, Vec::with_capacity(4096)));
        }
        let last = self.runs.len() - 1;
        &mut self.runs[last].1
    }
}

impl Shared {
    /// Fails every waiting and future write.
    pub(super) fn stop(&self, failure: StoreError) {
        let mut state = self.state.lock();
        state.failure = Some(failure.clone());
        let waiters = std::mem::take(&mut state.pending.waiters);
        drop(state);
        waiters.into_iter().for_each(|synced| synced(Err(failure.clone())));
    }
}

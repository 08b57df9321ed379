//! The Raft log: append-only segments, synced in groups by one thread.
//!
//! Votes, truncations and purges are records in the same stream as entries, so the disk sees them in the
//! order they happened. Beside the segments a marker says how far they are synced. A bad record before
//! the marker is damage. One beyond it may be a torn write that was never acknowledged, which `tail` decides.

mod index;
mod recovery;
mod segment;
mod shared;
mod tail;
mod writer;

use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use prost::Message;
use zabra_host::fs::{Kind, disk};
use zabra_host::thread::{Worker, start_worker};
use zabra_proto::{Entry, LogId, LogState, Vote};

use self::index::Location;
use self::recovery::Recovered;
use self::segment::{Position, RecordKind};
pub use self::shared::Synced;
use self::shared::{Pending, Shared, State};
use self::writer::Writer;
use crate::error::At;
use crate::records::decode_entry;
use crate::{Note, StoreError, files};

/// A new segment starts once the current one is this long.
const SEGMENT_BYTES: u64 = 16 << 20;

/// An open log. Writes return at once and are readable at once; they are durable when their [`Synced`]
/// says so.
pub struct Log {
    shared: Arc<Shared>,
    writer: Box<dyn Worker>,
}

impl Log {
    /// Whether `directory` is missing or holds a log that nothing was ever written to.
    pub(crate) fn is_unused(directory: &Path) -> Result<bool, StoreError> {
        for number in segment::list(directory)? {
            let path = segment::path(directory, number);
            if !matches!(disk().kind(&path).at(&path)?, Kind::File(..=segment::HEADER_BYTES)) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Makes an empty log that belongs to the data directory `owner`.
    pub(crate) fn create(directory: &Path, owner: u64) -> Result<(), StoreError> {
        files::create_private_directory(directory)?;
        let start = Position::start_of(0);
        segment::create(directory, owner, start.segment)?;
        files::write_atomically(&segment::marker_path(directory), &segment::encode_marker(start)).map(drop)
    }

    /// Reads and checks the log, drops a torn tail, and starts its thread. The checkpoint reaches the entry
    /// `checkpointed`. If the tail may have held acknowledged entries, `doubt` is written before it is dropped.
    pub(crate) fn open(
        directory: &Path,
        owner: u64,
        checkpointed: Option<LogId>,
        doubt: &Note,
    ) -> Result<Self, StoreError> {
        let Recovered { index, end, synced, is_in_doubt } =
            recovery::recover(directory, owner, checkpointed)?;
        if is_in_doubt {
            let path = segment::path(directory, end.segment);
            let text = format!("{} ended in unreadable bytes after byte {}", path.display(), end.offset);
            tracing::warn!("{text}; they are dropped");
            doubt.write(&text)?;
        }
        let state = State {
            index,
            end,
            pending: Pending::default(),
            written_bytes: 0,
            synced_bytes: 0,
            has_unrecorded_commit: false,
            is_closing: false,
            failure: None,
        };
        let shared = Arc::new(Shared { directory: directory.to_owned(), state: Mutex::new(state) });
        let writer = Writer::open(shared.clone(), owner, synced, end)?;
        Ok(Self { shared, writer: start_worker("zabra-log".to_owned(), writer).at(directory)? })
    }

    /// The last vote saved.
    pub fn vote(&self) -> Option<Vote> {
        self.shared.state.lock().index.vote
    }

    /// The last entry dropped from the front.
    pub fn purged(&self) -> Option<LogId> {
        self.shared.state.lock().index.purged
    }

    /// An entry that was known to be committed. After a crash it may be a moment old.
    pub fn committed(&self) -> Option<LogId> {
        self.shared.state.lock().index.committed
    }

    /// Notes that an entry is committed. It reaches the disk soon, at no cost to any write.
    pub fn note_committed(&self, committed: Option<LogId>) {
        let mut state = self.shared.state.lock();
        state.index.committed = committed;
        if !std::mem::replace(&mut state.has_unrecorded_commit, true) {
            self.writer.wake();
        }
    }

    /// The index after the last entry's.
    pub fn next_index(&self) -> u64 {
        self.shared.state.lock().index.next_index()
    }

    /// How many bytes have been made durable since the log was opened, and how many have been written to it.
    pub fn bytes_synced_and_written(&self) -> (u64, u64) {
        let state = self.shared.state.lock();
        (state.synced_bytes, state.written_bytes)
    }

    /// The length of the entries from `index` on.
    pub fn bytes_from(&self, index: u64) -> u64 {
        self.shared.state.lock().index.bytes_from(index)
    }

    /// Why the log has stopped taking writes, if it has.
    pub fn failure(&self) -> Option<StoreError> {
        self.shared.state.lock().failure.clone()
    }

    /// Adds entries at the end.
    pub fn append(&self, entries: impl IntoIterator<Item = Entry>, synced: Synced) {
        self.write(synced, |state| {
            for entry in entries {
                let location = state.push_record(RecordKind::Entry, &entry);
                state.index.push(entry.id.unwrap_or_default().index, location);
                state.index.cache(entry);
            }
        });
    }

    /// Records a vote.
    pub fn save_vote(&self, vote: Vote, synced: Synced) {
        self.write(synced, |state| {
            state.change(|log| log.vote = Some(vote));
            state.pending.has_vote = true;
        });
    }

    /// Drops the entries from `next_index` on.
    pub fn truncate(&self, next_index: u64, synced: Synced) {
        self.write(synced, |state| state.change(|log| log.next_index = log.next_index.min(next_index)));
    }

    /// Drops the entries up to and including `last`, and then the segments that held only those.
    pub fn purge(&self, last: LogId, synced: Synced) {
        self.write(synced, |state| {
            // Starting a segment here lets the next purge delete this one, however small it is.
            state.start_segment();
            state.change(|log| {
                (log.purged, log.next_index) = (Some(last), log.next_index.max(last.index + 1))
            });
            state.pending.delete_below = Some(state.index.first_segment().unwrap_or(state.end.segment));
        });
    }

    fn write(&self, synced: Synced, records: impl FnOnce(&mut State)) {
        let mut state = self.shared.state.lock();
        if let Some(failure) = state.failure.clone() {
            drop(state);
            return synced(Err(failure));
        }
        if state.end.offset >= SEGMENT_BYTES {
            state.start_segment();
        }
        records(&mut state);
        state.pending.waiters.push(synced);
        drop(state);
        self.writer.wake();
    }

    /// The entries in `range` that the log holds. It stops early, but not before the first, at `max_bytes`.
    pub fn read(&self, range: std::ops::Range<u64>, max_bytes: usize) -> Result<Vec<Entry>, StoreError> {
        loop {
            let (on_disk, cached) = self.shared.state.lock().index.select(range.clone(), max_bytes);
            match self.read_from_disk(&on_disk) {
                Ok(entries) if entries.is_empty() => return Ok(cached),
                Ok(entries) => return Ok(entries.into_iter().chain(cached).collect()),
                // A purge deleted the segment after it was selected.
                Err(_)
                    if self.shared.state.lock().index.select(range.clone(), 0).0.first()
                        != on_disk.first() => {}
                Err(error) => return Err(error),
            }
        }
    }

    fn read_from_disk(&self, locations: &[Location]) -> Result<Vec<Entry>, StoreError> {
        let mut entries = Vec::with_capacity(locations.len());
        for adjacent in locations.chunk_by(|a, b| a.end() == b.position) {
            let start = adjacent[0].position;
            let path = segment::path(&self.shared.directory, start.segment);
            let length = adjacent.iter().map(|location| location.length as usize).sum();
            let mut bytes: Bytes = segment::read_at(&path, start.offset, length)?.into();
            for location in adjacent {
                let record = bytes.split_to(location.length as usize);
                let entry = segment::parse_record(&record, location.position)
                    .and_then(|intact| decode_entry(record.slice_ref(intact.payload)).ok());
                entries.push(entry.ok_or_else(|| segment::bad_record(&path, location.position))?);
            }
        }
        Ok(entries)
    }

    /// Syncs what is waiting and ends the log's thread. Later writes fail.
    pub fn close(&self) {
        self.shared.state.lock().is_closing = true;
        self.writer.wake();
        self.writer.join();
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        self.close();
    }
}

impl State {
    fn push_record(&mut self, kind: RecordKind, message: &impl Message) -> Location {
        let position = self.end;
        let length = segment::append_record(self.pending.buffer_at(position), position, kind, message);
        let location = Location { position, length };
        self.end = location.end();
        self.written_bytes += u64::from(length);
        location
    }

    fn change(&mut self, change: impl FnOnce(&mut LogState)) {
        let mut log_state = self.index.log_state();
        change(&mut log_state);
        self.push_record(RecordKind::State, &log_state);
        self.index.adopt(log_state);
    }

    /// Ends the records that are waiting with a trailer, which also records how far the log is committed.
    fn end_group(&mut self) {
        let end = self.end;
        let bytes = self.pending.buffer_at(end);
        let group = tail::describe_group(end.offset - bytes.len() as u64, bytes);
        self.push_record(RecordKind::State, &LogState { group: Some(group), ..self.index.log_state() });
        self.has_unrecorded_commit = false;
    }

    /// Each segment opens with the state so far, so that it does not need the ones before it.
    fn start_segment(&mut self) {
        let (previous_end, log_state) = (self.end, self.index.log_state());
        self.push_record(RecordKind::End, &());
        self.end = Position::start_of(previous_end.segment + 1);
        self.push_record(RecordKind::State, &log_state);
    }
}

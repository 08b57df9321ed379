//! The log's thread. Whatever arrives during one sync goes to disk with the next.

use std::collections::VecDeque;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use zabra_host::fs::{Access, File, disk};
use zabra_host::thread::{Job, Next};
use zabra_host::time::Instant;

use super::segment::{self, Position};
use super::shared::{Pending, Shared};
use crate::StoreError;
use crate::error::At;
use crate::{faults, files};

/// The marker is written with every sync, but made durable only this often. It may lag, never lead.
const MARKER_SYNC_INTERVAL: Duration = Duration::from_millis(200);

/// Small writes land in space zeroed beforehand, where a sync need not also commit the file's length.
static ZEROS: [u8; 256 << 10] = [0; 256 << 10];

/// A write this long gains less from zeroed space than writing the zeros costs.
const LARGE_WRITE_BYTES: usize = 32 << 10;

pub(super) struct Writer {
    shared: Arc<Shared>,
    directory: PathBuf,
    owner: u64,
    file: File,
    file_length: u64,
    written: Position,
    marker: File,
    marker_sync_due: Option<Instant>,
    /// The segments that are yet to be deleted, oldest first.
    purged: VecDeque<u64>,
}

impl Writer {
    /// Continues the log at `end`, dropping whatever lies beyond. It is known to be durable up to `synced`.
    pub(super) fn open(
        shared: Arc<Shared>,
        owner: u64,
        synced: Position,
        end: Position,
    ) -> Result<Self, StoreError> {
        let directory = &shared.directory.clone();
        let (path, marker_path) = (segment::path(directory, end.segment), segment::marker_path(directory));
        let file = File::open(&path, Access::Write).at(&path)?;
        // The rest may have come from the page cache alone, and is about to be acknowledged. A sync is not enough:
        // after one has failed, Linux takes the pages for clean and never writes them.
        let unsynced = synced.max(Position::start_of(end.segment)).offset;
        let bytes = segment::read_at(&path, unsynced, end.offset.saturating_sub(unsynced) as usize)?;
        file.write_all_at(&bytes, unsynced).at(&path)?;
        file.set_len(end.offset).and_then(|()| file.sync_all()).at(&path)?;
        files::sync_directory(directory)?;
        let marker = files::write_atomically(&marker_path, &segment::encode_marker(end))?;
        let directory = directory.to_owned();
        Ok(Self {
            shared,
            directory,
            owner,
            file,
            file_length: end.offset,
            written: end,
            marker,
            marker_sync_due: None,
            purged: VecDeque::new(),
        })
    }

    /// Takes what is waiting, and says whether the log is closing.
    fn take_work(&mut self) -> (Pending, bool) {
        let mut state = self.shared.state.lock();
        let is_time = state.is_closing || self.marker_sync_due.is_some_and(|due| due <= Instant::now());
        if !state.pending.runs.is_empty() || (is_time && state.has_unrecorded_commit) {
            state.end_group();
        }
        (std::mem::take(&mut state.pending), state.is_closing)
    }

    fn write(&mut self, pending: &Pending) -> Result<(), StoreError> {
        for (start, bytes) in &pending.runs {
            if start.segment != self.written.segment {
                self.cut_off_zeros()?;
                self.file = segment::create(&self.directory, self.owner, start.segment)?;
                self.file_length = start.offset;
                faults::crash_point("segment-created");
            }
            self.write_and_sync(start.offset, bytes)
                .or_else(|error| Err(error).at(&segment::path(&self.directory, start.segment)))?;
            self.written = Position { offset: start.offset + bytes.len() as u64, ..*start };
        }
        if !pending.runs.is_empty() {
            faults::crash_point("append-synced");
            self.marker
                .write_all_at(&segment::encode_marker(self.written), 0)
                .or_else(|error| Err(error).at(&segment::marker_path(&self.directory)))?;
            self.marker_sync_due.get_or_insert_with(|| Instant::now() + MARKER_SYNC_INTERVAL);
        }
        // So that a tail which has to be dropped never holds a vote that was given.
        if pending.has_vote {
            self.sync_marker()?;
        }
        Ok(())
    }

    /// Each purge begins a segment, so a log that is purged in small steps would otherwise be mostly zeros.
    fn cut_off_zeros(&self) -> Result<(), StoreError> {
        self.file.set_len(self.written.offset).at(&segment::path(&self.directory, self.written.segment))
    }

    fn sync_marker(&mut self) -> Result<(), StoreError> {
        self.marker_sync_due = None;
        self.marker.sync_data().at(&segment::marker_path(&self.directory))
    }

    fn write_and_sync(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all_at(bytes, offset)?;
        let end = offset + bytes.len() as u64;
        if end > self.file_length {
            self.file_length = end;
            if bytes.len() < LARGE_WRITE_BYTES {
                self.file.write_all_at(&ZEROS, end)?;
                self.file_length += ZEROS.len() as u64;
            }
        }
        faults::crash_point("append-written");
        self.file.sync_data()
    }

    /// The work that nobody waits for. It deletes one segment, so that no write waits for all of them.
    fn tidy(&mut self, delete_below: Option<u64>, is_closing: bool) -> Result<(), StoreError> {
        let is_urgent = is_closing || delete_below.is_some();
        if self.marker_sync_due.is_some_and(|due| is_urgent || due <= Instant::now()) {
            self.sync_marker()?;
        }
        if let Some(first_needed) = delete_below {
            self.purged = segment::list(&self.directory)?
                .into_iter()
                .take_while(|&number| number < first_needed)
                .collect();
        }
        while let Some(number) = self.purged.pop_front() {
            let path = segment::path(&self.directory, number);
            faults::crash_point("purge-recorded");
            disk().remove_file(&path).at(&path)?;
            faults::crash_point("segment-deleted");
            // One at a time, so that a crash cannot leave a gap.
            files::sync_directory(&self.directory)?;
            if !is_closing {
                break;
            }
        }
        Ok(())
    }
}

impl Job for Writer {
    fn step(&mut self) -> Next {
        let (mut pending, is_closing) = self.take_work();
        let result = self.write(&pending);
        if result.is_ok() {
            self.shared.state.lock().synced_bytes +=
                pending.runs.iter().map(|(_, bytes)| bytes.len() as u64).sum::<u64>();
        }
        pending.waiters.drain(..).for_each(|synced| synced(result.clone()));
        let tidied = result.and_then(|()| self.tidy(pending.delete_below, is_closing));
        if let Some(failure) = tidied.err().or(is_closing.then_some(StoreError::Stopping)) {
            self.shared.stop(failure);
            return Next::Done;
        }
        let mut state = self.shared.state.lock();
        state.index.trim_cache(self.written);
        if state.has_unrecorded_commit {
            self.marker_sync_due.get_or_insert_with(|| Instant::now() + MARKER_SYNC_INTERVAL);
        }
        Next::Wait(if self.purged.is_empty() { self.marker_sync_due } else { Some(Instant::now()) })
    }
}

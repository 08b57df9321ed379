//! The log, as openraft wants to see it.

use std::fmt::Debug;
use std::io;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;

use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{LogIdOptionExt, LogState, RaftLogReader};
use tokio::sync::oneshot;
use zabra_host::time::Instant;
use zabra_store::{Log, StoreError, Synced};

use crate::raft::convert::Convert;
use crate::raft::signals::Signals;
use crate::raft::types::{Entry, LogId, Types, Vote};

/// How much is read at once to replicate or to apply.
const READ_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub(crate) struct RaftLog {
    pub(crate) log: Arc<Log>,
    pub(crate) signals: Arc<Signals>,
}

fn half_open(range: impl RangeBounds<u64>) -> Range<u64> {
    let after = |index: u64| index.saturating_add(1);
    let start = match range.start_bound() {
        Bound::Included(&index) => index,
        Bound::Excluded(&index) => after(index),
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(&index) => after(index),
        Bound::Excluded(&index) => index,
        Bound::Unbounded => u64::MAX,
    };
    start..end
}

/// Makes a write to `log`, and waits until it is durable.
pub(crate) async fn durably(log: &Log, write: impl FnOnce(&Log, Synced)) -> Result<(), StoreError> {
    let (sender, synced) = oneshot::channel();
    write(log, Box::new(|result| _ = sender.send(result)));
    synced.await.unwrap_or(Err(StoreError::Stopping))
}

/// Waits until all that has been written to `log` so far is durable.
pub(crate) async fn until_synced(log: &Log) -> Result<(), StoreError> {
    durably(log, |log, synced| log.append([], synced)).await
}

impl RaftLog {
    fn read(&self, range: Range<u64>, max_bytes: usize) -> io::Result<Vec<Entry>> {
        let entries = self.log.read(range, max_bytes).map_err(|error| self.signals.alarm.raise(error))?;
        // A log that has failed drops what it is given, and the others may commit those entries all the same.
        match entries.is_empty().then(|| self.log.failure()).flatten() {
            Some(failure) => Err(self.signals.alarm.raise(failure)),
            None => Ok(Convert::from_proto(entries)),
        }
    }

    async fn durably(&self, write: impl FnOnce(&Log, Synced)) -> io::Result<()> {
        durably(&self.log, write).await.map_err(|error| self.signals.alarm.raise(error))
    }
}

impl RaftLogReader<Types> for RaftLog {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        self.read(half_open(range), usize::MAX)
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        self.read(start..end, READ_BYTES)
    }

    /// By default the whole range would be read first, and after a restart that is the whole log.
    async fn entries_stream<R>(&mut self, range: R) -> impl Stream<Item = io::Result<Entry>> + Send
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        let mut unread = half_open(range);
        let pieces = std::iter::from_fn(move || {
            let piece = (!unread.is_empty()).then(|| self.read(unread.clone(), READ_BYTES))?;
            let last = piece.as_ref().ok().and_then(|entries| entries.last());
            unread.start = last.map_or(unread.end, |entry| entry.log_id.index + 1);
            Some(piece)
        });
        stream::iter(pieces).map_ok(|entries| stream::iter(entries).map(Ok)).try_flatten()
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(Convert::from_proto(self.log.vote()))
    }
}

impl RaftLogStorage<Types> for RaftLog {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let last_purged_log_id = Convert::from_proto(self.log.purged());
        let end = self.log.next_index();
        let last = self.read(end.saturating_sub(1)..end, 0)?.pop();
        Ok(LogState {
            last_purged_log_id,
            last_log_id: last.map(|entry| entry.log_id).or(last_purged_log_id),
        })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        let last_term = self.log.vote().map_or(0, |last| last.term);
        self.signals.require("a-vote-never-goes-back", vote.leader_id.term >= last_term)?;
        self.durably(|log, synced| log.save_vote(vote.into_proto(), synced)).await
    }

    async fn save_committed(&mut self, committed: Option<LogId>) -> io::Result<()> {
        self.log.note_committed(committed.into_proto());
        Ok(())
    }

    /// With this, a restart applies the log without waiting for a leader. The note may name a snapshot that
    /// was never installed, so it counts only if the log has that very entry.
    async fn read_committed(&mut self) -> io::Result<Option<LogId>> {
        let Some(noted) = self.log.committed().map(LogId::from_proto) else { return Ok(None) };
        Ok(self
            .read(noted.index..noted.index + 1, 0)?
            .pop()
            .map(|entry| entry.log_id)
            .filter(|&id| id == noted))
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
    {
        let signals = self.signals.clone();
        let started = Instant::now();
        let synced = move |result: Result<(), StoreError>| {
            let latency = started.elapsed();
            signals.sync_latency.record(latency, 1);
            signals.longest_sync.record(latency, started + latency);
            callback.io_completed(result.map_err(|error| signals.alarm.raise(error)));
        };
        self.log.append(entries.into_iter().map(Entry::into_proto), Box::new(synced));
        Ok(())
    }

    async fn truncate_after(&mut self, last_kept: Option<LogId>) -> io::Result<()> {
        let applied_end = (*self.signals.applied_end.borrow()).min(self.log.next_index());
        self.signals.require("applied-entries-stay", last_kept.next_index() >= applied_end)?;
        self.durably(|log, synced| log.truncate(last_kept.next_index(), synced)).await
    }

    /// Does not wait for the disk: later records follow this one there, and until then the log is just longer.
    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        let alarm = self.signals.alarm.clone();
        self.log
            .purge(last.into_proto(), Box::new(move |result| _ = result.map_err(|error| alarm.raise(error))));
        Ok(())
    }
}

//! Where each entry of the log is, and the newest entries themselves.

use std::collections::VecDeque;
use std::ops::Range;

use zabra_proto::{Entry, LogId, LogState, Vote};

use super::segment::Position;

/// Enough to replicate and apply without a read from disk, unless a member lags.
const CACHE_BYTES: usize = 2 << 20;

/// What a cached entry takes beside its record.
const CACHED_ENTRY_OVERHEAD_BYTES: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Location {
    pub(super) position: Position,
    pub(super) length: u32,
}

impl Location {
    pub(super) fn end(self) -> Position {
        Position { offset: self.position.offset + u64::from(self.length), ..self.position }
    }

    fn cached_bytes(self) -> usize {
        self.length as usize + CACHED_ENTRY_OVERHEAD_BYTES
    }
}

#[derive(Default)]
pub(super) struct Index {
    pub(super) vote: Option<Vote>,
    pub(super) purged: Option<LogId>,
    pub(super) committed: Option<LogId>,
    pub(super) first_index: u64,
    locations: VecDeque<Location>,
    /// The last entries of `locations`, and always all that are not in a file yet.
    cache: VecDeque<Entry>,
    cache_bytes: usize,
}

impl Index {
    pub(super) fn next_index(&self) -> u64 {
        self.first_index + self.locations.len() as u64
    }

    pub(super) fn first_segment(&self) -> Option<u64> {
        Some(self.locations.front()?.position.segment)
    }

    pub(super) fn bytes_from(&self, index: u64) -> u64 {
        let skipped = index.saturating_sub(self.first_index) as usize;
        self.locations.iter().skip(skipped).map(|location| u64::from(location.length)).sum()
    }

    pub(super) fn log_state(&self) -> LogState {
        LogState {
            vote: self.vote,
            purged: self.purged,
            next_index: self.next_index(),
            committed: self.committed,
            group: None,
        }
    }

    /// Adds the entry `index`. One that does not follow the last replaces whatever is in its way.
    pub(super) fn push(&mut self, index: u64, location: Location) {
        self.end_at(index);
        self.locations.push_back(location);
    }

    /// Keeps the entry just pushed in memory.
    pub(super) fn cache(&mut self, entry: Entry) {
        self.cache_bytes += self.locations.back().map_or(0, |location| location.cached_bytes());
        self.cache.push_back(entry);
    }

    /// Lets go of the oldest cached entries among those before `written`.
    pub(super) fn trim_cache(&mut self, written: Position) {
        while self.cache_bytes > CACHE_BYTES && self.locations[self.first_cached()].position < written {
            self.uncache_first();
        }
    }

    fn first_cached(&self) -> usize {
        self.locations.len() - self.cache.len()
    }

    fn uncache_first(&mut self) {
        self.cache_bytes -= self.locations[self.first_cached()].cached_bytes();
        self.cache.pop_front();
    }

    pub(super) fn adopt(&mut self, state: LogState) {
        (self.vote, self.purged, self.committed) = (state.vote, state.purged, state.committed);
        self.end_at(state.next_index);
        let keep_from = state.purged.map_or(0, |last| last.index + 1);
        while self.first_index < keep_from && !self.locations.is_empty() {
            if self.first_cached() == 0 {
                self.uncache_first();
            }
            self.locations.pop_front();
            self.first_index += 1;
        }
    }

    /// Drops every entry.
    pub(super) fn clear(&mut self) {
        self.end_at(self.first_index);
    }

    /// Makes `next_index` the next index.
    fn end_at(&mut self, next_index: u64) {
        let leaves_gap = next_index > self.next_index();
        while (leaves_gap || self.next_index() > next_index)
            && let Some(location) = self.locations.pop_back()
        {
            if self.cache.pop_back().is_some() {
                self.cache_bytes -= location.cached_bytes();
            }
        }
        if self.locations.is_empty() {
            self.first_index = next_index;
        }
    }

    /// The entries in `range`, up to `max_bytes`: where the older ones are, and the newer ones themselves.
    pub(super) fn select(&self, range: Range<u64>, max_bytes: usize) -> (Vec<Location>, Vec<Entry>) {
        let offset =
            |index: u64| (index.clamp(self.first_index, self.next_index()) - self.first_index) as usize;
        let (mut on_disk, mut cached, mut bytes) = (Vec::new(), Vec::new(), 0);
        for at in offset(range.start)..offset(range.end) {
            match at.checked_sub(self.first_cached()) {
                Some(at) => cached.push(self.cache[at].clone()),
                None => on_disk.push(self.locations[at]),
            }
            bytes += self.locations[at].length as usize;
            if bytes >= max_bytes {
                break;
            }
        }
        (on_disk, cached)
    }
}

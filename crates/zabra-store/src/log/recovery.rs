//! Reads the log back after a stop of any kind.

use std::path::Path;

use bytes::Bytes;
use prost::Message;
use zabra_host::fs;
use zabra_proto::{LogId, LogState};

use super::index::{Index, Location};
use super::segment::{self, Position, RecordKind};
use super::tail::{self, Tail};
use crate::StoreError;
use crate::error::At;
use crate::files::if_present;
use crate::records::decode_entry;

/// What a log's files hold.
pub(super) struct Recovered {
    pub(super) index: Index,
    /// Where the next record goes.
    pub(super) end: Position,
    /// How far the marker says that the log is synced.
    pub(super) synced: Position,
    /// Whether what lies beyond `end` may have been acknowledged.
    pub(super) is_in_doubt: bool,
}

/// Indexes every record. Damage is passed over if the checkpoint, which reaches the entry `checkpointed`, makes up
/// for it. Nothing on disk is changed.
pub(super) fn recover(
    directory: &Path,
    owner: u64,
    checkpointed: Option<LogId>,
) -> Result<Recovered, StoreError> {
    let synced = segment::read_marker(directory)?;
    let numbers = segment::list(directory)?;
    let missing = |number| StoreError::damaged(&segment::path(directory, number), "it is missing");
    let last = numbers.last().copied().filter(|&last| last >= synced.segment);
    let (&first, last) = numbers.first().zip(last).ok_or_else(|| missing(synced.segment))?;

    let mut replay = Replay::default();
    let mut ending = (Position::start_of(first), Tail::Unsynced);
    for number in first..=last {
        let path = segment::path(directory, number);
        let Some(contents) = if_present(fs::read(&path)).at(&path)? else {
            replay.skip_damage(missing(number));
            continue;
        };
        match segment::has_header(&contents, &path, owner, number) {
            Ok(true) => {}
            Ok(false) => return Err(StoreError::damaged(&path, "it belongs to another data directory")),
            Err(damage @ StoreError::Damaged { .. }) => replay.skip_damage(damage),
            Err(error) => return Err(error),
        }
        // A segment is synced, complete, before the next one exists.
        let synced_end = if number < last { Position::start_of(number + 1) } else { synced };
        ending = replay.segment(&contents.into(), &path, number, synced_end)?;
    }
    // Raft's own tests start a log at index 1, and a member at 0.
    if replay.index.first_index > replay.index.purged.map_or(1, |last| last.index + 1) {
        replay.damage.get_or_insert_with(|| missing(first.saturating_sub(1)));
    }
    let (end, tail) = ending;
    Ok(Recovered { index: replay.finish(checkpointed)?, end, synced, is_in_doubt: tail == Tail::Doubtful })
}

#[derive(Default)]
struct Replay {
    index: Index,
    /// The latest damage that was passed over.
    damage: Option<StoreError>,
    /// Whether no record since that damage has repeated the log's state, which holds the vote.
    lacks_state: bool,
}

impl Replay {
    /// The damaged bytes may have held a truncation, so no entry from before them can be trusted.
    fn skip_damage(&mut self, damage: StoreError) {
        self.index.clear();
        self.damage = Some(damage);
        self.lacks_state = true;
    }

    /// Replays one segment, of which everything before `synced_end` is known to have been synced. Returns where its
    /// records end, not counting the one that says that the segment is complete, and what follows them.
    fn segment(
        &mut self,
        contents: &Bytes,
        path: &Path,
        number: u64,
        synced_end: Position,
    ) -> Result<(Position, Tail), StoreError> {
        let mut position = Position::start_of(number);
        loop {
            let (end, is_complete) = self.records(contents, path, position)?;
            if is_complete {
                return Ok((end, Tail::Unsynced));
            }
            let tail = if end < synced_end { Tail::Damaged } else { tail::examine(contents, end) };
            if tail != Tail::Damaged {
                return Ok((end, tail));
            }
            self.skip_damage(segment::bad_record(path, end));
            match next_intact_record(contents, end) {
                Some(next) => position = next,
                None => return Ok((end, tail)),
            }
        }
    }

    /// Applies the intact records from `position` on. Returns where they stop, and whether the segment is complete
    /// there.
    fn records(
        &mut self,
        contents: &Bytes,
        path: &Path,
        mut position: Position,
    ) -> Result<(Position, bool), StoreError> {
        let from = |position: Position| contents.get(position.offset as usize..).unwrap_or_default();
        while let Some(record) = segment::parse_record(from(position), position) {
            let location = Location { position, length: record.length() };
            match record.kind {
                Some(RecordKind::Entry) => {
                    let entry = decode_entry(contents.slice_ref(record.payload));
                    let entry = entry.map_err(|error| error.in_file(path))?;
                    self.index.push(entry.id.unwrap_or_default().index, location);
                }
                Some(RecordKind::State) => {
                    let state = LogState::decode(record.payload);
                    self.index.adopt(state.map_err(|_| segment::bad_record(path, position))?);
                    self.lacks_state = false;
                }
                Some(RecordKind::End) => return Ok((position, true)),
                None => return Err(StoreError::UnknownKind { path: path.to_owned(), subject: "a record" }),
            }
            position = location.end();
        }
        Ok((position, false))
    }

    /// Fails if there was damage, unless the vote and every entry after the checkpoint lie beyond it.
    fn finish(mut self, checkpointed: Option<LogId>) -> Result<Index, StoreError> {
        let Some(damage) = self.damage else { return Ok(self.index) };
        let covers_damage = |last: &LogId| !self.lacks_state && self.index.first_index <= last.index + 1;
        let Some(last_covered) = checkpointed.filter(covers_damage) else { return Err(damage) };
        tracing::warn!("{damage}; going on, because the checkpoint holds all that was there");
        let state = self.index.log_state();
        let purged = state.purged.filter(|purged| purged.index > last_covered.index).unwrap_or(last_covered);
        let next_index = state.next_index.max(purged.index + 1);
        self.index.adopt(LogState { purged: Some(purged), next_index, ..state });
        Ok(self.index)
    }
}

/// The first intact record after the damaged one at `damaged`.
fn next_intact_record(contents: &[u8], damaged: Position) -> Option<Position> {
    // The record's own length is tried first, so that users' data is searched only if that is what was damaged.
    let stated_end =
        damaged.offset as usize + segment::stated_length(contents.get(damaged.offset as usize..)?)?;
    let next = Position { offset: stated_end as u64, ..damaged };
    if contents.get(stated_end..).and_then(|bytes| segment::parse_record(bytes, next)).is_some() {
        return Some(next);
    }
    segment::records_after(contents, damaged, usize::MAX).next().map(|(position, _)| position)
}

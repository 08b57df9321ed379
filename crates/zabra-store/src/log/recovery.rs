//! Reads the log back after a stop of any kind.

use std::fs;
use std::path::Path;

use bytes::Bytes;
use prost::Message;
use zabra_proto::{Entry, LogState};

use super::index::{Index, Location};
use super::segment::{self, Position, RecordKind};
use crate::StoreError;
use crate::error::At;

/// Indexes every record, and returns where the next one goes. Nothing on disk is changed.
pub(super) fn recover(directory: &Path, owner: u64) -> Result<(Index, Position), StoreError> {
    let synced = segment::read_marker(directory)?;
    let numbers = segment::list(directory)?;
    let missing = |number| StoreError::damaged(&segment::path(directory, number), "it is missing");
    let (&first, &last) = numbers.first().zip(numbers.last()).ok_or_else(|| missing(synced.segment))?;
    let mut index = Index::default();
    let mut end = Position::start_of(first);
    for number in first..=last.max(synced.segment) {
        if numbers.binary_search(&number).is_err() {
            return Err(missing(number));
        }
        let path = segment::path(directory, number);
        let contents = Bytes::from(fs::read(&path).at(&path)?);
        segment::check_header(&contents, &path, owner, number)?;
        let is_complete;
        (end, is_complete) =
            replay(&contents, number, &mut index).map_err(|at| segment::bad_record(&path, at))?;
        // A segment is synced, complete, before the next one exists.
        let is_complete = is_complete || crate::faults::is_planted("trust-a-damaged-log");
        if !is_complete && (number < last || (number == synced.segment && end < synced)) {
            return Err(segment::bad_record(&path, end));
        }
    }
    // Raft's own tests start a log at index 1, and a member at 0.
    if index.first_index > index.purged.map_or(1, |last| last.index + 1) {
        return Err(missing(first.saturating_sub(1)));
    }
    Ok((index, end))
}

/// Applies a segment's records to `index`. Returns where they end, not counting the record that says the
/// segment is complete, and whether there is one.
fn replay(contents: &Bytes, number: u64, index: &mut Index) -> Result<(Position, bool), Position> {
    let mut position = Position::start_of(number);
    while let Some((kind, payload)) = segment::parse_record(&contents[position.offset as usize..], position) {
        let location = Location { position, length: segment::record_length(payload) };
        match kind {
            RecordKind::Entry => {
                let entry = Entry::decode(contents.slice_ref(payload)).map_err(|_| position)?;
                index.push(entry.id.ok_or(position)?.index, location);
            }
            RecordKind::State => index.adopt(LogState::decode(payload).map_err(|_| position)?),
            RecordKind::End => return Ok((position, true)),
        }
        position = location.end();
    }
    Ok((position, false))
}

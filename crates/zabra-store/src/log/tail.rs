//! Tells a write that a power cut tore from damage to one that was acknowledged.
//!
//! The marker that says how far the log is synced is itself synced only now and then. Beyond the marker, a record
//! that fails its checksum must therefore be judged by the bytes around it. Records are written in groups, one for
//! each sync, and each group ends with a trailer that describes it. This is the persist record of the paper
//! "Protocol-Aware Recovery for Consensus-Based Storage" (Alagappan and others, FAST 2018).
//!
//! A group is written only after the one before it is synced, so a later group's trailer proves damage. Within the
//! last group, a power cut loses whole sectors, which then read as zeros, or everything from some byte on.

use prost::Message;
use zabra_proto::{Group, LogState};

use super::segment::{self, Position, RECORD_PREFIX_BYTES, Record, RecordKind};

/// The unit that a disk writes whole or not at all.
const SECTOR_BYTES: usize = 512;

/// No trailer is longer. Looking no further keeps the search linear, whatever the users' data holds.
const MAX_TRAILER_BYTES: usize = 256;

/// No record is longer, because no message between members is.
const MAX_RECORD_BYTES: usize = 512 << 20;

/// What follows the last intact record of a log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Tail {
    /// Nothing, or part of a write that was never synced, and so never acknowledged.
    Unsynced,
    /// Bytes that no lost sector explains, with no sign of whether they were ever synced.
    Doubtful,
    /// Records that reached the disk whole and have been altered since.
    Damaged,
}

/// The trailer's description of the records in `bytes`, which are to be written at `start`.
pub(super) fn describe_group(start: u64, bytes: &[u8]) -> Group {
    Group { start, zero_sectors: count_zero_sectors(start as usize, bytes) }
}

/// Counts the sectors in which `bytes`, lying at `offset`, have only zeros.
fn count_zero_sectors(offset: usize, bytes: &[u8]) -> u64 {
    let in_first_sector = bytes.len().min(SECTOR_BYTES - offset % SECTOR_BYTES);
    let (first, rest) = bytes.split_at(in_first_sector);
    let sectors = first.chunks(SECTOR_BYTES).chain(rest.chunks(SECTOR_BYTES));
    sectors.filter(|sector| sector.iter().all(|&byte| byte == 0)).count() as u64
}

fn group_of(record: &Record<'_>) -> Option<Group> {
    LogState::decode(record.payload).ok().filter(|_| record.kind == Some(RecordKind::State))?.group
}

/// Judges what a segment's `contents` hold from `end` on, where there is no intact record.
pub(super) fn examine(contents: &[u8], end: Position) -> Tail {
    let start = end.offset as usize;
    let written_end = contents.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
    if written_end <= start {
        return Tail::Unsynced;
    }
    let searched = &contents[..contents.len().min(written_end + MAX_TRAILER_BYTES)];
    let records = || segment::records_after(searched, end, MAX_TRAILER_BYTES);
    let zero_sectors = |from: usize, to: usize| count_zero_sectors(from, &contents[from..to]);
    // Only a sector that is zeros to its very end can be one that was lost.
    let lacks_a_sector_before = |to: usize| zero_sectors(start, start.max(to - to % SECTOR_BYTES)) > 0;

    let last_trailer = records().filter_map(|(position, record)| Some((position, group_of(&record)?))).last();
    if let Some((position, group)) = last_trailer {
        let is_torn = group.start <= end.offset
            && zero_sectors(group.start as usize, position.offset as usize) > group.zero_sectors;
        return if is_torn { Tail::Unsynced } else { Tail::Damaged };
    }
    if let Some((position, _)) = records().next() {
        return if lacks_a_sector_before(position.offset as usize) { Tail::Unsynced } else { Tail::Damaged };
    }
    if is_cut_short(&contents[start..written_end]) || lacks_a_sector_before(written_end) {
        return Tail::Unsynced;
    }
    Tail::Doubtful
}

/// Whether `written` could be the beginning of one record.
fn is_cut_short(written: &[u8]) -> bool {
    let Some(&kind) = written.get(RECORD_PREFIX_BYTES) else { return true };
    let is_longer = |length: usize| length > written.len() && length <= MAX_RECORD_BYTES;
    RecordKind::from_byte(kind).is_some() && segment::stated_length(written).is_some_and(is_longer)
}

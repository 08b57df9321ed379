//! The bytes of the log's files.
//!
//! A segment is a sealed header and then records: length, checksum, kind and payload. The checksum is
//! seeded with the record's position, so stale or misplaced bytes never pass for a record.

use std::io;
use std::path::{Path, PathBuf};

use prost::Message;
use xxhash_rust::xxh3::xxh3_64_with_seed;
use zabra_host::fs::{self, Access, File, disk};

use crate::StoreError;
use crate::error::At;
use crate::files::{self, Magic, SEAL_BYTES};

const SEGMENT_MAGIC: &Magic = b"zabra-lg";
const MARKER_MAGIC: &Magic = b"zabra-sy";

/// The header holds two numbers: the owner's Raft id and the segment's own number.
pub(super) const HEADER_BYTES: u64 = SEAL_BYTES as u64 + 16;

/// Length and checksum.
pub(super) const RECORD_PREFIX_BYTES: usize = 4 + 8;

/// A place in the log's files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Position {
    pub(super) segment: u64,
    pub(super) offset: u64,
}

impl Position {
    pub(super) fn start_of(segment: u64) -> Self {
        Self { segment, offset: HEADER_BYTES }
    }

    fn seed(self) -> u64 {
        self.segment.rotate_left(32) ^ self.offset
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum RecordKind {
    Entry = 1,
    State = 2,
    /// The segment is complete.
    End = 3,
}

impl RecordKind {
    pub(super) fn from_byte(byte: u8) -> Option<Self> {
        [Self::Entry, Self::State, Self::End].into_iter().find(|&kind| kind as u8 == byte)
    }
}

/// A record that has passed its checksum.
pub(super) struct Record<'a> {
    /// `None` for a kind that this release does not know.
    pub(super) kind: Option<RecordKind>,
    pub(super) payload: &'a [u8],
}

impl Record<'_> {
    /// How much of the segment it takes.
    pub(super) fn length(&self) -> u32 {
        (RECORD_PREFIX_BYTES + 1 + self.payload.len()) as u32
    }
}

pub(super) fn path(directory: &Path, number: u64) -> PathBuf {
    directory.join(format!("{number:012}.log"))
}

pub(super) fn marker_path(directory: &Path) -> PathBuf {
    directory.join("synced")
}

/// The numbers of the segments in `directory`, in order.
pub(super) fn list(directory: &Path) -> Result<Vec<u64>, StoreError> {
    let mut numbers = Vec::new();
    for name in files::if_present(disk().list(directory)).at(directory)?.into_iter().flatten() {
        numbers.extend(name.to_str().and_then(|name| name.strip_suffix(".log")?.parse::<u64>().ok()));
    }
    numbers.sort_unstable();
    Ok(numbers)
}

fn pair(first: u64, second: u64) -> Vec<u8> {
    [first.to_le_bytes(), second.to_le_bytes()].concat()
}

pub(super) fn create(directory: &Path, owner: u64, number: u64) -> Result<File, StoreError> {
    files::write_atomically(&path(directory, number), &files::seal(SEGMENT_MAGIC, &pair(owner, number)))
}

/// Whether a segment's header is the one that `owner` gave the segment `number`. It fails if the header is damaged.
pub(super) fn has_header(contents: &[u8], path: &Path, owner: u64, number: u64) -> Result<bool, StoreError> {
    let header = contents.get(..HEADER_BYTES as usize).unwrap_or(contents);
    Ok(files::unseal(SEGMENT_MAGIC, header, path)? == pair(owner, number))
}

pub(super) fn encode_marker(synced: Position) -> Vec<u8> {
    files::seal(MARKER_MAGIC, &pair(synced.segment, synced.offset))
}

pub(super) fn read_marker(directory: &Path) -> Result<Position, StoreError> {
    let path = marker_path(directory);
    let sealed = files::if_present(fs::read(&path)).at(&path)?;
    let sealed = sealed.ok_or_else(|| StoreError::damaged(&path, "it is missing"))?;
    match files::unseal(MARKER_MAGIC, &sealed, &path)?.as_chunks() {
        (&[segment, offset], []) => {
            Ok(Position { segment: u64::from_le_bytes(segment), offset: u64::from_le_bytes(offset) })
        }
        _ => Err(StoreError::damaged(&path, "it has the wrong length")),
    }
}

/// Appends the record that is to lie at `position`, and returns its length.
pub(super) fn append_record(
    output: &mut Vec<u8>,
    position: Position,
    kind: RecordKind,
    message: &impl Message,
) -> u32 {
    let start = output.len();
    output.extend([0; RECORD_PREFIX_BYTES]);
    output.push(kind as u8);
    message.encode(output).expect("a Vec grows as needed");
    let (prefix, body) = output[start..].split_at_mut(RECORD_PREFIX_BYTES);
    prefix[..4].copy_from_slice(&(body.len() as u32).to_le_bytes());
    prefix[4..].copy_from_slice(&xxh3_64_with_seed(body, position.seed()).to_le_bytes());
    (output.len() - start) as u32
}

/// How long the record that `bytes` begin with says that it is.
pub(super) fn stated_length(bytes: &[u8]) -> Option<usize> {
    Some(RECORD_PREFIX_BYTES + u32::from_le_bytes(*bytes.first_chunk()?) as usize)
}

/// The record that `bytes` begin with, if it is whole and belongs at `position`.
pub(super) fn parse_record(bytes: &[u8], position: Position) -> Option<Record<'_>> {
    let (prefix, body) = bytes.get(..stated_length(bytes)?)?.split_at(RECORD_PREFIX_BYTES);
    let (&kind, payload) = body.split_first()?;
    let is_intact = xxh3_64_with_seed(body, position.seed()) == u64::from_le_bytes(*prefix.last_chunk()?);
    is_intact.then(|| Record { kind: RecordKind::from_byte(kind), payload })
}

/// Searches a segment's `contents`, byte by byte, for intact records that begin after `position` and are no
/// longer than `max_bytes`.
pub(super) fn records_after(
    contents: &[u8],
    position: Position,
    max_bytes: usize,
) -> impl Iterator<Item = (Position, Record<'_>)> {
    (position.offset as usize + 1..contents.len()).filter_map(move |offset| {
        let bytes = &contents[offset..contents.len().min(offset.saturating_add(max_bytes))];
        // Checked first, so that few places cost a checksum.
        RecordKind::from_byte(*bytes.get(RECORD_PREFIX_BYTES)?)?;
        let position = Position { offset: offset as u64, ..position };
        Some((position, parse_record(bytes, position)?))
    })
}

pub(super) fn bad_record(path: &Path, position: Position) -> StoreError {
    StoreError::damaged(path, format!("the record at byte {} is missing or altered", position.offset))
}

pub(super) fn read_at(path: &Path, offset: u64, length: usize) -> Result<Vec<u8>, StoreError> {
    let mut bytes = vec![0; length];
    match File::open(path, Access::Read).and_then(|file| file.read_exact_at(&mut bytes, offset)) {
        Err(error) if matches!(error.kind(), io::ErrorKind::UnexpectedEof | io::ErrorKind::NotFound) => {
            Err(StoreError::damaged(path, "it is missing or has been cut short"))
        }
        other => other.map(|()| bytes).at(path),
    }
}

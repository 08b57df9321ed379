//! A file of zabra's log, taken apart and altered in ways that no checksum notices.

use std::ops::Range;
use std::path::PathBuf;

use xxhash_rust::xxh3::xxh3_64_with_seed;

/// The length of a segment's header.
const HEADER_BYTES: usize = 36;

/// One segment of a stopped member's log.
#[derive(Clone, Debug)]
pub struct Segment {
    /// Its file, whose name is its number.
    pub path: PathBuf,
    /// Its contents.
    pub bytes: Vec<u8>,
}

impl Segment {
    /// The length of a record's length and checksum.
    pub const PREFIX_BYTES: usize = 12;

    /// The last segment among the files of a log.
    pub fn last_among(files: impl IntoIterator<Item = PathBuf>) -> Option<PathBuf> {
        files.into_iter().filter(|path| path.extension().is_some_and(|suffix| suffix == "log")).max()
    }

    /// Where each record lies.
    pub fn records(&self) -> Vec<Range<usize>> {
        let record_at = |start: usize| {
            let length = u32::from_le_bytes(*self.bytes.get(start..)?.first_chunk()?) as usize;
            (length != 0).then_some(start..start + Self::PREFIX_BYTES + length)
        };
        std::iter::successors(record_at(HEADER_BYTES), |record| record_at(record.end)).collect()
    }

    /// Where `text` first stands, and the record that it is in.
    pub fn find(&self, text: &str) -> Option<(usize, Range<usize>)> {
        let at = self.bytes.windows(text.len()).position(|window| window == text.as_bytes())?;
        Some((at, self.records().into_iter().find(|record| record.contains(&at))?))
    }

    /// Gives an altered record the checksum that makes it look intact.
    pub fn seal(&mut self, record: Range<usize>) {
        let number: u64 =
            self.path.file_stem().and_then(|stem| stem.to_str()?.parse().ok()).expect("a number");
        let seed = number.rotate_left(32) ^ record.start as u64;
        let (prefix, body) = self.bytes[record].split_at_mut(Self::PREFIX_BYTES);
        prefix[..4].copy_from_slice(&(body.len() as u32).to_le_bytes());
        prefix[4..].copy_from_slice(&xxh3_64_with_seed(body, seed).to_le_bytes());
    }

    /// Changes `from` to `to`, which is as long, as bad memory would have before it was written. Says whether it was there.
    pub fn falsify(&mut self, from: &str, to: &str) -> bool {
        let Some((at, record)) = self.find(from) else { return false };
        self.bytes[at..at + from.len()].copy_from_slice(to.as_bytes());
        self.seal(record);
        true
    }
}

//! A stopped member's log, taken apart and altered as a disk or a newer release would.

use std::fs;
use std::ops::Range;
use std::path::PathBuf;

use prost::Message;
use xxhash_rust::xxh3::xxh3_64_with_seed;
use zabra_harness::Ensemble;
use zabra_proto::{LogState, Vote};

/// A segment's header, and a record's length and checksum.
const HEADER_BYTES: usize = 36;
const PREFIX_BYTES: usize = 12;

pub fn marker_path(ensemble: &Ensemble, member: usize) -> PathBuf {
    ensemble.layout(member).data_log_dir.join("zabra/log/synced")
}

/// The last segment of a log.
pub struct Segment {
    pub path: PathBuf,
    pub bytes: Vec<u8>,
    number: u64,
}

impl Segment {
    pub fn last_of(ensemble: &Ensemble, member: usize) -> Self {
        let files = fs::read_dir(marker_path(ensemble, member).with_file_name("")).unwrap();
        let paths = files.map(|file| file.unwrap().path());
        let path = paths.filter(|path| path.extension().is_some_and(|suffix| suffix == "log")).max().unwrap();
        let number = path.file_stem().unwrap().to_str().unwrap().parse().unwrap();
        Self { bytes: fs::read(&path).unwrap(), path, number }
    }

    /// Where each record lies.
    pub fn records(&self) -> Vec<Range<usize>> {
        let record_at = |start: usize| {
            let length = u32::from_le_bytes(*self.bytes.get(start..)?.first_chunk()?) as usize;
            (length != 0).then_some(start..start + PREFIX_BYTES + length)
        };
        std::iter::successors(record_at(HEADER_BYTES), |record| record_at(record.end)).collect()
    }

    /// Where `text` first stands, and the record that it is in.
    #[track_caller]
    pub fn find(&self, text: &str) -> (usize, Range<usize>) {
        let at = self.bytes.windows(text.len()).position(|window| window == text.as_bytes()).expect(text);
        (at, self.records().into_iter().find(|record| record.contains(&at)).unwrap())
    }

    /// Gives an altered record the checksum that makes it look intact.
    pub fn seal(&mut self, record: Range<usize>) {
        let seed = self.number.rotate_left(32) ^ record.start as u64;
        let (prefix, body) = self.bytes[record].split_at_mut(PREFIX_BYTES);
        prefix[..4].copy_from_slice(&(body.len() as u32).to_le_bytes());
        prefix[4..].copy_from_slice(&xxh3_64_with_seed(body, seed).to_le_bytes());
    }

    /// Records a vote for nobody in the next term. The last record must be one of state, as after a clean stop.
    pub fn vote_in_next_term(&mut self) {
        let last = self.records().pop().unwrap();
        let (kind, payload) = self.bytes[last.start + PREFIX_BYTES..last.end].split_at(1);
        let state = LogState::decode(payload).unwrap();
        let vote = Vote { term: state.vote.unwrap().term + 1, ..Vote::default() };
        let state = LogState { vote: Some(vote), group: None, ..state };
        let record = [&[0; PREFIX_BYTES], kind, &state.encode_to_vec()].concat();
        let place = last.end..last.end + record.len();
        self.bytes.resize(self.bytes.len().max(place.end), 0);
        self.bytes[place.clone()].copy_from_slice(&record);
        self.seal(place);
    }

    pub fn save(&self) {
        fs::write(&self.path, &self.bytes).unwrap();
    }
}

/// Changes `from` to `to` in a stopped member's log in a way that no checksum notices, as bad memory would.
#[track_caller]
pub fn falsify(ensemble: &Ensemble, member: usize, from: &str, to: &str) {
    let mut segment = Segment::last_of(ensemble, member);
    let (at, record) = segment.find(from);
    segment.bytes[at..at + from.len()].copy_from_slice(to.as_bytes());
    segment.seal(record);
    segment.save();
}

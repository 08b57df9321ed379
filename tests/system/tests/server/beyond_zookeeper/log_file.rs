//! A stopped member's log, altered as a disk or a newer release would.

use std::fs;
use std::path::PathBuf;

use prost::Message;
use zabra_harness::{Ensemble, Segment};
use zabra_proto::{LogState, Vote};

pub fn marker_path(ensemble: &Ensemble, member: usize) -> PathBuf {
    ensemble.layout(member).data_log_dir.join("zabra/log/synced")
}

pub fn last_segment(ensemble: &Ensemble, member: usize) -> Segment {
    let files = fs::read_dir(marker_path(ensemble, member).with_file_name("")).unwrap();
    let path = Segment::last_among(files.map(|file| file.unwrap().path())).unwrap();
    Segment { bytes: fs::read(&path).unwrap(), path }
}

pub fn save(segment: &Segment) {
    fs::write(&segment.path, &segment.bytes).unwrap();
}

/// Records a vote for nobody in the next term. The last record must be one of state, as after a clean stop.
pub fn vote_in_next_term(segment: &mut Segment) {
    let last = segment.records().pop().unwrap();
    let (kind, payload) = segment.bytes[last.start + Segment::PREFIX_BYTES..last.end].split_at(1);
    let state = LogState::decode(payload).unwrap();
    let vote = Vote { term: state.vote.unwrap().term + 1, ..Vote::default() };
    let state = LogState { vote: Some(vote), group: None, ..state };
    let record = [&[0; Segment::PREFIX_BYTES], kind, &state.encode_to_vec()].concat();
    let place = last.end..last.end + record.len();
    segment.bytes.resize(segment.bytes.len().max(place.end), 0);
    segment.bytes[place.clone()].copy_from_slice(&record);
    segment.seal(place);
}

/// Changes `from` to `to` in a stopped member's log in a way that no checksum notices.
#[track_caller]
pub fn falsify(ensemble: &Ensemble, member: usize, from: &str, to: &str) {
    let mut segment = last_segment(ensemble, member);
    assert!(segment.falsify(from, to), "the log lacks {from:?}");
    save(&segment);
}

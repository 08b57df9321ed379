//! Alters the log of a stopped member in ways that no checksum notices.

use std::path::{Path, PathBuf};

use zabra_harness::Segment;

use crate::cluster::LOG_DIR;
use crate::world::disk;
use crate::world::machine::MachineId;

/// The tag of the field 4, which no entry has.
const UNKNOWN_TAG: u8 = 4 << 3 | 2;

pub fn directory() -> PathBuf {
    Path::new(LOG_DIR).join("zabra/log")
}

/// Gives `None` if `alter` does.
fn alter_last_segment(member: MachineId, alter: impl FnOnce(&mut Segment) -> Option<()>) -> Option<()> {
    let path = Segment::last_among(disk::list(member, &directory()))?;
    let mut segment = Segment { bytes: disk::read(member, &path)?, path };
    alter(&mut segment)?;
    disk::put(member, &segment.path, &segment.bytes);
    Some(())
}

/// Changes `from` to `to`, if it is in the last segment.
pub fn falsify(member: MachineId, from: &str, to: &str) -> Option<()> {
    alter_last_segment(member, |segment| segment.falsify(from, to).then_some(()))
}

/// Makes the entry that holds `text` one of a kind that only a newer release could know.
pub fn make_unknown(member: MachineId, text: &str) -> Option<()> {
    alter_last_segment(member, |segment| {
        let (_, record) = segment.find(text)?;
        // After the record's kind come the tag and the length of the entry's id, the id, and the payload's tag.
        let id_length_at = record.start + Segment::PREFIX_BYTES + 2;
        let tag_at = id_length_at + 1 + usize::from(segment.bytes[id_length_at]);
        segment.bytes[tag_at] = UNKNOWN_TAG;
        segment.seal(record);
        Some(())
    })
}

/// Puts bytes after the last record that no torn write explains.
pub fn garble_the_end(member: MachineId) -> Option<()> {
    alter_last_segment(member, |segment| {
        segment.bytes.truncate(segment.records().pop()?.end);
        segment.bytes.extend([0xa5; 40]);
        Some(())
    })
}

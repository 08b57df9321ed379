//! What a failing disk does to the files of a stopped member.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use fastrand::Rng;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Damage {
    FlipBit,
    Truncate,
}

/// Places under a data directory.
pub(crate) const LOG: &str = "zabra/log";
const PLACES: [&str; 3] = [LOG, "zabra/checkpoint", "zabra/nameplate"];

/// Every file at or below `path`. One that vanishes meanwhile is left out.
pub(crate) fn files_under(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().flat_map(|entry| files_under(&entry.path())).collect(),
        Err(_) => Vec::from_iter(path.exists().then(|| path.to_owned())),
    }
}

/// The log or sled, and now and then the nameplate.
pub(crate) fn choose_place(random: &mut Rng) -> &'static str {
    PLACES[random.usize(..7) / 3]
}

/// Damages one file at or below `place`, within what was written to it, and says how. `None` if all are empty.
pub(crate) fn inflict(damage: Damage, place: &Path, random: &mut Rng) -> io::Result<Option<String>> {
    let mut files = files_under(place);
    files.sort();
    random.shuffle(&mut files);
    for file in files {
        let mut contents = fs::read(&file)?;
        // The zeros at the end are only reserved.
        let Some(last_used) = contents.iter().rposition(|&byte| byte != 0) else { continue };
        let offset = random.usize(..=last_used);
        match damage {
            Damage::FlipBit => contents[offset] ^= 1 << random.u8(..8),
            Damage::Truncate => contents.truncate(offset),
        }
        fs::write(&file, contents)?;
        let name = file.strip_prefix(place.parent().unwrap_or(place)).unwrap_or(&file).display();
        return Ok(Some(format!("{damage:?} at byte {offset} of {name}")));
    }
    Ok(None)
}

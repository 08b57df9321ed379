//! Turns a stopped member's files into something that a power cut could have left.
//!
//! Of a file's unsynced writes, any of the 512-byte sectors may be missing, and its length may be the old one.
//! Of a directory's unsynced creations, renames and deletions, only some first few survive. Syncing a file
//! does nothing for its name. Making and removing a directory count as durable at once.
//!
//! When a sync fails, Linux marks the pages clean. They can still be read, but no later sync saves one unless it has
//! been written to again.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use fastrand::Rng;

const SECTOR_BYTES: usize = 512;
const PAGE_BYTES: usize = 4096;

// `enum kind` in `shim.c`.
const CHANGED: u64 = 1;
const SYNCED: u64 = 2;
const CREATED: u64 = 3;
const RENAMED: u64 = 4;
const SYNC_FAILED: u64 = 6;

/// How much of what was not synced is lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    /// All of it.
    Total,
    /// Some sectors and some changes of directories.
    Partial,
}

/// A journal's number, and a record's number in it.
type Place = (usize, u64);

enum Change {
    Contents { offset: usize, length: usize, old_length: usize, old_bytes: Vec<u8> },
    Created { path: PathBuf, file: u64 },
    Renamed { path: PathBuf, from: PathBuf, file: u64, replaced: u64 },
    Unlinked { path: PathBuf, file: u64 },
}

/// What the disk lacks of one file or directory.
#[derive(Default)]
struct Unsynced {
    changes: Vec<(Place, Change)>,
    /// By page, the offsets and bytes that the disk still has where a failed sync has dropped a write.
    dropped: BTreeMap<usize, BTreeMap<usize, u8>>,
}

impl Unsynced {
    fn drop_writes_before(&mut self, end: Place) {
        for (_, change) in self.changes.iter().filter(|(place, _)| *place < end) {
            let Change::Contents { offset, length, old_bytes, .. } = change else { continue };
            for (at, &old) in (*offset..offset + length).zip(old_bytes.iter().chain(std::iter::repeat(&0))) {
                self.dropped.entry(at / PAGE_BYTES).or_default().entry(at).or_insert(old);
            }
        }
    }

    /// A page that is written to is dirty again, with all that it holds.
    fn dirty(&mut self, offset: usize, length: usize) {
        let pages = offset / PAGE_BYTES..(offset + length).div_ceil(PAGE_BYTES);
        // A length of 0 stands for a truncation.
        self.dropped.retain(|page, _| if length == 0 { *page < pages.start } else { !pages.contains(page) });
    }
}

/// The unsynced changes to each file and directory, by inode.
fn unsynced(journals: &[PathBuf]) -> io::Result<BTreeMap<u64, Unsynced>> {
    let mut changes: BTreeMap<u64, Unsynced> = BTreeMap::new();
    for (run, journal) in journals.iter().enumerate().filter(|(_, journal)| journal.exists()) {
        let contents = fs::read(journal)?;
        let mut rest = contents.as_slice();
        for number in 0.. {
            // A kill can cut the last record short, and then its change was never made.
            let Some((header, after)) = rest.split_first_chunk::<48>() else { break };
            let [kind, inode, first, second, length, changed_length] =
                std::array::from_fn(|field| u64::from_ne_bytes(header.as_chunks().0[field]));
            let Some((payload, after)) = after.split_at_checked(length as usize) else { break };
            rest = after;
            let path = |line| String::from_utf8_lossy(payload).lines().nth(line).unwrap_or_default().into();
            let pending = changes.entry(inode).or_default();
            let change = match kind {
                SYNCED => {
                    pending.changes.retain(|(place, _)| *place >= (run, first));
                    continue;
                }
                SYNC_FAILED => {
                    pending.drop_writes_before((run, first));
                    continue;
                }
                CHANGED => {
                    let (offset, length) = (first as usize, changed_length as usize);
                    pending.dirty(offset, length);
                    Change::Contents {
                        offset,
                        length,
                        old_length: second as usize,
                        old_bytes: payload.to_vec(),
                    }
                }
                CREATED => Change::Created { path: path(0), file: first },
                RENAMED => Change::Renamed { path: path(0), from: path(1), file: first, replaced: second },
                _ => Change::Unlinked { path: path(0), file: first },
            };
            pending.changes.push(((run, number), change));
        }
    }
    Ok(changes)
}

/// Returns how many changes were not synced.
pub(super) fn apply(journals: &[PathBuf], pins: &Path, loss: Loss, random: &mut Rng) -> io::Result<usize> {
    let (mut at_stake, mut lost_entries) = (0, Vec::new());
    for (inode, Unsynced { changes, dropped }) in unsynced(journals)? {
        let (contents, mut entries): (Vec<_>, Vec<_>) =
            changes.into_iter().partition(|(_, change)| matches!(change, Change::Contents { .. }));
        at_stake += contents.len() + entries.len();
        let pin = pins.join(inode.to_string());
        if !contents.is_empty() && pin.exists() {
            tear(&pin, &contents, loss, random)?;
        }
        if !dropped.is_empty() && pin.exists() {
            let mut bytes = fs::read(&pin)?;
            let length = bytes.len();
            for (at, old) in dropped.into_values().flatten().filter(|(at, _)| *at < length) {
                bytes[at] = old;
            }
            fs::write(&pin, bytes)?;
        }
        let lost = entries.split_off(if loss == Loss::Total { 0 } else { random.usize(..=entries.len()) });
        lost_entries.extend(lost.into_iter().map(|(place, change)| (place, inode, change)));
    }
    lost_entries.sort_by_key(|(place, ..)| *place);
    for (_, directory, change) in lost_entries.into_iter().rev() {
        undo_entry(directory, change, pins)?;
    }
    Ok(at_stake)
}

fn tear(file: &Path, changes: &[(Place, Change)], loss: Loss, random: &mut Rng) -> io::Result<()> {
    let written = fs::read(file)?;
    let mut survived = written.clone();
    for (_, change) in changes.iter().rev() {
        if let Change::Contents { offset, old_length, old_bytes, .. } = change {
            survived.resize(*old_length, 0);
            survived.iter_mut().skip(*offset).zip(old_bytes).for_each(|(byte, old)| *byte = *old);
        }
    }
    if loss == Loss::Partial {
        if random.bool() {
            survived.resize(written.len(), 0);
        }
        for (old, new) in survived.chunks_mut(SECTOR_BYTES).zip(written.chunks(SECTOR_BYTES)) {
            if random.bool() {
                old.iter_mut().zip(new).for_each(|(old, new)| *old = *new);
            }
        }
    }
    fs::write(file, survived)
}

/// Does nothing where the directory has since been moved or removed as a whole.
fn undo_entry(directory: u64, change: Change, pins: &Path) -> io::Result<()> {
    let is = |path: &Path, inode: u64| fs::metadata(path).is_ok_and(|found| found.ino() == inode);
    let restore = |file: u64, path: &Path| fs::hard_link(pins.join(file.to_string()), path);
    match change {
        Change::Created { path, file } if is(&path, file) => fs::remove_file(path),
        Change::Renamed { path, from, file, replaced } if is(&path, file) => {
            fs::rename(&path, from)?;
            if replaced == 0 { Ok(()) } else { restore(replaced, &path) }
        }
        Change::Unlinked { path, file } if path.parent().is_some_and(|parent| is(parent, directory)) => {
            restore(file, &path)
        }
        _ => Ok(()),
    }
}

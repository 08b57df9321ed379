//! Guards sled's metadata against sled.
//!
//! sled's metadata says where each value is. It is a snapshot and the logs of changes since, in files named
//! `snapshot_N` and `log_N`. As sled opens, it folds the logs into a new snapshot, deletes them and the old snapshot,
//! and starts a new log. It takes a failed read of a log for the log's end, and so can delete changes that it never read.

use std::io;
use std::path::{Path, PathBuf};

use zabra_host::fs::{self, Access, File, disk};

use crate::StoreError;
use crate::error::At;
use crate::files::{self, if_present};

/// A log's frame has six bytes of length, two of the length's checksum, its contents and four of checksum.
const FRAME_OVERHEAD_BYTES: u64 = 6 + 2 + 4;

/// The metadata of the database in one directory.
pub(crate) struct Metadata {
    directory: PathBuf,
}

/// What the metadata's files held at one moment.
pub(crate) struct Contents {
    pub(crate) snapshot: Vec<u8>,
    /// Those that are not empty, in order, with their numbers.
    logs: Vec<(u64, Vec<u8>)>,
}

impl Contents {
    /// Whether `folded`, the snapshot that sled has made of these contents, shows that sled read all of them. Each
    /// frame moves some value, so a snapshot that has changed is proof for one frame, which is what one flush writes.
    pub(crate) fn is_surely_in(&self, folded: &[u8]) -> bool {
        match &self.logs[..] {
            [] => true,
            [(_, log)] => is_one_frame(log) && folded != self.snapshot,
            _ => false,
        }
    }
}

fn is_one_frame(log: &[u8]) -> bool {
    let length = log.first_chunk().map(|prefix| u64::from_le_bytes(*prefix) & 0xffff_ffff_ffff);
    length.is_some_and(|length| length + FRAME_OVERHEAD_BYTES == log.len() as u64)
}

impl Metadata {
    pub(crate) fn of(database: &Path) -> Self {
        Self { directory: database.join("metadata") }
    }

    fn path(&self, kind: &str, number: u64) -> PathBuf {
        self.directory.join(format!("{kind}_{number:016x}"))
    }

    /// The numbers of the files of one kind, in order.
    fn numbers(&self, kind: &str) -> Result<Vec<u64>, StoreError> {
        let mut numbers = Vec::new();
        for name in if_present(disk().list(&self.directory)).at(&self.directory)?.into_iter().flatten() {
            let number = name.to_str().and_then(|name| name.strip_prefix(kind)?.strip_prefix('_'));
            numbers.extend(number.and_then(|number| u64::from_str_radix(number, 16).ok()));
        }
        numbers.sort_unstable();
        Ok(numbers)
    }

    /// Mends what a crash or a full disk leaves in the middle of a folding. With no log, sled would give the new
    /// snapshot the old one's name, and so delete the only copy. It also fails to delete old snapshots.
    pub(crate) fn repair(&self) -> Result<(), StoreError> {
        let mut snapshots = self.numbers("snapshot")?;
        let Some(newest) = snapshots.pop() else { return Ok(()) };
        let next_log = self.path("log", newest.wrapping_add(1));
        File::open(&next_log, Access::Create).at(&next_log)?;
        let remove = |stale: u64| -> io::Result<()> { disk().remove_file(&self.path("snapshot", stale)) };
        snapshots.into_iter().try_for_each(remove).at(&self.directory)
    }

    /// Reads the newest snapshot and the logs after it. Unlike sled, this reports a failed read.
    pub(crate) fn read(&self) -> Result<Contents, StoreError> {
        let read = |kind: &str, number: u64| fs::read(&self.path(kind, number)).at(&self.path(kind, number));
        let newest = self.numbers("snapshot")?.pop();
        let snapshot = newest.map(|number| read("snapshot", number)).transpose()?.unwrap_or_default();
        let mut logs = Vec::new();
        for number in self.numbers("log")?.into_iter().filter(|&number| Some(number) > newest) {
            logs.push((number, read("log", number)?));
        }
        logs.retain(|(_, log)| !log.is_empty());
        Ok(Contents { snapshot, logs })
    }

    /// Gives sled the logs in `contents` to read again, if it has folded them. Reading a log twice does no harm.
    pub(crate) fn put_back_logs(&self, contents: &Contents) -> Result<(), StoreError> {
        let folded = self.numbers("snapshot")?.pop();
        if contents.logs.iter().all(|(number, _)| Some(*number) > folded) {
            return Ok(());
        }
        let last = self.numbers("log")?.pop().max(folded).unwrap_or(0);
        // sled would take a draft among its own files for a log.
        let draft = self.directory.with_extension("log");
        for (number, (_, log)) in (last + 1..).zip(&contents.logs) {
            files::write_atomically(&draft, log)?;
            files::rename_durably(&draft, &self.path("log", number))?;
        }
        Ok(())
    }
}

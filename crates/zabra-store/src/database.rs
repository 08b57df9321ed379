//! The only code that touches sled, and the precautions that sled needs.

use std::fs::{self, File};
use std::io;
use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::time::Duration;

use bytes::Bytes;

use crate::StoreError;
use crate::error::At;
use crate::files::if_present;

/// sled rewrites a whole leaf to change one value, and a value here is already 64 znodes.
const LEAF_FANOUT: usize = 4;

/// Pages are read once, in order, so a cache has nothing to offer.
const CACHE_BYTES: usize = 1 << 20;

/// Fast, and still takes the repetition out of names and zxids.
const ZSTD_LEVEL: i32 = -3;

/// An open sled database.
pub(crate) struct Database<'a> {
    db: &'a sled::Db<LEAF_FANOUT>,
    path: &'a Path,
}

/// Opens the database at `path` for the length of `work`, and syncs what it wrote. sled frees memory only
/// when closed, so it is never left open.
pub(crate) fn with_database<T: Send>(
    path: &Path,
    work: impl FnOnce(&Database<'_>) -> Result<T, StoreError> + Send,
) -> Result<T, StoreError> {
    repair_metadata(&path.join("metadata")).at(path)?;
    let session = || {
        // sled's own flusher aborts the process when a write fails.
        let config = sled::Config::new().path(path).flush_every_ms(None);
        let mut config = config.cache_capacity_bytes(CACHE_BYTES).zstd_compression_level(ZSTD_LEVEL);
        // sled flushes several times as it opens and closes, and ignores how that went. With nothing to
        // defragment, those flushes write nothing and cannot fail. Free slots are still used again.
        config.target_heap_file_fill_ratio = 0.0;
        // Dropping the handle flushes, and a flush after a failed one never returns.
        let db = ManuallyDrop::new(classify(open_when_free(&config), path)?);
        let result = work(&Database { db: &db, path });
        crate::faults::crash_point("sled-unflushed");
        classify(db.flush(), path)?;
        drop(ManuallyDrop::into_inner(db));
        result
    };
    // sled runs on rayon, whose global pool would outlive the node and abort on a panic. It also waits
    // on one pool thread for another, hence two.
    let pool = rayon::ThreadPoolBuilder::new().num_threads(2).thread_name(|_| "zabra-sled".to_owned());
    let guarded = |pool: &rayon::ThreadPool| catch_unwind(AssertUnwindSafe(|| pool.install(session)));
    let outcome = pool.panic_handler(drop).build_scoped(rayon::ThreadBuilder::run, guarded);
    outcome
        .map_err(io::Error::other)
        .at(path)?
        .unwrap_or_else(|_| Err(StoreError::damaged(path, "sled could not make sense of it")))
}

/// As it opens, sled folds its metadata logs into a snapshot named after the last of them, deletes them and
/// the old snapshot, and starts a new log. If a crash or a full disk stops it short of that, the next opening
/// finds no log, gives the new snapshot the old one's name, and so deletes the only copy. An empty log
/// prevents that. sled also fails to delete old snapshots that such a stop leaves.
fn repair_metadata(directory: &Path) -> io::Result<()> {
    let mut snapshots = Vec::new();
    for file in if_present(fs::read_dir(directory))?.into_iter().flatten() {
        let name = file?.file_name();
        let number = name.to_str().and_then(|name| name.strip_prefix("snapshot_"));
        snapshots.extend(number.and_then(|number| u64::from_str_radix(number, 16).ok()));
    }
    snapshots.sort_unstable();
    let Some(newest) = snapshots.pop() else { return Ok(()) };
    let next_log = directory.join(format!("log_{:016x}", newest.wrapping_add(1)));
    if !next_log.exists() {
        File::create(next_log)?;
    }
    snapshots.iter().try_for_each(|stale| fs::remove_file(directory.join(format!("snapshot_{stale:016x}"))))
}

/// Only this node opens the database, but a child that the host is just starting shares sled's last lock
/// for a moment.
fn open_when_free(config: &sled::Config) -> io::Result<sled::Db<LEAF_FANOUT>> {
    for _ in 0..1000 {
        match config.open() {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                std::thread::sleep(Duration::from_millis(5))
            }
            opened => return opened,
        }
    }
    config.open()
}

/// sled reports a failed checksum or a short file as an I/O error.
fn classify<T>(result: io::Result<T>, path: &Path) -> Result<T, StoreError> {
    use io::ErrorKind::{InvalidData, InvalidInput, NotFound, Other, UnexpectedEof, Unsupported};
    match result {
        Err(error)
            if matches!(
                error.kind(),
                InvalidData | InvalidInput | NotFound | Other | UnexpectedEof | Unsupported
            ) =>
        {
            Err(StoreError::damaged(path, error))
        }
        other => other.at(path),
    }
}

impl Database<'_> {
    pub(crate) fn get(&self, key: &[u8]) -> Result<Option<Bytes>, StoreError> {
        Ok(classify(self.db.get(key), self.path)?.map(Bytes::from_owner))
    }

    /// Has sled check every leaf.
    pub(crate) fn read_everything(&self) -> Result<(), StoreError> {
        self.db.iter().try_for_each(|item| classify(item, self.path).map(drop))
    }

    pub(crate) fn insert(&self, key: &[u8], value: &[u8]) -> Result<(), StoreError> {
        classify(self.db.insert(key, value), self.path).map(drop)
    }
}

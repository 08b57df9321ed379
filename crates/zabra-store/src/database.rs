//! The only code that touches sled, and the precautions that sled needs.

use std::io;
use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use zabra_host::fs::{Table, disk};

use crate::StoreError;
use crate::error::At;
use crate::sled_metadata::{Contents, Metadata};

/// sled rewrites a whole leaf to change one value, and a value here is already 64 znodes, or a large one.
const LEAF_FANOUT: usize = 4;

/// Pages are read once, in order, so a cache has nothing to offer.
const CACHE_BYTES: usize = 1 << 20;

/// Fast, and still takes the repetition out of names and zxids.
const ZSTD_LEVEL: i32 = -3;

/// How many openings in a row must read the same from sled's logs, where one cannot prove that it read them whole.
const AGREEING_OPENINGS: usize = 3;

/// After this many openings that disagree, the disk counts as failing.
const MAX_OPENINGS: usize = 10;

/// An open sled database.
pub(crate) struct Database<'a> {
    engine: Engine<'a>,
    path: &'a Path,
}

enum Engine<'a> {
    Sled(&'a sled::Db<LEAF_FANOUT>),
    /// sled has its own files, locks and threads, so a simulated host replaces it.
    StandIn(&'a dyn Table),
}

/// Opens the database at `path` for the length of `work`, and syncs what it wrote. sled frees memory only
/// when closed, so it is never left open.
pub(crate) fn with_database<T: Send>(
    path: &Path,
    work: impl FnOnce(&Database<'_>) -> Result<T, StoreError> + Send,
) -> Result<T, StoreError> {
    if let Some(table) = disk().table(path) {
        let result = work(&Database { engine: Engine::StandIn(&*table), path });
        return classify(table.flush(), path).and(result);
    }
    let session = || {
        // sled's own flusher aborts the process when a write fails.
        let config = sled::Config::new().path(path).flush_every_ms(None);
        let mut config = config.cache_capacity_bytes(CACHE_BYTES).zstd_compression_level(ZSTD_LEVEL);
        // sled flushes several times as it opens and closes, and ignores how that went. With nothing to
        // defragment, those flushes write nothing and cannot fail. Free slots are still used again.
        config.target_heap_file_fill_ratio = 0.0;
        // Dropping the handle flushes, and a flush after a failed one never returns.
        let db = ManuallyDrop::new(open_whole(&config, path)?);
        let result = work(&Database { engine: Engine::Sled(&db), path });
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

/// Opens the database until it is certain that sled has read all of its metadata.
fn open_whole(config: &sled::Config, path: &Path) -> Result<sled::Db<LEAF_FANOUT>, StoreError> {
    let metadata = Metadata::of(path);
    metadata.repair()?;
    let before = metadata.read()?;
    let mut snapshots: Vec<Vec<u8>> = Vec::new();
    while snapshots.len() < MAX_OPENINGS {
        let (db, after) = match open_once(config, path, &metadata) {
            Ok(opened) => opened,
            Err(error) => return metadata.put_back_logs(&before).and(Err(error)),
        };
        let agreeing = 1 + snapshots.iter().rev().take_while(|&earlier| *earlier == after.snapshot).count();
        if before.is_surely_in(&after.snapshot) || agreeing == AGREEING_OPENINGS {
            return Ok(db);
        }
        drop(db);
        metadata.put_back_logs(&before)?;
        // Stops here, with nothing lost, if the disk has begun to fail every read.
        metadata.read()?;
        snapshots.push(after.snapshot);
    }
    Err(io::Error::other("sled reads something else from its metadata each time")).at(path)
}

/// The open database, and its metadata as sled has left it.
fn open_once(
    config: &sled::Config,
    path: &Path,
    metadata: &Metadata,
) -> Result<(sled::Db<LEAF_FANOUT>, Contents), StoreError> {
    let db = classify(open_when_free(config), path)?;
    Ok((db, metadata.read()?))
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
        let value = match self.engine {
            Engine::Sled(db) => db.get(key).map(|value| value.map(Bytes::from_owner)),
            Engine::StandIn(table) => table.get(key),
        };
        classify(value, self.path)
    }

    /// Has sled check every leaf.
    pub(crate) fn read_everything(&self) -> Result<(), StoreError> {
        let Engine::Sled(db) = self.engine else { return Ok(()) };
        db.iter().try_for_each(|item| classify(item, self.path).map(drop))
    }

    pub(crate) fn insert(&self, key: &[u8], value: &[u8]) -> Result<(), StoreError> {
        let inserted = match self.engine {
            Engine::Sled(db) => db.insert(key, value).map(drop),
            Engine::StandIn(table) => table.insert(key, value),
        };
        classify(inserted, self.path)
    }
}

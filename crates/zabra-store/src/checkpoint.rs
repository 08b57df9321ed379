//! The state machine's durable form: its pages in sled, and a manifest that commits them.
//!
//! Each page has two places. A checkpoint writes changed pages into their spare places, in as many
//! write batches as it takes to keep memory low, and then a manifest that names every page's place and
//! checksum. Until that manifest is synced the previous checkpoint stands, whole.
//!
//! sled's files never shrink. A checkpoint gets smaller by being written anew beside the old one, which it then replaces.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use prost::Message;
use zabra_host::fs::{Access, File, disk};
use zabra_proto::{Head, Manifest, StoredPage};

use crate::database::{Database, with_database};
use crate::error::At;
use crate::files::{self, Magic};
use crate::{Checksums, Page, PageReader, Pages, StoreError, faults};

const MANIFEST_KEY: &[u8] = b"manifest";
const MANIFEST_MAGIC: &Magic = b"zabra-cp";

/// A file among sled's which says that a write came upon damage, in a place that a start does not read.
const SUSPECT_FILE: &str = "suspect";

/// The extensions that the new files and the old ones have during a rebuild.
const REBUILT: &str = "rebuilt";
const SUPERSEDED: &str = "superseded";

/// sled holds all that one write batch writes in memory, a few times over.
const WRITE_BATCH_BYTES: usize = 8 << 20;

/// The least that is read before sled is closed and opened again.
const READ_BATCH_BYTES: usize = 32 << 20;

/// Past about twice this many writes, sled starts a compaction on rayon's global pool.
const WRITE_BATCH_PAGES: usize = 500;

/// The fewest places that are emptied before sled is closed and opened again.
const EMPTY_BATCH_PLACES: usize = 32;

/// The newest complete checkpoint in a directory.
pub struct Checkpoint {
    path: PathBuf,
    head: Option<Head>,
    pages: BTreeMap<u64, StoredPage>,
    /// The places that the last checkpoint has moved pages away from.
    vacated: Vec<Vec<u8>>,
    is_closed: bool,
}

/// Sorts the two places apart, so that writing one does not rewrite the other's leaf.
fn place(key: u64, second_place: bool) -> Vec<u8> {
    [[u8::from(second_place)].as_slice(), &key.to_be_bytes()].concat()
}

/// Finds the damage that a write has come upon, if it is still there.
fn check_everything(path: &Path) -> Result<(), StoreError> {
    // sled cannot be closed after such a write, so it keeps its lock for as long as the process lives.
    let directory = File::open(path, Access::Read).at(path)?;
    if !directory.try_lock().at(path)? {
        return Err(StoreError::damaged(path, "a write has come upon damage in it"));
    }
    directory.unlock().at(path)?;
    with_database(path, |db| db.read_everything())
}

impl Checkpoint {
    /// Reads the manifest at `path`. A directory that does not exist holds no checkpoint yet.
    pub(crate) fn open(path: PathBuf) -> Result<Self, StoreError> {
        let mut sealed = None;
        if files::exists(&path)? {
            // A killed process may have left writes in the page cache, and sled is about to build on them.
            files::sync_recursively(&path)?;
            let suspect = path.join(SUSPECT_FILE);
            if files::exists(&suspect)? {
                check_everything(&path)?;
                disk().remove_file(&suspect).at(&suspect)?;
            }
            sealed = with_database(&path, |db| db.get(MANIFEST_KEY))?;
        }
        let manifest = match sealed {
            Some(sealed) => Manifest::decode(files::unseal(MANIFEST_MAGIC, &sealed, &path)?)
                .map_err(|error| StoreError::damaged(&path, error))?,
            None => Manifest::default(),
        };
        let pages = manifest.pages.into_iter().map(|page| (page.key, page)).collect();
        Ok(Self { path, head: manifest.head, pages, vacated: Vec::new(), is_closed: false })
    }

    /// Completes or undoes a [rebuild](Self::rebuild) that was cut short.
    pub(crate) fn settle(path: &Path) -> Result<(), StoreError> {
        let rebuilt = path.with_extension(REBUILT);
        if !files::exists(path)? && files::exists(&rebuilt)? {
            files::rename_durably(&rebuilt, path)?;
        }
        for leftover in [rebuilt, path.with_extension(SUPERSEDED)] {
            if files::if_present(disk().remove_directory(&leftover)).at(&leftover)?.is_some() {
                files::sync_parent(path)?;
            }
        }
        Ok(())
    }

    /// Makes every later read and write fail, so that the directory can be opened anew.
    pub fn close(&mut self) {
        self.is_closed = true;
    }

    fn require_open(&self) -> Result<(), StoreError> {
        if self.is_closed { Err(StoreError::Stopping) } else { Ok(()) }
    }

    /// The directory it is kept in.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// What the checkpoint is beside its pages, if there is one.
    pub fn head(&self) -> Option<&Head> {
        self.head.as_ref()
    }

    /// Which pages it has.
    pub fn checksums(&self) -> Checksums {
        self.pages.values().map(|page| (page.key, page.checksum)).collect()
    }

    /// The length of its files.
    pub fn disk_bytes(&self) -> u64 {
        zabra_host::fs::length_below(&self.path)
    }

    /// Hands every page, checked, to `reader`, which must stop at the first error.
    pub fn read<T>(&self, reader: impl FnOnce(PageReader<'_>) -> T) -> Result<T, StoreError> {
        self.require_open()?;
        let mut unread = self.pages.values().peekable();
        let mut bytes_read = 0;
        let batches = std::iter::from_fn(|| {
            unread.peek()?;
            Some(with_database(&self.path, |db| self.read_batch(db, &mut unread, &mut bytes_read)))
        });
        let mut pages = batches.flat_map(|batch| match batch {
            Ok(pages) => pages.into_iter().map(Ok).collect(),
            Err(error) => vec![Err(error)],
        });
        Ok(reader(&mut pages))
    }

    /// sled keeps what it has read until it is closed. Opening it takes longer the more it holds, so the batches grow.
    fn read_batch<'a>(
        &self,
        db: &Database<'_>,
        unread: &mut impl Iterator<Item = &'a StoredPage>,
        bytes_read: &mut usize,
    ) -> Result<Vec<Page>, StoreError> {
        let end = *bytes_read + READ_BATCH_BYTES.max(*bytes_read / 16);
        let mut batch = Vec::new();
        while *bytes_read < end
            && let Some(stored) = unread.next()
        {
            let bytes = db.get(&place(stored.key, stored.second_place))?;
            let page = bytes
                .map(|bytes| Page { key: stored.key, bytes })
                .filter(|page| page.checksum() == stored.checksum);
            let missing =
                || StoreError::damaged(&self.path, format!("page {:#x} is missing or altered", stored.key));
            let page = page.ok_or_else(missing)?;
            *bytes_read += page.bytes.len();
            batch.push(page);
        }
        Ok(batch)
    }

    /// Stores a checkpoint that differs from the current one in `changed`. Durable when it returns.
    pub fn update(&mut self, head: Head, changed: Pages<'_>) -> Result<(), StoreError> {
        self.store(head, self.pages.clone(), changed)
    }

    /// Stores a checkpoint that consists of `pages` alone. Durable when it returns.
    pub fn replace(&mut self, head: Head, pages: Pages<'_>) -> Result<(), StoreError> {
        self.store(head, BTreeMap::new(), pages)
    }

    /// As [`Self::replace`], in new files that have no unused room.
    pub fn rebuild(&mut self, head: Head, pages: Pages<'_>) -> Result<(), StoreError> {
        self.require_open()?;
        // While the new files are incomplete, there must be others that `settle` prefers.
        self.create_if_missing()?;
        let path = self.path.with_extension(REBUILT);
        let mut rebuilt =
            Self { path, head: None, pages: BTreeMap::new(), vacated: Vec::new(), is_closed: false };
        rebuilt.write(head, BTreeMap::new(), pages)?;
        files::sync_recursively(&rebuilt.path)?;
        files::rename_durably(&self.path, &self.path.with_extension(SUPERSEDED))?;
        faults::crash_point("checkpoint-superseded");
        Self::settle(&self.path)?;
        *self = Self { path: self.path.clone(), ..rebuilt };
        Ok(())
    }

    fn store(
        &mut self,
        head: Head,
        kept: BTreeMap<u64, StoredPage>,
        pages: Pages<'_>,
    ) -> Result<(), StoreError> {
        self.require_open()?;
        let stored = self.write(head, kept, pages);
        // Or the member would start, and stop at its next checkpoint, for ever.
        if let Err(StoreError::Damaged { .. }) = stored {
            _ = File::open(&self.path.join(SUSPECT_FILE), Access::Create);
        }
        stored
    }

    fn write(
        &mut self,
        head: Head,
        mut kept: BTreeMap<u64, StoredPage>,
        pages: Pages<'_>,
    ) -> Result<(), StoreError> {
        self.create_if_missing()?;
        let mut batch = Vec::new();
        let mut batch_bytes = 0;
        for page in pages {
            let page = page?;
            if page.bytes.is_empty() {
                kept.remove(&page.key);
                continue;
            }
            let stored = self.place_for(&page);
            kept.insert(page.key, stored);
            if self.pages.get(&page.key) != Some(&stored) {
                batch_bytes += page.bytes.len();
                batch.push((stored, page.bytes));
            }
            if batch_bytes >= WRITE_BATCH_BYTES || batch.len() >= WRITE_BATCH_PAGES {
                self.write_batch(std::mem::take(&mut batch))?;
                batch_bytes = 0;
            }
        }
        self.write_batch(batch)?;
        faults::crash_point("checkpoint-written");
        let manifest = Manifest { head: Some(head), pages: kept.values().copied().collect() };
        with_database(&self.path, |db| {
            db.insert(MANIFEST_KEY, &files::seal(MANIFEST_MAGIC, &manifest.encode_to_vec()))
        })?;
        faults::crash_point("checkpoint-committed");
        let gone = self.pages.keys().filter(|key| !kept.contains_key(key));
        let gone: Vec<Vec<u8>> = gone.flat_map(|&key| [place(key, false), place(key, true)]).collect();
        let moved = self.pages.values().filter(|&page| kept.get(&page.key).is_some_and(|now| now != page));
        self.vacated = moved.map(|page| place(page.key, page.second_place)).collect();
        (self.head, self.pages) = (manifest.head, kept);
        self.empty(&gone)
    }

    /// Lets later checkpoints use the room of what the last one has replaced. That takes about as long as writing it did.
    pub fn empty_vacated_places(&mut self) -> Result<(), StoreError> {
        self.require_open()?;
        let vacated = std::mem::take(&mut self.vacated);
        self.empty(&vacated)
    }

    /// Emptied rather than removed: page numbers come back, and sled then never has to merge leaves.
    fn empty(&self, places: &[Vec<u8>]) -> Result<(), StoreError> {
        // Each may have sled load a leaf of large pages, and keep it until it is closed.
        let batch_length = (self.pages.len() / 256).clamp(EMPTY_BATCH_PLACES, WRITE_BATCH_PAGES);
        for batch in places.chunks(batch_length) {
            with_database(&self.path, |db| batch.iter().try_for_each(|place| db.insert(place, &[])))?;
        }
        Ok(())
    }

    /// sled cannot reopen a database whose creation was cut short, so it is made under another name.
    fn create_if_missing(&self) -> Result<(), StoreError> {
        if files::exists(&self.path)? {
            return Ok(());
        }
        let draft = self.path.with_extension("new");
        files::if_present(disk().remove_directory(&draft)).at(&draft)?;
        files::create_private_directory(&draft)?;
        with_database(&draft, |_| Ok(()))?;
        files::sync_recursively(&draft)?;
        files::rename_durably(&draft, &self.path)
    }

    /// A page that has not changed stays where it is, and any other goes to its spare place.
    fn place_for(&self, page: &Page) -> StoredPage {
        let checksum = page.checksum();
        let current = self.pages.get(&page.key);
        let second_place =
            current.is_some_and(|current| current.second_place == (current.checksum == checksum));
        StoredPage { key: page.key, second_place, checksum }
    }

    fn write_batch(&self, batch: Vec<(StoredPage, Bytes)>) -> Result<(), StoreError> {
        if batch.is_empty() {
            return Ok(());
        }
        with_database(&self.path, |db| {
            batch
                .into_iter()
                .try_for_each(|(stored, bytes)| db.insert(&place(stored.key, stored.second_place), &bytes))
        })
    }
}

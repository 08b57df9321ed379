//! The state machine's durable form: its pages in sled, and a manifest that commits them.
//!
//! Each page has two places. A checkpoint writes changed pages into their spare places, in as many
//! write batches as it takes to keep memory low, and then a manifest that names every page's place and
//! checksum. Until that manifest is synced the previous checkpoint stands, whole.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use prost::Message;
use xxhash_rust::xxh3::xxh3_64;
use zabra_host::fs::{Access, File, disk};
use zabra_proto::{Head, Manifest, StoredPage};

use crate::database::{Database, with_database};
use crate::error::At;
use crate::files::{self, Magic};
use crate::{Page, PageReader, Pages, StoreError, faults};

const MANIFEST_KEY: &[u8] = b"manifest";
const MANIFEST_MAGIC: &Magic = b"zabra-cp";

/// A file among sled's which says that a write came upon damage, in a place that a start does not read.
const SUSPECT_FILE: &str = "suspect";

/// sled holds all that one write batch writes in memory, a few times over.
const WRITE_BATCH_BYTES: usize = 8 << 20;

/// Past about twice this many writes, sled starts a compaction on rayon's global pool.
const WRITE_BATCH_PAGES: usize = 500;

/// The newest complete checkpoint in a directory.
pub struct Checkpoint {
    path: PathBuf,
    head: Option<Head>,
    pages: BTreeMap<u64, StoredPage>,
    is_closed: bool,
}

/// Sorts the two places apart, so that writing one does not rewrite the other's leaf.
fn place(key: u64, second_place: bool) -> Vec<u8> {
    [[u8::from(second_place)].as_slice(), &key.to_be_bytes()].concat()
}

impl Checkpoint {
    /// Reads the manifest at `path`. A directory that does not exist holds no checkpoint yet.
    pub(crate) fn open(path: PathBuf) -> Result<Self, StoreError> {
        let mut sealed = None;
        if files::exists(&path)? {
            // A killed process may have left writes in the page cache, and sled is about to build on them.
            files::sync_recursively(&path)?;
            sealed = with_database(&path, |db| db.get(MANIFEST_KEY))?;
            let suspect = path.join(SUSPECT_FILE);
            if files::exists(&suspect)? {
                with_database(&path, |db| db.read_everything())?;
                disk().remove_file(&suspect).at(&suspect)?;
            }
        }
        let manifest = match sealed {
            Some(sealed) => Manifest::decode(files::unseal(MANIFEST_MAGIC, &sealed, &path)?)
                .map_err(|error| StoreError::damaged(&path, error))?,
            None => Manifest::default(),
        };
        let pages = manifest.pages.into_iter().map(|page| (page.key, page)).collect();
        Ok(Self { path, head: manifest.head, pages, is_closed: false })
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

    /// Hands every page, checked, to `reader`.
    pub fn read<T: Send>(&self, reader: impl FnOnce(PageReader<'_>) -> T + Send) -> Result<T, StoreError> {
        self.require_open()?;
        let checked = |db: &Database<'_>, stored: &StoredPage| {
            let bytes = db.get(&place(stored.key, stored.second_place))?;
            let bytes = bytes.filter(|bytes| xxh3_64(bytes) == stored.checksum);
            let missing =
                || StoreError::damaged(&self.path, format!("page {:#x} is missing or altered", stored.key));
            Ok(Page { key: stored.key, bytes: bytes.ok_or_else(missing)? })
        };
        with_database(&self.path, |db| Ok(reader(&mut self.pages.values().map(|page| checked(db, page)))))
    }

    /// Stores a checkpoint that differs from the current one in `changed`. Durable when it returns.
    pub fn update(&mut self, head: Head, changed: Pages<'_>) -> Result<(), StoreError> {
        self.store(head, self.pages.clone(), changed)
    }

    /// Stores a checkpoint that consists of `pages` alone. Durable when it returns.
    pub fn replace(&mut self, head: Head, pages: Pages<'_>) -> Result<(), StoreError> {
        self.store(head, BTreeMap::new(), pages)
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
        let mut pages = pages.peekable();
        while pages.peek().is_some() {
            with_database(&self.path, |db| self.write_batch(db, &mut pages, &mut kept))?;
        }
        faults::crash_point("checkpoint-written");
        let manifest = Manifest { head: Some(head), pages: kept.values().copied().collect() };
        with_database(&self.path, |db| {
            db.insert(MANIFEST_KEY, &files::seal(MANIFEST_MAGIC, &manifest.encode_to_vec()))
        })?;
        faults::crash_point("checkpoint-committed");
        let gone: Vec<u64> = self.pages.keys().copied().filter(|key| !kept.contains_key(key)).collect();
        (self.head, self.pages) = (manifest.head, kept);
        // Emptied rather than removed: page numbers come back, and sled then never has to merge leaves.
        for keys in gone.chunks(WRITE_BATCH_PAGES / 2) {
            let mut places = keys.iter().flat_map(|&key| [place(key, false), place(key, true)]);
            with_database(&self.path, |db| places.try_for_each(|place| db.insert(&place, &[])))?;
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

    fn write_batch(
        &self,
        db: &Database<'_>,
        pages: &mut impl Iterator<Item = Result<Page, StoreError>>,
        kept: &mut BTreeMap<u64, StoredPage>,
    ) -> Result<(), StoreError> {
        let mut written = 0;
        for page in pages.take(WRITE_BATCH_PAGES) {
            let Page { key, bytes } = page?;
            if bytes.is_empty() {
                kept.remove(&key);
                continue;
            }
            let second_place = self.pages.get(&key).is_some_and(|current| !current.second_place);
            db.insert(&place(key, second_place), &bytes)?;
            kept.insert(key, StoredPage { key, second_place, checksum: xxh3_64(&bytes) });
            written += bytes.len();
            if written >= WRITE_BATCH_BYTES {
                break;
            }
        }
        Ok(())
    }
}

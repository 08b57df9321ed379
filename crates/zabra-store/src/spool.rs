//! Where a snapshot waits between arriving and being installed, and how it is sent without the pages that its receiver has.
//!
//! The receiver lists the pages in its checkpoint, and those that have arrived in transfers which broke off. The sender
//! puts a *reference*, which is a key and a checksum, in place of each such page. So a transfer sends only what differs,
//! and the next attempt goes on where the last one stopped.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use zabra_host::fs::TemporaryPath;
use zabra_proto::Head;

use crate::snapshot::{self, Writer};
use crate::{Checkpoint, Checksums, Page, PageReader, Pages, StoreError};

/// Marks the key of a reference.
const REFERENCE_BIT: u64 = 1 << 63;

/// The most transfers whose pages are kept. The oldest are dropped.
const MAX_TRANSFERS: usize = 256;

/// `pages`, with a reference in place of each that is `known`.
pub fn leave_out_known(pages: Pages<'static>, known: Checksums) -> Pages<'static> {
    let abridge = move |page: Page| match known.get(&page.key) {
        Some(checksum) if *checksum == page.checksum() => {
            Page { key: page.key | REFERENCE_BIT, bytes: checksum.to_le_bytes().to_vec().into() }
        }
        _ => page,
    };
    Box::new(pages.map(move |page| page.map(&abridge)))
}

/// The key and the checksum that a reference names.
fn referent(page: &Page) -> Option<(u64, u64)> {
    let checksum = page.bytes[..].try_into().ok().filter(|_| page.key & REFERENCE_BIT != 0)?;
    Some((page.key & !REFERENCE_BIT, u64::from_le_bytes(checksum)))
}

/// The pages of a transfer, as far as it has come.
fn arrived_pages(path: &Path) -> impl Iterator<Item = Page> + use<> {
    let pages = snapshot::open(path).into_iter().flat_map(|(_, pages)| pages.map_while(Result::ok));
    pages.filter(|page| referent(page).is_none())
}

/// The files of the transfers since the last whole one. Its methods block, and call `progress` for each page.
pub struct Spool {
    directory: PathBuf,
    checkpoint: Arc<Mutex<Checkpoint>>,
    transfers: Mutex<Vec<Arc<TemporaryPath>>>,
    /// Whether the pages have been listed since the last transfer began. The first release never asks for them.
    is_listed: AtomicBool,
}

impl Spool {
    /// A spool in an empty `directory`, for the member that has this checkpoint.
    pub fn new(directory: PathBuf, checkpoint: Arc<Mutex<Checkpoint>>) -> Self {
        Self { directory, checkpoint, transfers: Mutex::default(), is_listed: AtomicBool::new(false) }
    }

    /// The pages that need not be sent.
    pub fn known_pages(&self, progress: &(dyn Fn() + Sync)) -> Checksums {
        self.is_listed.store(true, Ordering::Relaxed);
        let mut known = Checksums::new();
        let transfers = self.transfers.lock().clone();
        for transfer in transfers.iter().rev() {
            let count_before = known.len();
            for page in arrived_pages(transfer) {
                known.entry(page.key).or_insert_with(|| page.checksum());
                progress();
            }
            // Later transfers have brought all that this one has.
            if known.len() == count_before {
                self.transfers.lock().retain(|kept| !Arc::ptr_eq(kept, transfer));
            }
        }
        let mut checksums = self.checkpoint.lock().checksums();
        checksums.append(&mut known);
        checksums
    }

    /// Names the file that a new transfer is to be written to.
    pub fn begin_transfer(&self) -> Arc<TemporaryPath> {
        let transfer = Arc::new(TemporaryPath::inside(&self.directory));
        let mut transfers = self.transfers.lock();
        if !self.is_listed.swap(false, Ordering::Relaxed) {
            transfers.clear();
        }
        if transfers.len() == MAX_TRANSFERS {
            transfers.remove(0);
        }
        transfers.push(transfer.clone());
        transfer
    }

    /// Deletes the transfers that broke off, unless another is under way. Says whether none is left.
    pub fn clear_if_idle(&self) -> bool {
        let mut transfers = self.transfers.lock();
        if transfers.iter().all(|transfer| Arc::strong_count(transfer) == 1) {
            transfers.clear();
        }
        transfers.is_empty()
    }

    /// Checks all of a transfer, and returns the snapshot with a page for each of its references.
    pub fn complete(
        &self,
        transfer: &Path,
        progress: &(dyn Fn() + Sync),
    ) -> Result<(Head, Pages<'static>), StoreError> {
        let (head, pages) = snapshot::open(transfer)?;
        let mut missing = Checksums::new();
        for page in pages {
            missing.extend(referent(&page?));
            progress();
        }
        let opened = if missing.is_empty() {
            snapshot::open(transfer)
        } else {
            self.fill_in(transfer, &head, missing, progress)
        };
        self.transfers.lock().clear();
        opened
    }

    fn fill_in(
        &self,
        transfer: &Path,
        head: &Head,
        mut missing: Checksums,
        progress: &(dyn Fn() + Sync),
    ) -> Result<(Head, Pages<'static>), StoreError> {
        for page in arrived_pages(transfer) {
            missing.insert(page.key, page.checksum());
        }
        let whole = TemporaryPath::inside(&self.directory);
        let mut writer = Writer::create(&whole, head)?;
        let mut take_from = |pages: PageReader<'_>| {
            for page in pages {
                let page = page?;
                if missing.get(&page.key) == Some(&page.checksum()) {
                    missing.remove(&page.key);
                    writer.push(page)?;
                }
                progress();
            }
            Ok::<(), StoreError>(())
        };
        let transfers = self.transfers.lock().clone();
        take_from(&mut transfers.iter().flat_map(|transfer| arrived_pages(transfer)).map(Ok))?;
        let checkpoint = self.checkpoint.lock();
        if checkpoint.head().is_some() {
            checkpoint.read(take_from)??;
        }
        if !missing.is_empty() {
            return Err(StoreError::damaged(transfer, "it leaves out a page that this member no longer has"));
        }
        writer.finish()?;
        snapshot::open(&whole)
    }
}

use std::collections::BTreeMap;

use bytes::Bytes;
use xxhash_rust::xxh3::xxh3_64;

use crate::StoreError;

/// A piece of a state machine, as a checkpoint stores it and a snapshot sends it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Page {
    /// Names the piece.
    pub key: u64,
    /// Its contents. Empty means that the piece is gone.
    pub bytes: Bytes,
}

impl Page {
    /// Tells its contents from any others that its key has had.
    pub fn checksum(&self) -> u64 {
        xxh3_64(&self.bytes)
    }
}

/// The [checksums](Page::checksum) of some pages, by key.
pub type Checksums = BTreeMap<u64, u64>;

/// Pages in any order, produced one at a time so that a whole tree is never held twice.
pub type Pages<'a> = Box<dyn Iterator<Item = Result<Page, StoreError>> + Send + 'a>;

/// [`Pages`] on loan, for as long as their source is open.
pub type PageReader<'a> = &'a mut dyn Iterator<Item = Result<Page, StoreError>>;

use bytes::Bytes;

use crate::StoreError;

/// A piece of a state machine, as a checkpoint stores it and a snapshot sends it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Page {
    /// Names the piece.
    pub key: u64,
    /// Its contents. Empty means that the piece is gone.
    pub bytes: Bytes,
}

/// Pages in rising key order, produced one at a time so that a whole tree is never held twice.
pub type Pages<'a> = Box<dyn Iterator<Item = Result<Page, StoreError>> + Send + 'a>;

/// [`Pages`] on loan, for as long as their source is open.
pub type PageReader<'a> = &'a mut dyn Iterator<Item = Result<Page, StoreError>>;

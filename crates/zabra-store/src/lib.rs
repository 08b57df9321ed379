//! zabra's files: the log, the sled checkpoint and the snapshot stream.
//!
//! Everything is checksummed on its way to disk and checked on its way back. What fails a check is
//! [`StoreError::Damaged`], never silently less data.

mod checkpoint;
mod database;
mod directory;
mod error;
#[doc(hidden)]
pub mod faults;
mod files;
mod image;
mod log;
mod note;
pub mod records;
mod sled_metadata;
pub mod snapshot;
mod spool;

pub use checkpoint::Checkpoint;
pub use directory::{DataDirectory, Store};
pub use error::StoreError;
pub use image::{Checksums, Page, PageReader, Pages};
pub use log::{Log, Synced};
pub use note::{Note, Notes};
pub use spool::{Spool, leave_out_known};

/// The version of every file that this release writes, and the newest that it reads.
pub const FORMAT_VERSION: u32 = 1;

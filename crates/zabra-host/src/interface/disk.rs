//! A host's disk.

use bytes::Bytes;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

/// A host's disk. Nothing is durable until it is synced: neither a file's contents nor a directory's names.
pub trait Disk {
    /// Opens a file, or with [`Access::Read`] a directory too.
    fn open(&self, path: &Path, access: Access) -> io::Result<Box<dyn Descriptor>>;

    /// What is at `path`, after following links.
    fn kind(&self, path: &Path) -> io::Result<Kind>;

    /// When the file at `path` was last written, in milliseconds since 1970.
    fn modified_ms(&self, path: &Path) -> io::Result<i64>;

    /// Whether `path` is a symbolic link.
    fn is_link(&self, path: &Path) -> bool;

    /// The one name that all names of `path` lead to.
    fn canonicalize(&self, path: &Path) -> io::Result<PathBuf>;

    /// The names in a directory.
    fn list(&self, directory: &Path) -> io::Result<Vec<OsString>>;

    /// Creates a directory, unless it is there. Its parent must be.
    fn create_directory(&self, path: &Path) -> io::Result<()>;

    /// Renames a file or a directory, in place of any file at `to`.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;

    /// Removes a file.
    fn remove_file(&self, path: &Path) -> io::Result<()>;

    /// Removes a directory and all in it.
    fn remove_directory(&self, path: &Path) -> io::Result<()>;

    /// How large the disk that holds `path` is.
    fn space(&self, path: &Path) -> io::Result<Space>;

    /// What stands in for the sled database in `directory`, on a disk that sled cannot use.
    fn table(&self, directory: &Path) -> Option<Box<dyn Table>>;
}

/// The size of a disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Space {
    /// What an ordinary user can still write.
    pub free_bytes: u64,
    /// What it holds when it is full.
    pub total_bytes: u64,
}

/// How a file is opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// For reading. It must exist.
    Read,
    /// For reading and writing. It must exist.
    Write,
    /// For reading and writing. It is created if it is missing.
    Create,
    /// As [`Create`](Self::Create), and it is emptied.
    Replace,
}

/// What a path names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A regular file of this length.
    File(u64),
    /// A directory.
    Directory,
    /// A device, a pipe or a socket.
    Other,
}

/// An open file.
pub trait Descriptor: Send + Sync {
    /// Reads from where the last such read ended.
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize>;

    /// Fills `buffer` from `offset`.
    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;

    /// Writes all of `bytes` at `offset`.
    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;

    /// Cuts the file short, or extends it with zeros.
    fn set_len(&self, length: u64) -> io::Result<()>;

    /// Makes the contents durable.
    fn sync_data(&self) -> io::Result<()>;

    /// Makes the contents and all metadata durable.
    fn sync_all(&self) -> io::Result<()>;

    /// Takes the file's lock, and says whether it was free.
    fn try_lock(&self) -> io::Result<bool>;

    /// Gives the lock up.
    fn unlock(&self) -> io::Result<()>;
}

/// The three calls that zabra makes to sled.
pub trait Table {
    /// The value of `key`.
    fn get(&self, key: &[u8]) -> io::Result<Option<Bytes>>;

    /// Sets the value of `key`.
    fn insert(&self, key: &[u8], value: &[u8]) -> io::Result<()>;

    /// Makes all values durable.
    fn flush(&self) -> io::Result<()>;
}

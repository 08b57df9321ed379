//! Files. New files and directories are for their owner only.

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use crate::current::host;
use crate::entropy::random;
pub use crate::interface::disk::{Access, Descriptor, Disk, Kind, Space, Table};

/// An open file, which can also be read or written as a stream from its start.
pub struct File {
    descriptor: Box<dyn Descriptor>,
    written: u64,
}

impl File {
    /// Opens the file at `path`.
    pub fn open(path: &Path, access: Access) -> io::Result<Self> {
        Ok(Self { descriptor: host().open(path, access)?, written: 0 })
    }
}

impl std::ops::Deref for File {
    type Target = dyn Descriptor;

    fn deref(&self) -> &Self::Target {
        &*self.descriptor
    }
}

impl Read for File {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.descriptor.read(buffer)
    }
}

impl Write for File {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.descriptor.write_all_at(bytes, self.written)?;
        self.written += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A path whose file is removed when this is dropped, unless the file has been given another name by then.
pub struct TemporaryPath(PathBuf);

impl TemporaryPath {
    /// A new, hidden name in `directory`.
    pub fn inside(directory: &Path) -> Self {
        Self(directory.join(format!(".tmp{:x}", random())))
    }
}

impl std::ops::Deref for TemporaryPath {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.0
    }
}

impl Drop for TemporaryPath {
    fn drop(&mut self) {
        _ = disk().remove_file(&self.0);
    }
}

/// The host's disk.
pub fn disk() -> &'static dyn Disk {
    host()
}

/// Whether anything is at `path`. A failure to look is an error, and not a "no".
pub fn exists(path: &Path) -> io::Result<bool> {
    match disk().kind(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        kind => kind.map(|_| true),
    }
}

/// The length of a regular file, or 0 for anything else.
pub fn length(path: &Path) -> io::Result<u64> {
    Ok(if let Kind::File(length) = disk().kind(path)? { length } else { 0 })
}

/// The whole of a file.
pub fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut contents = vec![0; length(path)? as usize];
    File::open(path, Access::Read)?.read_exact_at(&mut contents, 0)?;
    Ok(contents)
}

/// Makes a file's contents or a directory's names durable.
pub fn sync(path: &Path) -> io::Result<()> {
    File::open(path, Access::Read)?.sync_all()
}

/// The bytes of all files below `path`. What cannot be read counts as nothing.
pub fn length_below(path: &Path) -> u64 {
    match disk().kind(path) {
        Ok(Kind::File(length)) => length,
        _ => disk().list(path).unwrap_or_default().iter().map(|name| length_below(&path.join(name))).sum(),
    }
}

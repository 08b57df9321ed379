//! What all of zabra's files have in common: a sealed header and durable renames.

use std::io::{self, Write};
use std::path::Path;

use xxhash_rust::xxh3::xxh3_64;
use zabra_host::fs::{self, Access, File, Kind, disk};

use crate::error::At;
use crate::{FORMAT_VERSION, StoreError};

/// Says what kind of file this is.
pub(crate) type Magic = [u8; 8];

/// What sealing adds to a body: magic, version and checksum.
pub(crate) const SEAL_BYTES: usize = 8 + 4 + 8;

/// Wraps `body` in a magic, the format version and a checksum. This layout never changes, so that every
/// release can tell a newer file from a damaged one.
pub(crate) fn seal(magic: &Magic, body: &[u8]) -> Vec<u8> {
    let mut sealed = [magic.as_slice(), &FORMAT_VERSION.to_le_bytes(), body].concat();
    sealed.extend(xxh3_64(&sealed).to_le_bytes());
    sealed
}

/// The body that [`seal`] wrapped.
pub(crate) fn unseal<'a>(magic: &Magic, sealed: &'a [u8], path: &Path) -> Result<&'a [u8], StoreError> {
    let parts = sealed.split_last_chunk().and_then(|(covered, checksum)| {
        let (version, body) = covered.strip_prefix(magic)?.split_first_chunk()?;
        (xxh3_64(covered) == u64::from_le_bytes(*checksum)).then_some((u32::from_le_bytes(*version), body))
    });
    match parts {
        Some((..=FORMAT_VERSION, body)) => Ok(body),
        Some((version, _)) => {
            Err(StoreError::TooNew { path: path.to_owned(), version, latest: FORMAT_VERSION })
        }
        None => Err(StoreError::damaged(path, "its header is not zabra's or fails its checksum")),
    }
}

pub(crate) fn exists(path: &Path) -> Result<bool, StoreError> {
    fs::exists(path).at(path)
}

/// Creates a directory for its owner only, and any missing parents, durably.
pub(crate) fn create_private_directory(path: &Path) -> Result<(), StoreError> {
    if !exists(parent_of(path))? {
        create_private_directory(parent_of(path))?;
    }
    disk().create_directory(path).at(path)?;
    // Even if it was there: the run that made it may have failed to sync its name.
    sync_parent(path)
}

fn parent_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Makes it durable that `path` exists, or that it does not.
pub(crate) fn sync_parent(path: &Path) -> Result<(), StoreError> {
    sync_directory(parent_of(path))
}

pub(crate) fn sync_directory(path: &Path) -> Result<(), StoreError> {
    fs::sync(path).at(path)
}

/// Gives `path` these contents, durably. A crash leaves the old file or the new one.
pub(crate) fn write_atomically(path: &Path, contents: &[u8]) -> Result<File, StoreError> {
    let draft = path.with_extension("new");
    let mut file = File::open(&draft, Access::Replace).at(&draft)?;
    file.write_all(contents).and_then(|()| file.sync_all()).at(&draft)?;
    rename_durably(&draft, path)?;
    Ok(file)
}

pub(crate) fn rename_durably(from: &Path, to: &Path) -> Result<(), StoreError> {
    disk().rename(from, to).at(to)?;
    sync_parent(to)
}

/// Syncs a file, or a directory and all in it.
pub(crate) fn sync_recursively(path: &Path) -> Result<(), StoreError> {
    if disk().kind(path).at(path)? == Kind::Directory {
        disk().list(path).at(path)?.iter().try_for_each(|name| sync_recursively(&path.join(name)))?;
    }
    fs::sync(path).at(path)
}

/// Turns "not found" into `None`.
pub(crate) fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

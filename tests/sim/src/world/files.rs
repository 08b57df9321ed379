//! What a disk holds: both what a process sees, and what would be left after a power cut.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use super::random;

/// A power cut keeps or loses each of these by itself.
const SECTOR_BYTES: usize = 512;

pub(super) type Inode = Arc<Mutex<Contents>>;

#[derive(Clone)]
pub(super) enum Contents {
    File(FileContents),
    Directory(Versions<BTreeMap<OsString, Inode>>),
    /// Stands in for sled, which recovers to some state since its last flush.
    Table(Versions<BTreeMap<Vec<u8>, Bytes>>),
}

/// The state at the last sync, and each one since.
#[derive(Clone)]
pub(super) struct Versions<T>(Vec<T>);

impl<T: Default> Default for Versions<T> {
    fn default() -> Self {
        Self(vec![T::default()])
    }
}

impl<T: Clone> Versions<T> {
    pub(super) fn current(&self) -> &T {
        &self.0[self.0.len() - 1]
    }

    pub(super) fn change<R>(&mut self, change: impl FnOnce(&mut T) -> R) -> R {
        let mut next = self.current().clone();
        let result = change(&mut next);
        self.0.push(next);
        result
    }

    fn keep(&mut self, version: usize) {
        self.0 = vec![self.0.swap_remove(version)];
    }

    fn sync(&mut self) {
        self.keep(self.0.len() - 1);
    }

    fn lose_power(&mut self) {
        self.keep(random(|random| random.usize(..self.0.len())));
    }
}

#[derive(Clone, Default)]
pub(super) struct FileContents {
    /// What reads see.
    pub(super) cached: Vec<u8>,
    stored: Vec<u8>,
    dirty: Vec<Range<usize>>,
    pub(super) is_locked: bool,
}

impl FileContents {
    pub(super) fn write(&mut self, bytes: &[u8], offset: usize) {
        let end = offset + bytes.len();
        self.cached.resize(self.cached.len().max(end), 0);
        self.cached[offset..end].copy_from_slice(bytes);
        self.dirty.push(offset / SECTOR_BYTES * SECTOR_BYTES..end.next_multiple_of(SECTOR_BYTES));
    }

    pub(super) fn set_len(&mut self, length: usize) {
        self.cached.resize(length, 0);
        self.stored.truncate(length);
    }

    /// Takes every dirty sector for clean, and stores those that `reaches_disk` chooses.
    fn write_back(&mut self, mut reaches_disk: impl FnMut() -> bool) {
        self.stored.resize(self.cached.len(), 0);
        for range in self.dirty.drain(..) {
            for start in (range.start..range.end.min(self.cached.len()))
                .step_by(SECTOR_BYTES)
                .filter(|_| reaches_disk())
            {
                let sector = start..self.cached.len().min(start + SECTOR_BYTES);
                self.stored[sector.clone()].copy_from_slice(&self.cached[sector]);
            }
        }
    }

    fn lose_power(&mut self) {
        let (length, odds) = (self.stored.len(), random(|random| random.u8(..=4)));
        self.write_back(|| random(|random| random.u8(..4) < odds));
        if random(|random| random.bool()) {
            self.stored.truncate(length);
        }
        self.cached = self.stored.clone();
    }
}

impl Contents {
    pub(super) fn into_inode(self) -> Inode {
        Arc::new(Mutex::new(self))
    }

    pub(super) fn sync(&mut self) {
        match self {
            Self::File(file) => file.write_back(|| true),
            Self::Directory(names) => names.sync(),
            Self::Table(values) => values.sync(),
        }
    }

    /// As Linux does, this takes the pages for clean although they have not been written.
    pub(super) fn fail_to_sync(&mut self) {
        if let Self::File(file) = self {
            file.write_back(|| false);
        }
    }

    /// Unlocks every file, and if the power is gone, loses some of what is not synced.
    pub(super) fn release(&mut self, loses_power: bool) {
        match self {
            Self::File(file) if loses_power => file.lose_power(),
            Self::Directory(names) if loses_power => names.lose_power(),
            Self::Table(values) if loses_power => values.lose_power(),
            _ => {}
        }
        match self {
            Self::File(file) => file.is_locked = false,
            Self::Directory(names) => {
                names.current().values().for_each(|inode| inode.lock().release(loses_power))
            }
            Self::Table(_) => {}
        }
    }

    /// A copy that shares nothing, with all of it synced.
    pub(super) fn copy(&self) -> Self {
        match self {
            Self::File(FileContents { cached, .. }) => Self::File(FileContents {
                cached: cached.clone(),
                stored: cached.clone(),
                ..FileContents::default()
            }),
            Self::Directory(names) => {
                let copies = names
                    .current()
                    .iter()
                    .map(|(name, inode)| (name.clone(), inode.lock().copy().into_inode()));
                Self::Directory(Versions(vec![copies.collect()]))
            }
            Self::Table(values) => Self::Table(Versions(vec![values.current().clone()])),
        }
    }

    pub(super) fn bytes(&self) -> usize {
        match self {
            Self::File(file) => file.cached.len(),
            Self::Directory(names) => names.current().values().map(|inode| inode.lock().bytes()).sum(),
            Self::Table(values) => values.current().values().map(Bytes::len).sum(),
        }
    }

    /// Flips one bit of one file or value, often near its end, where the newest writes are.
    pub(super) fn flip_a_bit(&mut self) {
        let flip = |bytes: &mut [u8]| {
            let Some(last) = bytes.iter().rposition(|&byte| byte != 0) else { return };
            let span = if random(|random| random.bool()) { last } else { last.min(2000) };
            random(|random| bytes[last - random.usize(..=span)] ^= 1 << random.u8(..8));
        };
        match self {
            Self::File(file) => {
                flip(&mut file.cached);
                file.stored = file.cached.clone();
            }
            Self::Directory(names) => {
                if let Some(inode) = random(|random| random.choice(names.current().values())) {
                    inode.lock().flip_a_bit();
                }
            }
            Self::Table(values) => {
                values.change(|values| {
                    let Some(value) = random(|random| random.choice(values.values_mut())) else { return };
                    let mut bytes = value.to_vec();
                    flip(&mut bytes);
                    *value = bytes.into();
                });
                values.sync();
            }
        }
    }
}

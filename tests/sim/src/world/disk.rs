//! Each machine's disk: the calls that a process makes, and the faults that strike them.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::Bytes;
use zabra_host::fs::{Access, Descriptor, Disk, Kind, Space, Table};

use super::executor::{current_machine, wait};
use super::files::{Contents, FileContents, Inode, Versions};
use super::machine::{self, MACHINES, MachineId};
use super::{Simulated, memory, random};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    Read,
    Write,
    Sync,
}

/// What becomes of a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mishap {
    /// The next call of this kind fails.
    Error(Call),
    Crash,
    PowerCut,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Condition {
    pub is_hung: bool,
    /// What each piece of work takes longer.
    pub delay: Duration,
    pub is_full: bool,
    pub is_nearly_full: bool,
    /// A mishap, and how many calls succeed before it.
    pub armed: Option<(Mishap, u32)>,
}

/// All that a disk holds.
pub struct Image(Contents);

impl Default for Image {
    fn default() -> Self {
        Self(Contents::Directory(Versions::default()))
    }
}

thread_local! {
    static ROOTS: [Inode; MACHINES] = std::array::from_fn(|_| Image::default().0.into_inode());
    static CONDITIONS: RefCell<[Condition; MACHINES]> = RefCell::default();
}

pub fn change<T>(machine: MachineId, change: impl FnOnce(&mut Condition) -> T) -> T {
    CONDITIONS.with_borrow_mut(|conditions| change(&mut conditions[machine]))
}

fn root(machine: MachineId) -> Inode {
    ROOTS.with(|roots| roots[machine].clone())
}

pub fn copy(machine: MachineId) -> Image {
    Image(root(machine).lock().copy())
}

pub fn replace(machine: MachineId, image: Image) {
    *root(machine).lock() = image.0;
}

/// The size of all at or below `path`.
pub fn bytes(machine: MachineId, path: &Path) -> usize {
    find(machine, path).map_or(0, |inode| inode.lock().bytes())
}

/// The paths in a directory.
pub fn list(machine: MachineId, directory: &Path) -> Vec<PathBuf> {
    let paths = |inode| {
        with_names(&inode, |names| Ok(names.current().keys().map(|name| directory.join(name)).collect()))
    };
    find(machine, directory).and_then(paths).unwrap_or_default()
}

/// What a file holds.
pub fn read(machine: MachineId, path: &Path) -> Option<Vec<u8>> {
    if let Contents::File(file) = &*find(machine, path).ok()?.lock() {
        Some(file.cached.clone())
    } else {
        None
    }
}

/// Puts a file on a disk for good, with the directories that lead to it.
pub fn put(machine: MachineId, path: &Path, bytes: &[u8]) {
    let descend = |directory: Inode, name: &OsStr| {
        let child = with_names(&directory, |names| {
            Ok(names.change(|names| {
                names.entry(name.to_owned()).or_insert_with(|| Image::default().0.into_inode()).clone()
            }))
        });
        directory.lock().sync();
        child.expect("a directory")
    };
    let mut file = FileContents::default();
    file.write(bytes, 0);
    *path.iter().skip(1).fold(root(machine), descend).lock() = Contents::File(file).copy();
}

/// Flips one bit at or below `path`.
pub fn flip_a_bit(machine: MachineId, path: &Path) {
    find(machine, path).into_iter().for_each(|inode| inode.lock().flip_a_bit());
}

pub(super) fn release(machine: MachineId, loses_power: bool) {
    root(machine).lock().release(loses_power);
}

/// Waits as long as the calling machine's disk takes over some work.
pub(super) async fn take_time() {
    let longest_us = if random(|random| random.u8(..50)) == 0 { 30_000 } else { 2000 };
    wait(Duration::from_micros(random(|random| random.u64(100..longest_us)))).await;
    wait(change(current_machine(), |condition| condition.delay)).await;
    while change(current_machine(), |condition| condition.is_hung) {
        wait(Duration::from_millis(50)).await;
    }
}

/// Makes one call, unless a fault strikes it.
fn attempt<T>(call: Call, work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    let id = current_machine();
    let (mishap, is_full) = change(id, |condition| {
        let is_due = |(mishap, calls_left): &mut (Mishap, u32)| {
            let counts = !matches!(mishap, Mishap::Error(other) if *other != call);
            counts && std::mem::replace(calls_left, calls_left.saturating_sub(1)) == 0
        };
        (condition.armed.take_if(is_due).map(|(mishap, _)| mishap), condition.is_full)
    });
    if matches!(mishap, Some(Mishap::Crash | Mishap::PowerCut)) && !machine::get(id).is_dead {
        machine::die(id, mishap == Some(Mishap::PowerCut));
    }
    if mishap.is_some() || machine::get(id).is_dead {
        return Err(io::Error::from_raw_os_error(libc::EIO));
    }
    if is_full && call == Call::Write {
        return Err(io::Error::from_raw_os_error(libc::ENOSPC));
    }
    memory::uncharged(work)
}

fn with_names<T>(
    directory: &Inode,
    work: impl FnOnce(&mut Versions<BTreeMap<OsString, Inode>>) -> io::Result<T>,
) -> io::Result<T> {
    match &mut *directory.lock() {
        Contents::Directory(names) => work(names),
        _ => Err(ErrorKind::NotADirectory.into()),
    }
}

fn find(machine: MachineId, path: &Path) -> io::Result<Inode> {
    path.iter().skip(1).try_fold(root(machine), |directory, name| {
        with_names(&directory, |names| {
            names.current().get(name).cloned().ok_or_else(|| ErrorKind::NotFound.into())
        })
    })
}

/// Changes the directory that `path` is in. `change` is given the last name of `path`.
fn edit<T>(
    path: &Path,
    change: impl FnOnce(&mut BTreeMap<OsString, Inode>, OsString) -> io::Result<T>,
) -> io::Result<T> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::InvalidInput)?;
    let directory = find(current_machine(), parent)?;
    with_names(&directory, |names| names.change(|names| change(names, name.to_owned())))
}

fn find_or_create(path: &Path, contents: Contents) -> io::Result<Inode> {
    find(current_machine(), path).or_else(|_| {
        attempt(Call::Write, || {
            edit(path, |names, name| Ok(names.entry(name).or_insert(contents.into_inode()).clone()))
        })
    })
}

impl Disk for Simulated {
    fn open(&self, path: &Path, access: Access) -> io::Result<Box<dyn Descriptor>> {
        let inode = match access {
            Access::Read | Access::Write => find(current_machine(), path)?,
            Access::Create | Access::Replace => find_or_create(path, Contents::File(Default::default()))?,
        };
        let file = OpenFile { inode, position: 0 };
        if access == Access::Replace {
            file.set_len(0)?;
        }
        Ok(Box::new(file))
    }

    fn kind(&self, path: &Path) -> io::Result<Kind> {
        attempt(Call::Read, || {
            Ok(match &*find(current_machine(), path)?.lock() {
                Contents::Directory(_) => Kind::Directory,
                contents => Kind::File(contents.bytes() as u64),
            })
        })
    }

    /// The simulated disk keeps no times.
    fn modified_ms(&self, path: &Path) -> io::Result<i64> {
        self.kind(path).map(|_| 0)
    }

    fn is_link(&self, _path: &Path) -> bool {
        false
    }

    fn canonicalize(&self, path: &Path) -> io::Result<PathBuf> {
        Ok(path.to_owned())
    }

    fn list(&self, directory: &Path) -> io::Result<Vec<OsString>> {
        attempt(Call::Read, || {
            with_names(&find(current_machine(), directory)?, |names| {
                Ok(names.current().keys().cloned().collect())
            })
        })
    }

    fn create_directory(&self, path: &Path) -> io::Result<()> {
        find_or_create(path, Image::default().0).map(drop)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let new_name =
            to.file_name().filter(|_| from.parent() == to.parent()).ok_or(ErrorKind::CrossesDevices)?;
        let rename = |names: &mut BTreeMap<OsString, Inode>, name| {
            let inode = names.remove(&name).ok_or(ErrorKind::NotFound)?;
            names.insert(new_name.to_owned(), inode);
            Ok(())
        };
        attempt(Call::Write, || edit(from, rename))
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        attempt(Call::Write, || {
            edit(path, |names, name| names.remove(&name).map(drop).ok_or(ErrorKind::NotFound.into()))
        })
    }

    fn remove_directory(&self, path: &Path) -> io::Result<()> {
        self.remove_file(path)
    }

    fn space(&self, _: &Path) -> io::Result<Space> {
        let is_nearly_full = change(current_machine(), |condition| condition.is_nearly_full);
        Ok(Space { free_bytes: if is_nearly_full { 64 << 20 } else { 1 << 40 }, total_bytes: 1 << 40 })
    }

    fn table(&self, directory: &Path) -> Option<Box<dyn Table>> {
        Some(Box::new(OpenTable(directory.join("table"))))
    }
}

struct OpenFile {
    inode: Inode,
    position: usize,
}

impl OpenFile {
    fn with<T>(&self, call: Call, work: impl FnOnce(&mut FileContents) -> io::Result<T>) -> io::Result<T> {
        attempt(call, || match &mut *self.inode.lock() {
            Contents::File(file) => work(file),
            _ => Err(ErrorKind::IsADirectory.into()),
        })
    }
}

fn sync(inode: &Inode) -> io::Result<()> {
    let synced = attempt(Call::Sync, || {
        inode.lock().sync();
        Ok(())
    });
    if synced.is_err() && !machine::get(current_machine()).is_dead {
        memory::uncharged(|| inode.lock().fail_to_sync());
    }
    synced
}

impl Descriptor for OpenFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length =
            self.with(Call::Read, |file| io::Read::read(&mut &file.cached[self.position..], buffer))?;
        self.position += length;
        Ok(length)
    }

    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.with(Call::Read, |file| {
            io::Read::read_exact(&mut file.cached.get(offset as usize..).unwrap_or_default(), buffer)
        })
    }

    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.with(Call::Write, |file| {
            file.write(bytes, offset as usize);
            Ok(())
        })
    }

    fn set_len(&self, length: u64) -> io::Result<()> {
        self.with(Call::Write, |file| {
            file.set_len(length as usize);
            Ok(())
        })
    }

    fn sync_data(&self) -> io::Result<()> {
        sync(&self.inode)
    }

    fn sync_all(&self) -> io::Result<()> {
        sync(&self.inode)
    }

    fn try_lock(&self) -> io::Result<bool> {
        // Only sled locks a directory, and what stands in for it does not.
        if matches!(*self.inode.lock(), Contents::Directory(_)) {
            return Ok(true);
        }
        self.with(Call::Read, |file| Ok(!std::mem::replace(&mut file.is_locked, true)))
    }

    fn unlock(&self) -> io::Result<()> {
        self.inode.lock().release(false);
        Ok(())
    }
}

struct OpenTable(PathBuf);

impl OpenTable {
    fn inode(&self) -> io::Result<Inode> {
        find_or_create(&self.0, Contents::Table(Versions::default()))
    }

    fn with<T>(
        &self,
        call: Call,
        work: impl FnOnce(&mut Versions<BTreeMap<Vec<u8>, Bytes>>) -> T,
    ) -> io::Result<T> {
        let inode = self.inode()?;
        attempt(call, || match &mut *inode.lock() {
            Contents::Table(values) => Ok(work(values)),
            _ => Err(ErrorKind::InvalidData.into()),
        })
    }
}

impl Table for OpenTable {
    fn get(&self, key: &[u8]) -> io::Result<Option<Bytes>> {
        self.with(Call::Read, |values| values.current().get(key).cloned())
    }

    fn insert(&self, key: &[u8], value: &[u8]) -> io::Result<()> {
        self.with(Call::Write, |values| {
            drop(values.change(|values| values.insert(key.to_vec(), Bytes::copy_from_slice(value))))
        })
    }

    fn flush(&self) -> io::Result<()> {
        sync(&self.inode()?)
    }
}

//! Reads ZooKeeper's snapshots and logs, from 3.4 to 3.9, into a zabra tree. It never writes to them.
//!
//! A snapshot is taken while writes go on, so it is not a state that ever existed. It becomes one when the
//! log from its starting point is laid over it, each record as a plain assignment.

mod draft;
mod input;
mod log;
mod password;
mod snapshot;

use std::path::{Path, PathBuf};

use zabra_host::fs::{self, disk};
use zabra_tree::Tree;
use zabra_types::Zxid;

use crate::draft::Draft;
pub use crate::draft::LeftOut;
use crate::input::Fault;

/// Why ZooKeeper's data cannot be imported.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot import {}: {detail}", path.display())]
pub struct ImportError {
    /// The file or directory.
    pub path: PathBuf,
    /// What is wrong with it.
    pub detail: String,
    /// Whether the disk has failed or access was denied, which says nothing about what the files hold.
    pub is_of_the_disk: bool,
}

fn error_in(path: &Path, detail: impl ToString) -> ImportError {
    ImportError { path: path.to_owned(), detail: detail.to_string(), is_of_the_disk: false }
}

fn fault_in(path: &Path, fault: impl Into<Fault>) -> ImportError {
    let fault = fault.into();
    ImportError { is_of_the_disk: matches!(fault, Fault::Disk(_)), ..error_in(path, fault) }
}

fn exists(path: &Path) -> Result<bool, ImportError> {
    fs::exists(path).map_err(|error| fault_in(path, error))
}

/// What a ZooKeeper server held.
pub struct Imported {
    /// Its znodes and sessions. The zxid is one that the ensemble has not gone beyond.
    pub tree: Tree,
    /// The last transaction in it.
    pub last_zxid: Zxid,
    /// When the last transaction in its logs was made, in milliseconds since 1970, or 0.
    pub last_time_ms: i64,
    /// How advanced it is, by the measure that ZooKeeper's own election uses.
    pub rank: Zxid,
    /// The files that were read, in order.
    pub files: Vec<PathBuf>,
    /// The znodes that are not in the tree.
    pub left_out: Vec<LeftOut>,
}

/// A snapshot or log, with the zxid in its name.
type Named = (Zxid, PathBuf);

/// The snapshots and logs of one ZooKeeper server.
#[derive(Clone, Debug)]
pub struct Source {
    snapshot_dir: PathBuf,
    log_dir: PathBuf,
    snapshots: Vec<Named>,
    logs: Vec<Named>,
}

/// The files called `<kind>.<hex zxid>`, perhaps with a suffix for compression, in order.
fn list(directory: &Path, kind: &str) -> Result<Vec<Named>, ImportError> {
    let mut named = Vec::new();
    if exists(directory)? {
        for name in disk().list(directory).map_err(|error| fault_in(directory, error))? {
            let path = directory.join(name);
            let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
            if let [prefix, hex] | [prefix, hex, "gz" | "snappy"] = name.split('.').collect::<Vec<&str>>()[..]
                && prefix == kind
                && let Ok(zxid) = Zxid::from_str_radix(hex, 16)
                && (0..Zxid::MAX).contains(&zxid)
            {
                named.push((zxid, path));
            }
        }
    }
    named.sort();
    Ok(named)
}

impl Source {
    /// Looks in the `version-2` of a `dataDir` and a `dataLogDir`. `None` if there is nothing to import.
    pub fn find(data_dir: &Path, log_dir: &Path) -> Result<Option<Self>, ImportError> {
        let (snapshot_dir, log_dir) = (data_dir.join("version-2"), log_dir.join("version-2"));
        let (snapshots, logs) = (list(&snapshot_dir, "snapshot")?, list(&log_dir, "log")?);
        // Either would mean that the directories are not those that ZooKeeper ran with.
        for (directory, kind, found) in [(&snapshot_dir, "log", &logs), (&log_dir, "snapshot", &snapshots)] {
            if found.is_empty() && !list(directory, kind)?.is_empty() {
                return Err(error_in(
                    directory,
                    format!("it has {kind} files; check dataDir and dataLogDir"),
                ));
            }
        }
        Ok((!snapshots.is_empty() || !logs.is_empty()).then_some(Self {
            snapshot_dir,
            log_dir,
            snapshots,
            logs,
        }))
    }

    /// Every snapshot and log.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.snapshots.iter().chain(&self.logs).map(|(_, path)| path.as_path())
    }

    /// Reads it all. `progress` is told the bytes read so far and in all.
    pub fn read(&self, mut progress: impl FnMut(u64, u64)) -> Result<Imported, ImportError> {
        let size = |path: &Path| fs::length(path).unwrap_or(0);
        let total_from = |(zxid, path): &Named| {
            size(path) + self.logs_after(*zxid).iter().map(|(_, log)| size(log)).sum::<u64>()
        };
        let (mut draft, mut files) = (Draft::new(), Vec::new());
        for named @ (zxid, path) in self.snapshots.iter().rev() {
            let total = total_from(named);
            match snapshot::read(path, *zxid, &mut |done| progress(done, total)) {
                Ok(read) => {
                    (draft, files) = (read, vec![path.clone()]);
                    break;
                }
                // ZooKeeper was killed while writing it. The logs must then reach back to the one before.
                Err(Fault::EndsEarly) => {}
                Err(fault) => return Err(fault_in(path, fault)),
            }
        }

        if files.is_empty() {
            self.require_whole_history()?;
        }

        let (logs, mut done) =
            (self.logs_after(draft.zxid), files.iter().map(|path| size(path)).sum::<u64>());
        let total = done + logs.iter().map(|(_, path)| size(path)).sum::<u64>();
        for (_, path) in logs {
            log::replay(path, &mut draft).map_err(|fault| fault_in(path, fault))?;
            done += size(path);
            progress(done, total);
            files.push(path.clone());
        }
        // A snapshot, even an unfinished one, shows how far the server had come.
        if let Some((zxid, path)) = self.snapshots.last()
            && let reached = draft.newest_zxid().max(if *zxid as u32 == 0 { 0 } else { *zxid })
            && reached > draft.zxid
        {
            let detail = format!(
                "it reaches zxid {reached:#x}, but the logs in {} end at {:#x}",
                self.log_dir.display(),
                draft.zxid
            );
            return Err(error_in(path, detail));
        }
        // ZooKeeper keeps the log from before its oldest snapshot, and starts none before its first write.
        if let Some((_, path)) = self.snapshots.last().filter(|(zxid, _)| self.logs.is_empty() && *zxid == 0)
            && self.log_dir != self.snapshot_dir
            && !exists(&self.log_dir)?
        {
            return Err(error_in(path, format!("{} is missing; check dataLogDir", self.log_dir.display())));
        }

        let (last_zxid, last_time_ms) = (draft.zxid, draft.time_ms);
        let rank = last_zxid.max(self.epoch("currentEpoch")? << 32);
        let built = draft.into_tree(rank.max(self.epoch("acceptedEpoch")? << 32));
        let (tree, left_out) = built.map_err(|detail| error_in(&self.snapshot_dir, detail))?;
        Ok(Imported { tree, last_zxid, last_time_ms, rank, files, left_out })
    }

    /// Without a snapshot, the logs must begin with the first write ever. The start of a later epoch would
    /// otherwise pass for that.
    fn require_whole_history(&self) -> Result<(), ImportError> {
        match (self.logs.first(), self.snapshots.last()) {
            (Some((first, path)), _) if *first >> 32 > 1 => Err(error_in(
                path,
                format!("{} has no whole snapshot of what came before it", self.snapshot_dir.display()),
            )),
            (None, Some((1.., path))) => Err(error_in(path, Fault::EndsEarly)),
            _ => Ok(()),
        }
    }

    /// The logs that can hold a transaction after `zxid`.
    fn logs_after(&self, zxid: Zxid) -> &[Named] {
        &self.logs[self.logs.iter().rposition(|(first, _)| *first <= zxid + 1).unwrap_or(0)..]
    }

    /// The number in one of the files that only members of an ensemble have, or 0.
    fn epoch(&self, name: &str) -> Result<i64, ImportError> {
        let path = self.snapshot_dir.join(name);
        if !exists(&path)? {
            return Ok(0);
        }
        let text = fs::read(&path).map_err(|error| fault_in(&path, error))?;
        let epoch = String::from_utf8_lossy(&text)
            .trim()
            .parse::<i64>()
            .ok()
            .filter(|epoch| (0..i64::from(i32::MAX)).contains(epoch));
        epoch.ok_or_else(|| error_in(&path, "it does not hold an epoch"))
    }
}

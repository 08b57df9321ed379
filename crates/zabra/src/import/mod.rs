//! Taking over from a ZooKeeper server.

mod marker;

use std::path::{Path, PathBuf};
use std::time::Duration;

use zabra_consensus::{Config, Failure};
use zabra_host::entropy::random_id;
use zabra_host::time::Instant;
pub use zabra_import::LeftOut;
use zabra_import::{ImportError, Source};
use zabra_proto::Head;
use zabra_store::{DataDirectory, StoreError, snapshot};

use self::marker::Marker;
use crate::seed::save_seed;
use crate::{Contents, NodeError, NodeErrorKind, Zxid};

const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);

/// What a node would import from a ZooKeeper server's files.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ImportReport {
    /// What they hold.
    pub contents: Contents,
    /// The snapshot and logs that it comes from.
    pub files: Vec<PathBuf>,
    /// The znodes in those files that would not be imported.
    pub left_out: Vec<LeftOut>,
    /// Whether a node has imported them before, and so would not again.
    pub is_stale: bool,
    /// Whether ZooKeeper has written to them since then, so that a node would refuse to start.
    pub has_changed: bool,
}

fn unreadable(error: ImportError) -> NodeError {
    NodeError::new(if error.is_of_the_disk { NodeErrorKind::Disk } else { NodeErrorKind::Damaged }, error)
}

/// `None` if the files are damaged. A failure of the disk is an error, since the next attempt may read them.
fn unless_damaged<T>(read: Result<T, ImportError>) -> Result<Option<T>, NodeError> {
    match read {
        Err(error) if error.is_of_the_disk => Err(unreadable(error)),
        read => Ok(read.ok()),
    }
}

/// Reads a ZooKeeper server's `dataDir` and `dataLogDir` as a node would, and changes nothing. This blocks.
/// `progress` is told the bytes read so far and in all.
pub fn check_import(
    data_dir: &Path,
    log_dir: &Path,
    progress: impl FnMut(u64, u64),
) -> Result<ImportReport, NodeError> {
    let nothing = || {
        NodeError::configuration(format!("{} holds no ZooKeeper data", data_dir.join("version-2").display()))
    };
    let imported = Source::find(data_dir, log_dir)
        .map_err(unreadable)?
        .ok_or_else(nothing)?
        .read(progress)
        .map_err(unreadable)?;
    let contents = Contents { zxid: imported.last_zxid, ..Contents::of(&imported.tree) };
    let marker = Marker::read(data_dir)?;
    let has_changed = marker.as_ref().is_some_and(|marker| !marker.has_seen(&imported));
    Ok(ImportReport {
        contents,
        files: imported.files,
        left_out: imported.left_out,
        is_stale: marker.is_some(),
        has_changed,
    })
}

fn stored(error: StoreError) -> NodeError {
    NodeError::from_failure(Failure::Store(error))
}

/// Turns ZooKeeper's data into this member's seed, if the member is blank and has never done so. It fails if
/// ZooKeeper's files hold writes that this member's own data would hide.
pub(crate) fn import_if_due(config: &Config, directory: &DataDirectory) -> Result<(), NodeError> {
    let has_seed = directory.has_seed().map_err(stored)?;
    let is_empty = directory.is_blank().map_err(stored)? && !has_seed;
    let marker = Marker::read(&config.data_dir)?;
    let source = match Source::find(&config.data_dir, &config.log_dir) {
        Err(error) if is_empty && marker.is_none() => return Err(unreadable(error)),
        // Files that cannot even be listed are what is left after part of `version-2` has been deleted.
        found => unless_damaged(found)?.flatten(),
    };
    match (&marker, &source) {
        (_, None) => {}
        (Some(marker), Some(source)) => require_unchanged(config, marker, source)?,
        (None, Some(source)) if is_empty => {
            let last_zxid = import(config, directory, source)?;
            Marker::write(&config.data_dir, source, Some(last_zxid))?;
        }
        // An operator has chosen the seed over these files, or the member stopped just after importing them.
        (None, Some(source)) if has_seed => {
            let (seed, _pages) = snapshot::open(&directory.seed_path()).map_err(stored)?;
            let found = unless_damaged(source.read(|_, _| {}))?;
            let is_chosen = seed.needs_epoch;
            if !is_chosen && found.as_ref().is_some_and(|found| found.rank != seed.zxid) {
                return Err(two_histories(config));
            }
            Marker::write(&config.data_dir, source, found.map(|found| found.last_zxid))?;
        }
        (None, Some(source)) => {
            if unless_damaged(source.read(|_, _| {}))?.is_none_or(|found| found.last_zxid != 0) {
                return Err(two_histories(config));
            }
        }
    }
    if marker.is_some() && is_empty {
        // Its emptiness is a loss, and no reason to start an empty ensemble.
        directory.abandon(config.id, random_id()).map_err(stored)?;
    }
    Ok(())
}

fn require_unchanged(config: &Config, marker: &Marker, source: &Source) -> Result<(), NodeError> {
    if marker.knows_every_file_of(source)? {
        // The time of a file is too weak a witness to go on relying on, since copying changes it.
        if marker.has_only_its_time() {
            let last_zxid = unless_damaged(source.read(|_, _| {}))?.map(|found| found.last_zxid);
            Marker::write(&config.data_dir, source, last_zxid)?;
        }
        return Ok(());
    }
    let found = unless_damaged(source.read(|_, _| {}))?.filter(|found| marker.has_seen(found));
    let found = found.ok_or_else(|| two_histories(config))?;
    Marker::write(&config.data_dir, source, Some(found.last_zxid))
}

/// Only the operator can know which of the two is wanted, and either choice gives up the other's writes.
fn two_histories(config: &Config) -> NodeError {
    let in_both = |name: &str| {
        let mut paths = vec![config.data_dir.join(name).display().to_string()];
        paths.extend(
            (config.log_dir != config.data_dir).then(|| config.log_dir.join(name).display().to_string()),
        );
        paths.join(" and ")
    };
    NodeError::configuration(format!(
        "version-2 has changed: ZooKeeper has written what zabra has not imported. To import it again, move away {}, \
         with {}, on every member. To go on from zabra's own data instead, move away {}",
        in_both("zabra"),
        marker::path(&config.data_dir).display(),
        in_both("version-2"),
    ))
}

/// Returns the last write that was imported.
fn import(config: &Config, directory: &DataDirectory, source: &Source) -> Result<Zxid, NodeError> {
    tracing::info!("importing ZooKeeper's data from {}", config.data_dir.join("version-2").display());
    let mut last_report = Instant::now();
    let report = |done: u64, total: u64| {
        if last_report.elapsed() >= PROGRESS_INTERVAL {
            last_report = Instant::now();
            tracing::info!("imported {}% of {} MiB", 100 * done / total.max(1), total >> 20);
        }
    };
    let imported = source.read(report).map_err(unreadable)?;
    let Contents { znodes, sessions, .. } = Contents::of(&imported.tree);
    tracing::info!("read {znodes} znodes and {sessions} sessions, up to zxid {:#x}", imported.last_zxid);
    for LeftOut { path, reason, .. } in &imported.left_out {
        tracing::warn!("{path:?} is not imported: {reason}");
    }
    let head = Head { zxid: imported.rank, ..Head::default() };
    save_seed(directory, imported.tree, head).map_err(NodeError::from_failure)?;
    Ok(imported.last_zxid)
}

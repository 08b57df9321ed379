//! Taking over from a ZooKeeper server.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use zabra_consensus::{Config, Failure, random_id};
use zabra_import::{ImportError, Source};
use zabra_store::DataDirectory;

use crate::seeding::save_seed;
use crate::{Contents, NodeError, NodeErrorKind};

/// Lies beside `zabra/` and not in it, so that it outlives the loss of that.
const MARKER_NAME: &str = "zabra-imported";

const MARKER_TEXT: &str = "format=1\nzabra has imported version-2, which is stale from now on. \
                           While this file exists it will not import it again.\n";

const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);

/// What a node would import from a ZooKeeper server's files.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ImportReport {
    /// What they hold.
    pub contents: Contents,
    /// The snapshot and logs that it comes from.
    pub files: Vec<PathBuf>,
    /// Whether a node has imported them before, and so would not again.
    pub is_stale: bool,
}

fn damaged(error: ImportError) -> NodeError {
    NodeError::new(NodeErrorKind::Damaged, error)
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
        .map_err(damaged)?
        .ok_or_else(nothing)?
        .read(progress)
        .map_err(damaged)?;
    let contents = Contents { zxid: imported.last_zxid, ..Contents::of(&imported.tree) };
    Ok(ImportReport { contents, files: imported.files, is_stale: data_dir.join(MARKER_NAME).exists() })
}

/// Turns ZooKeeper's data into this member's seed, if the member is blank and has never done so.
pub(crate) fn import_if_due(config: &Config, directory: &DataDirectory) -> Result<(), NodeError> {
    let stored = |error| NodeError::from_failure(Failure::Store(error));
    let (marker, has_seed) = (config.data_dir.join(MARKER_NAME), directory.seed_path().exists());
    let is_blank = directory.is_blank().map_err(stored)?;
    if marker.exists() {
        // Its emptiness is a loss, and no reason to start an empty ensemble.
        let has_lost_its_data = is_blank && !has_seed;
        let start_healing =
            || directory.abandon(config.id, random_id().map_err(NodeError::from_failure)?).map_err(stored);
        return if has_lost_its_data { start_healing() } else { Ok(()) };
    }
    let source = match Source::find(&config.data_dir, &config.log_dir) {
        Ok(Some(source)) => source,
        Err(error) if is_blank && !has_seed => return Err(damaged(error)),
        Ok(None) | Err(_) => return Ok(()),
    };
    if is_blank && !has_seed {
        tracing::info!("importing ZooKeeper's data from {}", config.data_dir.join("version-2").display());
        let mut last_report = Instant::now();
        let report = |done: u64, total: u64| {
            if last_report.elapsed() >= PROGRESS_INTERVAL {
                last_report = Instant::now();
                tracing::info!("imported {}% of {} MiB", 100 * done / total.max(1), total >> 20);
            }
        };
        let imported = source.read(report).map_err(damaged)?;
        let Contents { znodes, sessions, .. } = Contents::of(&imported.tree);
        tracing::info!("read {znodes} znodes and {sessions} sessions, up to zxid {:#x}", imported.last_zxid);
        save_seed(directory, imported.tree, imported.rank).map_err(NodeError::from_failure)?;
    }
    let written = std::fs::write(&marker, MARKER_TEXT).and_then(|()| {
        [&marker, &config.data_dir].map(File::open).into_iter().try_for_each(|file| file?.sync_all())
    });
    written.map_err(|error| NodeError::new(NodeErrorKind::Disk, format!("{}: {error}", marker.display())))
}

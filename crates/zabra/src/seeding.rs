//! Starting a new ensemble from old data: a backup, or what a survivor holds.
//!
//! Both leave a seed in the member's data directory. When all members are up and none belongs to an
//! ensemble, the one with the newest seed founds the next, and the others get the tree from it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use zabra_consensus::{Config, Failure, Machine, Storage, random_bytes, wall_clock_ms};
use zabra_proto::Head;
use zabra_server::Replica;
use zabra_store::records::{decode_tree, encode_tree};
use zabra_store::{DataDirectory, snapshot};
use zabra_tree::{Extent, Tree};

use crate::runner::on_own_thread;
use crate::{Builder, NodeError, Settings, Zxid};

/// Epochs are counted from the seconds since this time, 2025-01-01, which lasts until 2093.
const CLOCK_ORIGIN_S: i64 = 1_735_689_600;

/// Room for the elections of an ensemble that was itself restored a moment ago.
const EPOCH_MARGIN: i64 = 1024;

/// What some old data holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Contents {
    /// The last write in it.
    pub zxid: Zxid,
    /// Its znodes, the built-in ones included.
    pub znodes: usize,
    /// Its sessions.
    pub sessions: usize,
}

impl Contents {
    pub(crate) fn of(tree: &Tree) -> Self {
        Self { zxid: tree.zxid(), znodes: tree.totals().znodes, sessions: tree.totals().sessions }
    }
}

impl Builder {
    /// Prepares this member, whose data directory must be empty, to start a new ensemble from a backup.
    ///
    /// Do it on one voter or on several, then start all members. The new zxids lie above any that the old
    /// ensemble can have reached, so fencing tokens still grow. The backup's sessions cannot be resumed;
    /// their ephemerals go after their timeout. If cancelled, it still completes.
    pub async fn restore(self, backup: impl Into<PathBuf>) -> Result<Contents, NodeError> {
        let (config, backup) = (self.into_plan()?.config, backup.into());
        on_own_thread(async move {
            let directory = DataDirectory::lock(&config.data_dir, &config.log_dir)?;
            directory.require_blank()?;
            plant(&directory, read_backup(&backup)?)
        })
        .await
    }

    /// What this stopped member holds, counting writes that it does not know to be committed. Nothing is
    /// given up.
    pub async fn inspect(self) -> Result<Contents, NodeError> {
        let config = self.into_plan()?.config;
        on_own_thread(async move { Ok(Contents::of(&salvage(&config).await?.1)) }).await
    }

    /// Makes this stopped member leave its ensemble for good, and prepares it to start a new one from what it
    /// holds, as [`restore`](Self::restore) does. It is for when a majority has lost its data.
    ///
    /// Acknowledged writes that had not reached this member are lost, and some that were never acknowledged
    /// may appear. Do it on every survivor, and the newest wins. If cancelled, it still completes.
    pub async fn recover(self) -> Result<Contents, NodeError> {
        let config = self.into_plan()?.config;
        on_own_thread(async move {
            let (storage, tree) = salvage(&config).await?;
            let contents = plant(storage.directory(), tree)?;
            storage.abandon()?;
            Ok(contents)
        })
        .await
    }
}

fn read_backup(path: &Path) -> Result<Tree, Failure> {
    let (head, mut pages) = snapshot::open(path)?;
    Ok(decode_tree(head.machine, &mut pages).map_err(|error| error.in_file(path))?)
}

async fn salvage(config: &Config) -> Result<(Storage, Tree), Failure> {
    let replica = Arc::new(Replica::new(Settings::default(), Arc::default()));
    let storage = Storage::salvage(config, replica.clone()).await?;
    let (head, mut pages) = replica.freeze();
    drop(replica);
    Ok((storage, decode_tree(head, &mut pages)?))
}

/// Cuts `tree` loose from the ensemble it comes from, and saves it as the seed.
fn plant(directory: &DataDirectory, mut tree: Tree) -> Result<Contents, Failure> {
    let contents = Contents::of(&tree);
    // An ensemble holds far less than an election a second, so the clock is ahead of every epoch it has had.
    let epoch = (tree.zxid() >> 32).max(wall_clock_ms() / 1000 - CLOCK_ORIGIN_S) + EPOCH_MARGIN;
    tree.start_anew(epoch, random_bytes()?);
    save_seed(directory, tree, contents.zxid).map(|()| contents)
}

/// `rank` decides among the members' seeds.
pub(crate) fn save_seed(directory: &DataDirectory, mut tree: Tree, rank: Zxid) -> Result<(), Failure> {
    let (machine, pages) = encode_tree(tree.freeze(Extent::Whole));
    drop(tree);
    Ok(snapshot::save(&directory.seed_path(), &Head { machine, zxid: rank, ..Head::default() }, pages)?)
}

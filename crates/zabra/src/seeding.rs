//! Starting a new ensemble from old data: a backup, or what a survivor holds.
//!
//! Both leave a seed in the member's data directory. When all members are up and none belongs to an
//! ensemble, a voter founds the next one from the most advanced seed, and the others get the tree from it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::sync::oneshot;
use zabra_consensus::{Config, Failure, MemberFiles};
use zabra_host::entropy::secret_bytes;
use zabra_host::thread::start_executor;
use zabra_proto::Head;
use zabra_server::Replica;
use zabra_store::records::decode_tree;
use zabra_store::{DataDirectory, snapshot};
use zabra_tree::{KEPT_EPOCH_VERSION, Tree};

use crate::seed::{Contents, save_seed};
use crate::{Builder, NodeError, NodeErrorKind, Settings};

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
            plant(&config, &directory, read_backup(&backup)?)
        })
        .await
    }

    /// What this stopped member holds, counting writes that it does not know to be committed. Nothing is
    /// given up.
    pub async fn inspect(self) -> Result<Contents, NodeError> {
        let config = self.into_plan()?.config;
        on_own_thread(async move { Ok(salvage(&config).await?.1.contents()) }).await
    }

    /// Makes this stopped member leave its ensemble for good, and prepares it to start a new one from what it
    /// holds, as [`restore`](Self::restore) does. It is for when a majority has lost its data.
    ///
    /// Acknowledged writes that had not reached this member are lost, and some that were never acknowledged
    /// may appear. Do it on every survivor, observers included, and the most advanced one wins. If cancelled, it still completes.
    pub async fn recover(self) -> Result<Contents, NodeError> {
        let config = self.into_plan()?.config;
        on_own_thread(async move {
            let (storage, old) = salvage(&config).await?;
            let contents = plant(&config, storage.directory(), old)?;
            storage.abandon()?;
            Ok(contents)
        })
        .await
    }
}

/// A tree, and the head that says where in which ensemble's log it is from.
struct OldData {
    head: Head,
    tree: Tree,
}

impl OldData {
    fn contents(&self) -> Contents {
        Contents {
            log_position: self.head.applied.map(|last| (last.term, last.index)),
            ..Contents::of(&self.tree)
        }
    }
}

fn read_backup(path: &Path) -> Result<OldData, Failure> {
    let (head, mut pages) = snapshot::open(path)?;
    let tree = decode_tree(head.machine.clone(), &mut pages).map_err(|error| error.in_file(path))?;
    Ok(OldData { head, tree })
}

async fn salvage(config: &Config) -> Result<(MemberFiles, OldData), Failure> {
    let replica = Arc::new(Replica::new(Settings::default(), Arc::default()));
    let (storage, head, mut pages) = MemberFiles::salvage(config, replica).await?;
    let tree = decode_tree(head.machine.clone(), &mut pages)?;
    Ok((storage, OldData { head, tree }))
}

/// Cuts the data loose from the ensemble it comes from, and saves it as the seed.
fn plant(config: &Config, directory: &DataDirectory, old: OldData) -> Result<Contents, Failure> {
    let contents = old.contents();
    let OldData { head, mut tree } = old;
    tree.start_anew(secret_bytes().map_err(|error| Failure::Internal(error.to_string()))?);
    if config.max_version >= KEPT_EPOCH_VERSION {
        tree.keep_epoch();
    }
    save_seed(directory, tree, Head { zxid: contents.zxid, needs_epoch: true, ..head })?;
    Ok(contents)
}

/// Runs work that blocks on files, away from the host's executor.
async fn on_own_thread<T: Send + 'static>(
    work: impl Future<Output = Result<T, Failure>> + Send + 'static,
) -> Result<T, NodeError> {
    let (sender, outcome) = oneshot::channel();
    let main = async || {
        let outcome = work.await;
        || drop(sender.send(outcome))
    };
    start_executor("zabra".to_owned(), 1, main)
        .map_err(|error| NodeError::new(NodeErrorKind::Internal, error))?;
    outcome
        .await
        .map_err(|error| NodeError::new(NodeErrorKind::Internal, error))?
        .map_err(NodeError::from_failure)
}

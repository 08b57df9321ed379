//! Writes checkpoints and installs snapshots, off the async threads, while entries go on being applied.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use openraft::RaftSnapshotBuilder;
use parking_lot::Mutex;
use zabra_host::time::Instant;
use zabra_proto::Head;
use zabra_store::{Checkpoint, StoreError, faults};

use crate::raft::checkpoint_policy::Rebuild;
use crate::raft::signals::Signals;
use crate::raft::snapshot::{Image, Snapshot};
use crate::raft::types::Types;
use crate::{Failure, Machine};

/// Gives `machine` the state in `checkpoint`, if there is one.
pub(crate) fn restore(machine: &dyn Machine, checkpoint: &Checkpoint) -> Result<(), Failure> {
    restore_with_progress(machine, checkpoint, &|| {})
}

fn restore_with_progress(
    machine: &dyn Machine,
    checkpoint: &Checkpoint,
    progress: &(dyn Fn() + Sync),
) -> Result<(), Failure> {
    let Some(head) = checkpoint.head() else { return Ok(()) };
    let restored =
        checkpoint.read(|pages| machine.restore(head.machine.clone(), &mut pages.inspect(|_| progress())))?;
    Ok(restored.map_err(|error| error.in_file(checkpoint.path()))?)
}

pub(crate) struct Checkpointer {
    pub(crate) machine: Arc<dyn Machine>,
    pub(crate) signals: Arc<Signals>,
    checkpoint: Arc<Mutex<Checkpoint>>,
}

impl Checkpointer {
    pub(crate) fn new(
        machine: Arc<dyn Machine>,
        checkpoint: Arc<Mutex<Checkpoint>>,
        signals: Arc<Signals>,
    ) -> Self {
        let disk_bytes = checkpoint.lock().disk_bytes();
        signals.update_situation(|situation| situation.disk_bytes = disk_bytes);
        Self { machine, signals, checkpoint }
    }

    /// Makes `image` the checkpoint, and then the machine's state.
    pub(crate) async fn install(self: &Arc<Self>, image: Image) -> io::Result<()> {
        let install = |checkpointer: &Self, checkpoint: &mut Checkpoint, Image { head, pages }| {
            let progress = || checkpointer.signals.count_snapshot_progress();
            faults::crash_point("snapshot-received");
            checkpoint.replace(head, Box::new(pages.inspect(|_| progress())))?;
            faults::crash_point("snapshot-stored");
            restore_with_progress(&*checkpointer.machine, checkpoint, &progress)
        };
        self.with_checkpoint(image, install).await
    }

    /// Runs `work` off the async threads. Its pages end in an error as soon as the member is stopping.
    async fn with_checkpoint(
        self: &Arc<Self>,
        Image { head, pages }: Image,
        work: impl FnOnce(&Self, &mut Checkpoint, Image) -> Result<(), Failure> + Send + 'static,
    ) -> io::Result<()> {
        let checkpointer = self.clone();
        let signals = self.signals.clone();
        let is_stopping = move || signals.is_stopping.load(Ordering::Relaxed);
        let pages =
            Box::new(pages.map(move |page| if is_stopping() { Err(StoreError::Stopping) } else { page }));
        let task = move || {
            let mut checkpoint = checkpointer.checkpoint.lock();
            work(&checkpointer, &mut checkpoint, Image { head, pages })?;
            let disk_bytes = checkpoint.disk_bytes();
            checkpointer.signals.update_situation(|situation| {
                situation.disk_bytes = disk_bytes;
                situation.bytes_being_written = 0;
            });
            Ok(())
        };
        let result =
            zabra_host::task::blocking(task).await.unwrap_or_else(|panic| Err(Failure::internal(panic)));
        result.map_err(|failure| self.signals.alarm.raise(failure))
    }
}

/// What a checkpoint's pages are.
#[derive(Clone, Copy)]
pub(crate) enum Contents {
    Changes,
    /// All of a tree that is about this long, to rebuild the checkpoint from.
    WholeTree {
        stored_bytes: u64,
    },
}

/// Pages that are frozen but not yet on disk.
pub(crate) struct PendingCheckpoint {
    pub(crate) checkpointer: Arc<Checkpointer>,
    pub(crate) contents: Contents,
    /// In a mutex only because openraft wants a builder to be `Sync`.
    pub(crate) image: Mutex<Option<Image>>,
}

impl RaftSnapshotBuilder<Types> for PendingCheckpoint {
    type SnapshotData = Image;

    /// Returns once the checkpoint is durable, since the log is then purged up to it. openraft reads only
    /// the result's head, and gets pages from `get_current_snapshot`.
    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        let image = self.image.get_mut().take().ok_or_else(|| io::Error::other("built twice"))?;
        let head = image.head.clone();
        let contents = self.contents;
        let store = move |checkpointer: &Checkpointer, checkpoint: &mut Checkpoint, Image { head, pages }| {
            let index_of = |head: &Head| head.applied.map(|id| id.index);
            // A snapshot from the leader may have overtaken these pages.
            if checkpoint.head().and_then(index_of) >= index_of(&head) {
                return Ok(());
            }
            let Contents::WholeTree { stored_bytes } = contents else {
                checkpoint.update(head, pages)?;
                if checkpointer.signals.situation().is_disk_nearly_full {
                    checkpoint.empty_vacated_places()?;
                }
                return Ok(());
            };
            tracing::info!("rebuilding the checkpoint, to give room back");
            checkpoint.rebuild(head, pages)?;
            let rebuild = Rebuild { stored_bytes, disk_bytes: checkpoint.disk_bytes() };
            checkpointer.signals.update_situation(|situation| situation.last_rebuild = rebuild);
            Ok(())
        };
        let started = Instant::now();
        self.checkpointer.with_checkpoint(image, store).await?;
        self.checkpointer.signals.checkpoint_latency.record(started.elapsed(), 1);
        Ok(Image { head, pages: Box::new(std::iter::empty()) }.into_snapshot())
    }
}

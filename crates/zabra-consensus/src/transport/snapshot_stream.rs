//! A snapshot on its way between members, or to an operator's backup: sent in chunks, and spooled to a file.

use std::io::Write;
use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use futures_util::{Stream, StreamExt, stream};
use tokio::sync::Notify;
use zabra_host::fs::{Access, File};
use zabra_host::task::blocking;
use zabra_store::{Checksums, Spool, StoreError, snapshot};

use crate::Failure;
use crate::raft::signals::Signals;
use crate::raft::snapshot::Image;

/// The longest piece of a snapshot in one message. The arrival of one is the least progress that counts.
const CHUNK_BYTES: usize = 32 << 10;

/// How much is encoded at a time.
const STEP_BYTES: usize = 256 << 10;
const STEP_PAGES: usize = 128;

/// An image as the bytes of a snapshot. If encoding fails the stream ends early, which its reader notices.
pub(crate) fn chunks(image: Image) -> impl Stream<Item = Bytes> + Send {
    let frames = snapshot::encode(&image.head, image.pages).map_while(Result::ok).fuse();
    let steps = stream::unfold(frames, async |mut frames| {
        // Encoding runs off the async threads.
        let encoding = blocking(move || {
            let mut step = BytesMut::new();
            // References are short, and each stands for a whole page that had to be encoded.
            for frame in frames.by_ref().take(STEP_PAGES) {
                step.extend_from_slice(&frame);
                if step.len() >= STEP_BYTES {
                    break;
                }
            }
            (!step.is_empty()).then_some((step.freeze(), frames))
        });
        encoding.await.ok()?
    });
    steps.flat_map(|step| {
        let starts = (0..step.len()).step_by(CHUNK_BYTES);
        stream::iter(starts.map(move |start| step.slice(start..step.len().min(start + CHUNK_BYTES))))
    })
}

/// Takes in the snapshots that other members send.
pub(crate) struct Receiver {
    pub(crate) spool: Spool,
    pub(crate) signals: Arc<Signals>,
    pub(crate) checkpoint_path: PathBuf,
    pub(crate) transfer_begun: Notify,
}

impl Receiver {
    /// The pages that a sender may leave out.
    pub(crate) async fn known_pages(self: Arc<Self>) -> Result<Checksums, Failure> {
        let list = move || self.spool.known_pages(&|| self.signals.count_snapshot_progress());
        blocking(list).await.map_err(Failure::internal)
    }

    /// A member that applies entries again needs no snapshot, so what has arrived of one only takes room.
    pub(crate) async fn drop_leftovers(self: Arc<Self>) {
        let mut applied_end = self.signals.applied_end.subscribe();
        loop {
            self.transfer_begun.notified().await;
            let before = *applied_end.borrow();
            _ = applied_end.wait_for(|&end| end > before).await;
            let receiver = self.clone();
            if blocking(move || receiver.spool.clear_if_idle()).await == Ok(false) {
                self.transfer_begun.notify_one();
            }
        }
    }

    /// Saves a snapshot, and checks all of it before any is used.
    pub(crate) async fn receive(
        self: Arc<Self>,
        chunks: impl Stream<Item = Bytes>,
    ) -> Result<Image, Failure> {
        let transfer = self.spool.begin_transfer();
        self.transfer_begun.notify_one();
        let mut file = File::open(&transfer, Access::Replace).map_err(Failure::internal)?;
        let mut arrivals = pin!(chunks.ready_chunks(STEP_BYTES / CHUNK_BYTES));
        while let Some(arrived) = arrivals.next().await {
            let written = blocking(move || file.write_all(&arrived.concat()).map(|()| file)).await;
            file = written.map_err(Failure::internal)?.map_err(Failure::internal)?;
            self.signals.count_snapshot_progress();
        }
        let receiver = self.clone();
        let complete =
            move || receiver.spool.complete(&transfer, &|| receiver.signals.count_snapshot_progress());
        match blocking(complete).await.map_err(Failure::internal)? {
            Ok((head, pages)) => Ok(Image { head, pages }),
            // Every further attempt would come upon the same damage.
            Err(error) if matches!(&error, StoreError::Damaged { path, .. } if *path == self.checkpoint_path) => {
                Err(Failure::internal(self.signals.alarm.raise(error)))
            }
            Err(error) => Err(error.into()),
        }
    }
}

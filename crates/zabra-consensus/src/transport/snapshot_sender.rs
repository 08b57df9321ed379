//! The leader's side of a snapshot. A transfer may take any time, and fails only when its receiver shows no progress.

use std::pin::pin;
use std::time::Duration;

use futures_util::StreamExt;
use tonic::{Code, Status};
use zabra_host::time::{Instant, sleep, timeout};
use zabra_proto::{self as proto, Nothing};
use zabra_store::leave_out_known;

use crate::raft::signals::Signals;
use crate::raft::snapshot::Image;
use crate::raft::types::RaftId;
use crate::transport::peers::{Lane, Peers};
use crate::transport::snapshot_stream::chunks;

/// How often the receiver is asked how far it has come.
const POLL_INTERVAL: Duration = Duration::from_millis(250);

pub(crate) struct Sender<'a> {
    pub(crate) peers: &'a Peers,
    pub(crate) signals: &'a Signals,
    pub(crate) raft_id: RaftId,
    pub(crate) record: &'a proto::Member,
    /// How long the receiver may show no progress.
    pub(crate) patience: Duration,
}

impl Sender<'_> {
    /// Has the receiver install `image`, and returns its vote.
    pub(crate) async fn send(&self, vote: proto::Vote, image: Image) -> Result<proto::Vote, Status> {
        // A copy of a disputed tree would count as a second witness for it.
        self.signals.digests.undisputed().await;
        let index = image.head.applied.map_or(0, |id| id.index);
        // A member that is down must hold no log back.
        self.peers.greet(self.record).await.map_err(Status::unavailable)?;
        self.signals.log_holds.renew(self.raft_id, index, Instant::now());
        let mut peer = self.peers.connect(self.raft_id, self.record, Lane::Snapshot);
        let request = peer.request(Nothing {});
        let known = match self.while_progressing(index, peer.client.list_pages(request)).await {
            Ok(list) => list.into_inner().checksums,
            Err(status) if status.code() == Code::Unimplemented => {
                return self.send_to_first_release(index, vote, image).await;
            }
            Err(status) => return Err(status),
        };
        let abridged = Image { pages: leave_out_known(image.pages, known), ..image };
        self.while_progressing(index, self.transfer(Lane::Snapshot, vote, abridged)).await
    }

    /// That release does not tell of its progress either, so it has the benefit of the doubt while keep-alive pings pass.
    async fn send_to_first_release(
        &self,
        index: u64,
        vote: proto::Vote,
        image: Image,
    ) -> Result<proto::Vote, Status> {
        let mut transfer = pin!(self.transfer(Lane::Bulk, vote, image));
        loop {
            if let Ok(outcome) = timeout(POLL_INTERVAL, &mut transfer).await {
                return outcome;
            }
            self.signals.log_holds.renew(self.raft_id, index, Instant::now());
        }
    }

    async fn transfer(&self, lane: Lane, vote: proto::Vote, image: Image) -> Result<proto::Vote, Status> {
        let mut peer = self.peers.connect(self.raft_id, self.record, lane);
        let request =
            peer.request(chunks(image).map(move |bytes| proto::SnapshotChunk { vote: Some(vote), bytes }));
        Ok(peer.client.install_snapshot(request).await?.into_inner())
    }

    /// Waits for `call`, and holds the log after `index`, for as long as the receiver makes progress.
    async fn while_progressing<T>(
        &self,
        index: u64,
        call: impl Future<Output = Result<T, Status>>,
    ) -> Result<T, Status> {
        let until_stalled = async {
            let mut progress = None;
            let mut progress_at = Instant::now();
            while progress_at.elapsed() <= self.patience {
                sleep(POLL_INTERVAL).await;
                let Ok(peer_info) = self.peers.greet(self.record).await else { continue };
                if progress
                    .replace(peer_info.snapshot_progress)
                    .is_some_and(|before| before != peer_info.snapshot_progress)
                {
                    progress_at = Instant::now();
                    self.signals.log_holds.renew(self.raft_id, index, progress_at);
                }
            }
        };
        tokio::select! {
            biased;
            outcome = call => outcome,
            () = until_stalled => {
                self.peers.hang_up(self.record, Lane::Snapshot);
                Err(Status::deadline_exceeded("it makes no progress with the snapshot"))
            }
        }
    }
}

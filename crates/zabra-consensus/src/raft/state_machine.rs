//! Feeds committed entries to the [`Machine`], and takes its checkpoints and snapshots.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::{cmp, io};

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::{EntryPayload, RaftSnapshotBuilder};
use parking_lot::Mutex;
use zabra_host::time::Instant;
use zabra_proto::{Batch, BatchNumber, DigestAt, Head, MemberIdentity};
use zabra_store::records::RecordError;
use zabra_store::{Checkpoint, Pages, StoreError, faults};

use crate::proposals::deduplication;
use crate::raft::convert::Convert;
use crate::raft::signals::Signals;
use crate::raft::snapshot::{Image, Snapshot, meta_of};
use crate::raft::types::{Entry, LogId, RaftId, SnapshotMeta, StoredMembership, Types, current_members};
use crate::{Failure, Machine, Member, ProposalQueue, Step, Summary};

/// The least log between checkpoints, by default.
const MIN_CHECKPOINT_BYTES: u64 = 32 << 20;

/// What an entry counts for beside its commands, so that tiny entries do not pile up by the million.
const ENTRY_OVERHEAD_BYTES: u64 = 128;

/// How much is applied before reads and heartbeats get a turn.
const TURN_BYTES: u64 = 128 << 10;

/// Gives `machine` the state in `checkpoint`, if there is one.
pub(crate) fn restore(machine: &dyn Machine, checkpoint: &Checkpoint) -> Result<(), Failure> {
    let Some(head) = checkpoint.head() else { return Ok(()) };
    let restored = checkpoint.read(|pages| machine.restore(head.machine.clone(), pages))?;
    Ok(restored.map_err(|error| error.in_file(checkpoint.path()))?)
}

/// The parts that outlive one call: checkpoints are written while entries go on being applied.
struct Checkpointer {
    machine: Arc<dyn Machine>,
    checkpoint: Arc<Mutex<Checkpoint>>,
    signals: Arc<Signals>,
}

pub(crate) struct StateMachine {
    checkpointer: Arc<Checkpointer>,
    proposals: Arc<ProposalQueue>,
    identity: MemberIdentity,
    meta: SnapshotMeta,
    /// The machine as of `meta`.
    summary: Summary,
    last_batches: BTreeMap<RaftId, BatchNumber>,
    checkpoint_bytes: Option<u64>,
    bytes_since_checkpoint: u64,
}

impl StateMachine {
    /// Continues from the checkpoint that `machine` was restored from.
    pub(crate) fn new(
        identity: MemberIdentity,
        checkpoint: Arc<Mutex<Checkpoint>>,
        machine: Arc<dyn Machine>,
        proposals: Arc<ProposalQueue>,
        signals: Arc<Signals>,
        checkpoint_bytes: Option<u64>,
    ) -> Self {
        let head = checkpoint.lock().head().cloned().unwrap_or_default();
        let mut state = Self {
            checkpointer: Arc::new(Checkpointer { machine, checkpoint, signals }),
            proposals,
            identity,
            meta: meta_of(&head),
            summary: Summary::default(),
            last_batches: head.last_batches,
            checkpoint_bytes,
            bytes_since_checkpoint: 0,
        };
        state.record_digest();
        state.publish();
        state
    }

    /// The whole state as of now.
    pub(crate) fn whole_image(&self) -> Image {
        self.image(self.checkpointer.machine.freeze())
    }

    fn image(&self, (machine, pages): (Bytes, Pages<'static>)) -> Image {
        let head = Head {
            applied: self.meta.last_log_id.into_proto(),
            membership_id: self.meta.last_membership.log_id().into_proto(),
            membership: Some(self.meta.last_membership.membership().clone().into_proto()),
            last_batches: self.last_batches.clone(),
            machine,
            zxid: self.summary.zxid,
            needs_epoch: false,
        };
        Image { head, pages }
    }

    fn apply_checked(&mut self, entry: Entry) -> io::Result<()> {
        let signals = self.checkpointer.signals.clone();
        let last = self.meta.last_log_id;
        let before = self.summary;
        signals.require(
            "entries-apply-without-gaps",
            last.is_none_or(|last| entry.log_id.index == last.index + 1),
        )?;
        signals.require("terms-never-fall", last < Some(entry.log_id))?;
        self.apply_entry(entry).map_err(|error| signals.alarm.raise(error))?;
        signals.require("zxids-never-fall", self.summary.zxid >= before.zxid)?;
        signals.require("the-version-never-falls", self.summary.version >= before.version)
    }

    fn apply_entry(&mut self, entry: Entry) -> Result<(), RecordError> {
        let mut steps = Vec::new();
        self.meta.last_log_id = Some(entry.log_id);
        self.bytes_since_checkpoint += ENTRY_OVERHEAD_BYTES;
        match entry.payload {
            // An ensemble founded from a seed has members that no entry has told of.
            EntryPayload::Blank => steps.extend([Step::NewLeader, self.members()]),
            EntryPayload::Normal(batch) => {
                self.bytes_since_checkpoint += batch.commands.len() as u64;
                if self.admit(&batch) {
                    let is_own = batch.origin == self.identity.raft_id
                        && batch.incarnation == self.identity.incarnation;
                    steps.push(Step::Commands { time_ms: batch.time_ms, is_own, payload: batch.commands });
                }
            }
            EntryPayload::Membership(membership) => {
                // `last_batches` keeps those that leave: one that is added again goes on with its numbering.
                self.meta.last_membership = StoredMembership::new(Some(entry.log_id), membership);
                steps.push(self.members());
            }
        }
        self.checkpointer.machine.apply(steps)?;
        self.record_digest();
        Ok(())
    }

    fn record_digest(&mut self) {
        self.summary = self.checkpointer.machine.summary();
        if let Some(LogId { index, .. }) = self.meta.last_log_id {
            self.checkpointer.signals.digests.record(DigestAt { index, digest: self.summary.digest });
        }
    }

    fn members(&self) -> Step {
        let members = current_members(self.meta.last_membership.membership()).into_iter();
        Step::Members(
            members
                .filter(|(_, record)| !record.leaving)
                .map(|(_, record)| Member::from_record(record))
                .collect(),
        )
    }

    /// Says whether a batch is to be applied, and if so notes its number. The leader's own commands have no origin.
    fn admit(&mut self, &Batch { origin, incarnation, sequence, .. }: &Batch) -> bool {
        if origin == 0 {
            return true;
        }
        if self.meta.last_membership.get_node(&origin).is_none() {
            return false;
        }
        let batch = BatchNumber { incarnation, sequence };
        let last = self.last_batches.entry(origin).or_default();
        let is_next = deduplication::is_next(*last, batch);
        if is_next {
            *last = batch;
        }
        is_next
    }

    /// Tells the proposal queue, readers and the checkpointer how far things have come.
    fn publish(&self) {
        let signals = &self.checkpointer.signals;
        if let Some(last) = self.last_batches.get(&self.identity.raft_id) {
            // A member sends nothing until it has caught up, so it meets any such batch before it can repeat its number.
            let was_never_sent = match last.incarnation.cmp(&self.identity.incarnation) {
                cmp::Ordering::Less => false,
                cmp::Ordering::Equal => self.proposals.confirm(last.sequence).is_err(),
                cmp::Ordering::Greater => true,
            };
            if was_never_sent {
                signals
                    .alarm
                    .raise(Failure::OlderCopy("any memory of writes that it had passed on".to_owned()));
            }
        }
        if let Some(LogId { index, .. }) = self.meta.last_log_id {
            signals.applied_end.send_replace(index + 1);
        }
        // A checkpoint that would write more than twice the log it replaces can wait.
        let is_due = match self.checkpoint_bytes {
            Some(bytes) => self.bytes_since_checkpoint >= bytes,
            None => {
                self.bytes_since_checkpoint >= MIN_CHECKPOINT_BYTES
                    && self.bytes_since_checkpoint >= self.summary.changed_bytes / 2
            }
        };
        if is_due {
            signals.checkpoint_due.notify_one();
        }
    }
}

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = Image;
    type SnapshotBuilder = PendingCheckpoint;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembership)> {
        Ok((self.meta.last_log_id, self.meta.last_membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let mut is_over = false;
        while !is_over {
            let mut responders = Vec::new();
            let turn_ends_at = self.bytes_since_checkpoint + TURN_BYTES;
            while !is_over && self.bytes_since_checkpoint < turn_ends_at {
                match entries.next().await.transpose()? {
                    Some((entry, responder)) => {
                        self.apply_checked(entry)?;
                        responders.extend(responder);
                    }
                    None => is_over = true,
                }
            }
            self.publish();
            responders.into_iter().for_each(|responder| responder.send(()));
            if !is_over {
                zabra_host::task::yield_now().await;
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> PendingCheckpoint {
        self.bytes_since_checkpoint = 0;
        let changes = self.image(self.checkpointer.machine.freeze_changes());
        PendingCheckpoint { checkpointer: self.checkpointer.clone(), changes: Mutex::new(Some(changes)) }
    }

    async fn install_snapshot(&mut self, _meta: &SnapshotMeta, image: Image) -> io::Result<()> {
        self.meta = meta_of(&image.head);
        self.last_batches = image.head.last_batches.clone();
        self.checkpointer
            .with_checkpoint(image, |checkpointer, checkpoint, Image { head, pages }| {
                faults::crash_point("snapshot-received");
                checkpoint.replace(head, pages)?;
                faults::crash_point("snapshot-stored");
                restore(&*checkpointer.machine, checkpoint)
            })
            .await?;
        self.checkpointer.signals.snapshots_installed.fetch_add(1, Ordering::Relaxed);
        self.bytes_since_checkpoint = 0;
        self.record_digest();
        self.publish();
        Ok(())
    }

    /// The state as of now, from memory: as good as the last checkpoint, and it leaves less log to send.
    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        Ok(self.meta.last_log_id.map(|_| self.whole_image().into_snapshot()))
    }
}

impl Checkpointer {
    /// Runs `work` off the async threads. Its pages end in an error as soon as the member is stopping.
    async fn with_checkpoint(
        self: &Arc<Self>,
        Image { head, pages }: Image,
        work: fn(&Self, &mut Checkpoint, Image) -> Result<(), Failure>,
    ) -> io::Result<()> {
        let checkpointer = self.clone();
        let signals = self.signals.clone();
        let is_stopping = move || signals.is_stopping.load(Ordering::Relaxed);
        let pages =
            Box::new(pages.map(move |page| if is_stopping() { Err(StoreError::Stopping) } else { page }));
        let task = move || work(&checkpointer, &mut checkpointer.checkpoint.lock(), Image { head, pages });
        let result =
            zabra_host::task::blocking(task).await.unwrap_or_else(|panic| Err(Failure::internal(panic)));
        result.map_err(|failure| self.signals.alarm.raise(failure))
    }
}

/// Changes that are frozen but not yet on disk.
pub(crate) struct PendingCheckpoint {
    checkpointer: Arc<Checkpointer>,
    /// In a mutex only because openraft wants a builder to be `Sync`.
    changes: Mutex<Option<Image>>,
}

impl RaftSnapshotBuilder<Types> for PendingCheckpoint {
    type SnapshotData = Image;

    /// Returns once the checkpoint is durable, since the log is then purged up to it. openraft reads only
    /// the result's head, and gets pages from `get_current_snapshot`.
    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        let changes = self.changes.get_mut().take().ok_or_else(|| io::Error::other("built twice"))?;
        let head = changes.head.clone();
        let started = Instant::now();
        self.checkpointer
            .with_checkpoint(changes, |_, checkpoint, Image { head, pages }| {
                let index_of = |head: &Head| head.applied.map(|id| id.index);
                // A snapshot from the leader may have overtaken these changes.
                if checkpoint.head().and_then(index_of) < index_of(&head) {
                    checkpoint.update(head, pages)?;
                }
                Ok(())
            })
            .await?;
        self.checkpointer.signals.checkpoint_latency.record(started.elapsed(), 1);
        Ok(Image { head, pages: Box::new(std::iter::empty()) }.into_snapshot())
    }
}

//! Feeds committed entries to the [`Machine`], and takes its checkpoints and snapshots.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;
use std::{cmp, io};

use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::{EntryPayload, LogIdOptionExt, RaftLogReader};
use parking_lot::Mutex;
use zabra_host::time::Instant;
use zabra_proto::{Batch, BatchNumber, DigestAt, Head, MemberIdentity};
use zabra_store::records::RecordError;
use zabra_store::{Checkpoint, Pages};

use crate::proposals::deduplication;
use crate::raft::checkpointer::{Checkpointer, Contents, PendingCheckpoint};
use crate::raft::convert::Convert;
use crate::raft::log_store::RaftLog;
use crate::raft::signals::Signals;
use crate::raft::snapshot::{Image, Snapshot, meta_of};
use crate::raft::types::{
    Entry, LogId, RaftId, SnapshotMeta, StoredMembership, Types, revision_of, staying_members,
};
use crate::{Failure, Machine, ProposalQueue, Step, Summary};

/// What an entry counts for beside its commands, so that tiny entries do not pile up by the million.
const ENTRY_OVERHEAD_BYTES: u64 = 128;

/// How much is applied, and for how long, before reads and heartbeats get a turn. A short entry can delete many znodes.
const TURN_BYTES: u64 = 128 << 10;
const TURN: Duration = Duration::from_millis(5);

pub(crate) struct StateMachine {
    checkpointer: Arc<Checkpointer>,
    proposals: Arc<ProposalQueue>,
    identity: MemberIdentity,
    meta: SnapshotMeta,
    /// The machine as of `meta`.
    summary: Summary,
    last_batches: BTreeMap<RaftId, BatchNumber>,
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
        signals.update_situation(|situation| situation.configured_bytes = checkpoint_bytes);
        let mut state = Self {
            checkpointer: Arc::new(Checkpointer::new(machine, checkpoint, signals)),
            proposals,
            identity,
            meta: meta_of(&head),
            summary: Summary::default(),
            last_batches: head.last_batches,
            bytes_since_checkpoint: 0,
        };
        state.record_digest();
        state.publish();
        state
    }

    /// Applies the log up to, and not including, the index `end`. It reads a little at a time, where openraft would read
    /// 64 entries of any length.
    pub(crate) async fn replay(&mut self, log: &mut RaftLog, end: u64) -> Result<(), Failure> {
        let unapplied = self.meta.last_log_id.next_index()..end;
        let entries = log.entries_stream(unapplied).await.map_ok(|entry| (entry, None));
        let applied = self.apply(Box::pin(entries)).await;
        applied.map_err(|error| self.checkpointer.signals.alarm.cause_of(error))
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
            EntryPayload::Blank => steps.extend([Step::NewLeader, self.members(false)]),
            EntryPayload::Normal(batch) => {
                self.bytes_since_checkpoint += batch.commands.len() as u64;
                if self.admit(&batch) {
                    let is_own = batch.origin == self.identity.raft_id
                        && batch.incarnation == self.identity.incarnation;
                    steps.push(Step::Commands { time_ms: batch.time_ms, is_own, payload: batch.commands });
                }
            }
            EntryPayload::Membership(membership) => {
                let is_revision =
                    revision_of(&membership) > revision_of(self.meta.last_membership.membership());
                // `last_batches` keeps those that leave: one that is added again goes on with its numbering.
                self.meta.last_membership = StoredMembership::new(Some(entry.log_id), membership);
                steps.push(self.members(is_revision));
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

    fn members(&self, is_revision: bool) -> Step {
        Step::Members { members: staying_members(self.meta.last_membership.membership()), is_revision }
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
        signals.update_situation(|situation| {
            situation.bytes_since_checkpoint = self.bytes_since_checkpoint;
            situation.summary = self.summary;
        });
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
            let started = Instant::now();
            while !is_over && self.bytes_since_checkpoint < turn_ends_at && started.elapsed() < TURN {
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
        let machine = &self.checkpointer.machine;
        let changes = machine.freeze_changes();
        let signals = &self.checkpointer.signals;
        signals.update_situation(|situation| {
            situation.bytes_being_written = situation.unwritten_bytes();
            situation.free_bytes_before = situation.free_bytes;
        });
        let (contents, frozen) = match signals.situation().calls_for_rebuild() {
            true => (Contents::WholeTree { stored_bytes: self.summary.stored_bytes }, machine.freeze()),
            false => (Contents::Changes, changes),
        };
        self.bytes_since_checkpoint = 0;
        self.summary = machine.summary();
        self.publish();
        let image = Mutex::new(Some(self.image(frozen)));
        PendingCheckpoint { checkpointer: self.checkpointer.clone(), contents, image }
    }

    async fn install_snapshot(&mut self, _meta: &SnapshotMeta, image: Image) -> io::Result<()> {
        self.meta = meta_of(&image.head);
        self.last_batches = image.head.last_batches.clone();
        self.checkpointer.install(image).await?;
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

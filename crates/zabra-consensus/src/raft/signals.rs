//! What the code that openraft calls shares with the rest of the member.

use std::io;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use zabra_host::time::Instant;

use crate::failure::Alarm;
use crate::raft::acknowledgements::Acknowledgements;
use crate::raft::checkpoint_policy::Situation;
use crate::raft::digests::Digests;
use crate::raft::log_holds::LogHolds;
use crate::raft::stream_cuts::StreamCuts;
use crate::raft::vote_gate::VoteGate;
use crate::recent_maximum::RecentMaximum;
use crate::{Failure, Histogram};

const GROWTH_STEP_BYTES: u64 = 4 << 20;

#[derive(Default)]
pub(crate) struct Signals {
    pub(crate) alarm: Alarm,
    /// The index after the last one applied.
    pub(crate) applied_end: watch::Sender<u64>,
    pub(crate) situation: Mutex<Situation>,
    pub(crate) checkpoint_due: Notify,
    /// It is told each time that the log has grown by [`GROWTH_STEP_BYTES`].
    pub(crate) log_has_grown: Notify,
    pub(crate) digests: Digests,
    /// In words, a claim by another ensemble that keeps this member from serving.
    pub(crate) rival: Mutex<Option<String>>,
    pub(crate) acknowledgements: Acknowledgements,
    pub(crate) vote_gate: VoteGate,
    pub(crate) stream_cuts: StreamCuts,
    pub(crate) log_holds: LogHolds,
    /// It grows while a snapshot arrives or is being installed.
    pub(crate) snapshot_progress: AtomicU64,
    pub(crate) sync_latency: Histogram,
    pub(crate) longest_sync: RecentMaximum,
    pub(crate) checkpoint_latency: Histogram,
    pub(crate) leader_changes: AtomicU64,
    /// When this member learned of its leader.
    pub(crate) led_since: Mutex<Option<Instant>>,
    pub(crate) snapshots_installed: AtomicU64,
    /// Whether this member is an older copy or has dropped a doubtful tail, and has yet to catch up.
    pub(crate) is_unsure_of_log: AtomicBool,
    /// Whether it must stand for no election, as while it might wrongly take itself for the only voter.
    pub(crate) abstains: AtomicBool,
    /// Whether this member's server lines have an edit that has yet to take effect.
    pub(crate) has_edited_lines: AtomicBool,
    /// On the leader, it is told whenever any member says so.
    pub(crate) edit_reported: Notify,
    /// Whether it has asked to be removed, and so must not ask to be added.
    pub(crate) is_leaving: AtomicBool,
    pub(crate) is_stopping: AtomicBool,
    /// openraft's storage suite makes calls that Raft itself never would.
    #[cfg(test)]
    pub(crate) ignores_invariants: bool,
}

impl Signals {
    /// Why this member must serve nothing from its tree, not even without a quorum, if there is a reason.
    pub(crate) fn objection(&self) -> Option<String> {
        let failure = self.alarm.first().map(|failure| failure.to_string());
        failure.or_else(|| self.rival.lock().clone()).or_else(|| self.digests.objection())
    }

    /// What decides on the next checkpoint.
    pub(crate) fn situation(&self) -> Situation {
        *self.situation.lock()
    }

    /// Changes that, and asks for a checkpoint if one is then due.
    pub(crate) fn update_situation(&self, change: impl FnOnce(&mut Situation)) {
        let mut situation = self.situation.lock();
        let steps_before = situation.bytes_since_checkpoint / GROWTH_STEP_BYTES;
        change(&mut situation);
        if situation.bytes_since_checkpoint / GROWTH_STEP_BYTES > steps_before {
            self.log_has_grown.notify_one();
        }
        if situation.is_due() {
            self.checkpoint_due.notify_one();
        }
    }

    pub(crate) fn count_snapshot_progress(&self) {
        self.snapshot_progress.fetch_add(1, Ordering::Relaxed);
    }

    /// Stops the member unless the invariant called `name` holds. It is checked in every build.
    pub(crate) fn require(&self, name: &'static str, holds: bool) -> io::Result<()> {
        #[cfg(test)]
        let holds = holds || self.ignores_invariants;
        if holds { Ok(()) } else { Err(self.alarm.raise(Failure::Invariant(name))) }
    }
}

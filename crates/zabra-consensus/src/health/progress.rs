//! How far this member has come, in figures for operators.

use std::sync::atomic::Ordering;

use openraft::async_runtime::WatchReceiver;

use crate::raft::node::{RaftNode, is_caught_up};
use crate::raft::types::current_members;
use crate::{Latencies, ProposalQueue};

/// How far a member has come.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    /// Log entries that it holds or knows to be committed, and has not applied.
    pub unapplied_entries: u64,
    /// From an entry's arrival at the log to its being synced.
    pub syncs: Latencies,
    /// From sealing a batch of this member's writes to seeing it applied.
    pub commits: Latencies,
    /// Writing a checkpoint.
    pub checkpoints: Latencies,
    /// How often it has learned of a new leader.
    pub leader_changes: u64,
    /// How often its digest has differed from another member's.
    pub digest_mismatches: u64,
    /// Snapshots taken from a leader since it started.
    pub snapshots_installed: u64,
    /// How many members vote, counting both the old and the new ones until a change is committed.
    pub voters: usize,
    /// On a leader: the ids of the other members that answer, keep up and, unless they are observers, vote.
    pub in_step: Vec<u64>,
}

impl Progress {
    pub(crate) fn of(node: &RaftNode, proposals: &ProposalQueue) -> Self {
        let metrics = node.raft.metrics().borrow_watched().clone();
        let known = metrics.last_log_index.max(metrics.cluster_committed.map(|id| id.index));

        let members = current_members(metrics.membership_config.membership()).into_iter();
        let committed = &metrics.committed_membership_config;
        let has_its_seat =
            |raft_id| matches!(&committed.get_joint_config()[..], [voters] if voters.contains(&raft_id));
        let in_step = members.filter(|&(raft_id, member)| {
            raft_id != metrics.id
                && (member.observer || has_its_seat(raft_id))
                && is_caught_up(&metrics, raft_id)
        });
        Self {
            unapplied_entries: known
                .unwrap_or(0)
                .saturating_sub(metrics.last_applied.map_or(0, |id| id.index)),
            syncs: node.signals.sync_latency.read(),
            commits: proposals.commit_latency.read(),
            checkpoints: node.signals.checkpoint_latency.read(),
            leader_changes: node.signals.leader_changes.load(Ordering::Relaxed),
            digest_mismatches: node.signals.digests.mismatches.load(Ordering::Relaxed),
            snapshots_installed: node.signals.snapshots_installed.load(Ordering::Relaxed),
            voters: committed.voter_ids().count(),
            in_step: in_step.map(|(_, member)| member.id).collect(),
        }
    }
}

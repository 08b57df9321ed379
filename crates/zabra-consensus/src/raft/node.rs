//! A running Raft node, with the files and the state that it works on.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::errors::{ClientWriteError, RaftError};
use openraft::impls::ProgressResponder;
use openraft::type_config::alias::CommittedLeaderIdOf;
use openraft::{ChangeMembers, Instant as _, LinearizerOption, Precondition, RaftMetrics, ReadPolicy};
use tokio::sync::watch;
use zabra_host::time::{Instant, sleep, wall_clock_ms};
use zabra_proto::{self as proto, Batch, MemberIdentity, RenewResponse};
use zabra_store::Log;

use crate::raft::capacity::Capacities;
use crate::raft::log_store::until_synced;
use crate::raft::signals::Signals;
use crate::raft::state_machine::StateMachine;
use crate::raft::types::{LogId, RaftId, StoredMembership, Types, current_members, ensemble_of};
use crate::{CallError, Config, Failure, Machine, Member, View};

/// A member this few entries behind keeps up.
const CAUGHT_UP_ENTRIES: u64 = 1000;

/// A member that has not answered a heartbeat for this long does not.
const CAUGHT_UP_SILENCE: Duration = Duration::from_secs(2);

/// A member takes no more entries while more than this waits for its disk.
const MAX_UNSYNCED_BYTES: u64 = 16 << 20;

const CHECKPOINT_POLL_INTERVAL: Duration = Duration::from_millis(5);

pub(crate) type Raft = openraft::Raft<Types, StateMachine>;

/// This member, as far as it can be known without calling another.
pub(crate) struct RaftNode {
    pub(crate) config: Config,
    pub(crate) identity: MemberIdentity,
    pub(crate) started_at: Instant,
    pub(crate) raft: Raft,
    pub(crate) log: Arc<Log>,
    pub(crate) machine: Arc<dyn Machine>,
    pub(crate) signals: Arc<Signals>,
    pub(crate) capacities: Capacities,
    /// It outlives the task that updates it, so that no wait for a change ends at once when Raft has stopped.
    pub(crate) view: watch::Sender<View>,
}

impl RaftNode {
    pub(crate) fn view(&self) -> View {
        self.view.borrow().clone()
    }

    /// Waits for a view of which `condition` holds.
    pub(crate) async fn view_where(&self, condition: impl FnMut(&View) -> bool) -> View {
        self.view.subscribe().wait_for(condition).await.expect("the sender is this node's").clone()
    }

    /// The ensemble that it belongs to, or 0 while it is blank.
    pub(crate) fn ensemble(&self) -> u64 {
        ensemble_of(self.raft.server_metrics().borrow_watched().membership_config.membership())
    }

    /// The index after the last one applied.
    pub(crate) fn applied_end(&self) -> u64 {
        *self.signals.applied_end.borrow()
    }

    /// The records of the members, or before there are any, those that the configuration lists.
    pub(crate) fn known_members(&self) -> Vec<(RaftId, proto::Member)> {
        let membership = self.view().membership;
        let members = current_members(membership.membership());
        if members.is_empty() {
            return self.config.members.iter().map(|member| (0, Member::to_record(member))).collect();
        }
        members.into_iter().map(|(raft_id, record)| (raft_id, record.clone())).collect()
    }

    /// Whether the members that it knows of make it a majority by itself.
    pub(crate) fn is_sole_voter(&self) -> bool {
        self.view.borrow().membership.voter_ids().eq([self.identity.raft_id])
    }

    /// Calls an election, unless this member abstains. It opens with a pre-vote, which leaves a healthy leader alone.
    pub(crate) async fn stand_for_election(&self) {
        if !self.signals.abstains.load(Ordering::Relaxed) {
            _ = self.raft.trigger().elect(true).await;
        }
    }

    /// Waits until this member may take more entries. All that waits for its disk is in memory, and only a checkpoint frees log.
    pub(crate) async fn until_disk_has_room(&self) {
        let (synced, written) = self.log.bytes_synced_and_written();
        if written - synced > MAX_UNSYNCED_BYTES {
            _ = until_synced(&self.log).await;
        }
        while self.signals.situation().is_outrunning_checkpoints() && self.signals.alarm.first().is_none() {
            sleep(CHECKPOINT_POLL_INTERVAL).await;
        }
    }

    /// How large a tree this member has room for.
    pub(crate) fn capacity(&self) -> proto::Capacity {
        proto::Capacity {
            raft_id: self.identity.raft_id,
            max_data_bytes: self.machine.max_data_bytes(),
            is_disk_nearly_full: self.signals.situation().is_disk_nearly_full,
        }
    }

    /// Has a quorum confirm that this member leads, and then renews `sessions`.
    pub(crate) async fn renew_as_leader(&self, sessions: &[i64]) -> Result<RenewResponse, CallError> {
        // By default Raft waits only for a lease, which two round trips between distant members can outlast.
        let read_index =
            LinearizerOption::from(ReadPolicy::ReadIndex).with_wait_timeout(self.config.patience_for(0));
        let confirmed = self.raft.ensure_linearizable(read_index).await.map_err(CallError::refused)?;
        let is_member = |raft_id| self.view.borrow().membership.get_node(&raft_id).is_some();
        self.capacities.record(self.capacity(), Instant::now());
        Ok(RenewResponse {
            max_data_bytes: self.capacities.least(is_member, Instant::now()),
            refused: self.machine.renew(confirmed.committed_leader_id().term, sessions),
            committed_index: confirmed.index(),
            backlog_bytes: self.log.bytes_from(confirmed.index() + 1),
            digest: self.signals.digests.latest(),
            silent: self.silent_members(),
        })
    }

    /// On the leader: the ids of the members that it has not heard from lately. A new leader gives them time to answer.
    fn silent_members(&self) -> Vec<u64> {
        if self.signals.led_since.lock().is_none_or(|since| since.elapsed() < CAUGHT_UP_SILENCE) {
            return Vec::new();
        }
        let metrics = self.raft.metrics();
        let metrics = metrics.borrow_watched();
        let members = current_members(metrics.membership_config.membership()).into_iter();
        members.filter(|&(raft_id, _)| !is_heard(&metrics, raft_id)).map(|(_, record)| record.id).collect()
    }

    /// On the leader: commits `change`, if the last membership in the log is still `checked`. So whatever was checked holds
    /// at the change's own place in the log, whoever else changes the members and whoever leads.
    pub(crate) async fn change_membership(
        &self,
        checked: &StoredMembership,
        change: ChangeMembers<RaftId, proto::Member>,
    ) -> Result<(), CallError> {
        let unchanged = Precondition::LastMembershipLogId { last_membership_log_id: *checked.log_id() };
        match self.raft.change_membership_if(change, true, [unchanged]).await {
            Ok(_) => Ok(()),
            Err(RaftError::APIError(
                refusal @ (ClientWriteError::ChangeMembershipError(_)
                | ClientWriteError::PreconditionFailed(_)),
            )) => Err(CallError::try_again(refusal.to_string())),
            Err(error) => Err(CallError::Interrupted(error.to_string())),
        }
    }

    /// As [`Self::change_membership`], to add or replace `records`.
    pub(crate) async fn set_records(
        &self,
        checked: &StoredMembership,
        records: BTreeMap<RaftId, proto::Member>,
    ) -> Result<(), CallError> {
        self.change_membership(checked, ChangeMembers::SetNodes(records)).await
    }

    /// Appends commands if this member is the leader of `term`, and says whether they were applied.
    pub(crate) async fn propose_as_leader(&self, term: u64, commands: Vec<u8>) -> bool {
        let batch = Batch { time_ms: wall_clock_ms(), commands: commands.into(), ..Batch::default() };
        let (responder, outcome) = ProgressResponder::complete_only();
        let leader = CommittedLeaderIdOf::<Types>::new(term);
        self.raft.write(batch).with_leader(leader).responder(responder).await.is_ok()
            && matches!(outcome.await, Ok(Ok(_)))
    }

    /// Keeps the view current, and raises the alarm when Raft stops.
    pub(crate) async fn keep_view_current(self: Arc<Self>) {
        let mut metrics = self.raft.server_metrics();
        let mut last_seen = None;
        loop {
            let current = {
                let metrics = metrics.borrow_watched();
                // Every message from the leader updates these metrics, and seldom in a way that matters here.
                let seen = (
                    metrics.vote,
                    metrics.state,
                    metrics.current_leader,
                    *metrics.membership_config.log_id(),
                );
                (last_seen.replace(seen) != Some(seen)).then(|| View::of(&metrics))
            };
            if let Some(current) = current.filter(|current| *current != *self.view.borrow()) {
                let previous = self.view.send_replace(current.clone());
                if previous.leader_id() != current.leader_id() {
                    *self.signals.led_since.lock() = Some(Instant::now());
                }
                if let Some(leader) = current.leader_id().filter(|_| previous.leader != current.leader) {
                    self.signals.leader_changes.fetch_add(1, Ordering::Relaxed);
                    tracing::info!(term = current.term, "member {leader} leads");
                }
            }
            if metrics.changed().await.is_err() {
                let state = self.raft.metrics().borrow_watched().running_state.clone();
                let cause = state.err().map_or("Raft has stopped".to_owned(), |fatal| fatal.to_string());
                self.signals.alarm.raise(Failure::Internal(cause));
                return;
            }
        }
    }
}

/// On the leader: whether a data directory answers. Its own always does.
pub(crate) fn is_heard(metrics: &RaftMetrics<Types>, raft_id: RaftId) -> bool {
    let heard = metrics.heartbeat.as_ref().and_then(|heard| *heard.get(&raft_id)?);
    raft_id == metrics.id || heard.is_some_and(|heard| heard.elapsed() < CAUGHT_UP_SILENCE)
}

/// On the leader: whether a data directory answers and keeps up.
pub(crate) fn is_caught_up(metrics: &RaftMetrics<Types>, raft_id: RaftId) -> bool {
    let matched = metrics.replication.as_ref().and_then(|progress| *progress.get(&raft_id)?);
    let is_near = |matched: LogId| matched.index + CAUGHT_UP_ENTRIES >= metrics.last_log_index.unwrap_or(0);
    raft_id == metrics.id || (matched.is_some_and(is_near) && is_heard(metrics, raft_id))
}

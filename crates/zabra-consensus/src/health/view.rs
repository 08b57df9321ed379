//! What this member knows of the ensemble, in a form that changes only when something has.

use std::sync::Arc;

use openraft::ServerState;
use openraft::async_runtime::WatchReceiver;
use zabra_proto as proto;

use crate::raft::{RaftId, StoredMembership, Types, current_members};
use crate::{Consensus, Failure, Member};

/// A member's part in the ensemble.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    /// It orders the writes.
    Leader,
    /// It votes.
    Follower,
    /// It does not vote: by configuration, or because it is still joining.
    #[default]
    Observer,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Leader {
    pub(crate) raft_id: RaftId,
    pub(crate) record: proto::Member,
}

/// The ensemble as one member sees it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct View {
    /// This member's part.
    pub role: Role,
    /// Counts elections.
    pub term: u64,
    pub(crate) leader: Option<Leader>,
    pub(crate) membership: Arc<StoredMembership>,
}

impl View {
    /// The id of the leader, if one is known.
    pub fn leader_id(&self) -> Option<u64> {
        Some(self.leader.as_ref()?.record.id)
    }

    /// The members, in order of id.
    pub fn members(&self) -> Vec<Member> {
        current_members(self.membership.membership())
            .into_iter()
            .map(|(_, record)| Member::from_record(record))
            .collect()
    }

    pub(crate) fn of(metrics: &openraft::metrics::RaftServerMetrics<Types>) -> Self {
        let membership = metrics.membership_config.clone();
        let leader = metrics.current_leader;
        Self {
            role: match metrics.state {
                ServerState::Leader => Role::Leader,
                ServerState::Follower | ServerState::Candidate => Role::Follower,
                ServerState::Learner | ServerState::Shutdown => Role::Observer,
            },
            term: metrics.vote.leader_id.term,
            leader: leader
                .and_then(|raft_id| Some(Leader { raft_id, record: membership.get_node(&raft_id)?.clone() })),
            membership,
        }
    }
}

/// Keeps the view current, and raises the alarm when Raft stops.
pub(crate) async fn run(consensus: Arc<Consensus>) {
    let view = &consensus.view;
    let mut metrics = consensus.raft.server_metrics();
    let mut last_seen = None;
    loop {
        let current = {
            let metrics = metrics.borrow_watched();
            // Every message from the leader updates these metrics, and seldom in a way that matters here.
            let seen = Some((
                metrics.vote,
                metrics.state,
                metrics.current_leader,
                *metrics.membership_config.log_id(),
            ));
            (std::mem::replace(&mut last_seen, seen) != seen).then(|| View::of(&metrics))
        };
        if let Some(current) = current.filter(|current| *current != *view.borrow()) {
            let previous = view.send_replace(current.clone());
            if let Some(leader) = current.leader_id().filter(|_| previous.leader != current.leader) {
                consensus.signals.leader_changes.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
                tracing::info!(term = current.term, "member {leader} leads");
            }
        }
        if metrics.changed().await.is_err() {
            let state = consensus.raft.metrics().borrow_watched().running_state.clone();
            let cause = state.err().map_or("Raft has stopped".to_owned(), |fatal| fatal.to_string());
            consensus.signals.alarm.raise(Failure::Internal(cause));
            return;
        }
    }
}

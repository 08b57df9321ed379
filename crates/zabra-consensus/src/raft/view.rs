//! What this member knows of the ensemble, in a form that changes only when something has.

use std::sync::Arc;

use openraft::ServerState;
use zabra_proto as proto;

use crate::Member;
use crate::raft::types::{RaftId, StoredMembership, Types, current_members, staying_members};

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

    /// The members that are not being removed, in order of id.
    pub fn members(&self) -> Vec<Member> {
        staying_members(self.membership.membership())
    }

    /// Whether the ensemble has more than one member, counting those that are being removed.
    pub fn has_peers(&self) -> bool {
        self.membership.nodes().count() > 1
    }

    /// A member's line, if a `reconfig` has set it.
    pub fn reconfigured_member(&self, id: u64) -> Option<Member> {
        let (_, record) =
            current_members(self.membership.membership()).into_iter().find(|(_, it)| it.id == id)?;
        record.is_from_reconfig.then(|| Member::from_record(record))
    }

    pub(crate) fn is_voter(&self, raft_id: RaftId) -> bool {
        self.membership.voter_ids().any(|voter| voter == raft_id)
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

//! openraft's types and settings, as zabra uses them.

pub(crate) mod compaction;
pub(crate) mod convert;
pub(crate) mod log_store;
pub(crate) mod runtime;
pub(crate) mod state_machine;
#[cfg(test)]
pub(crate) mod storage_suite;

use std::sync::Arc;

use openraft::SnapshotPolicy;
use openraft::type_config::alias;
use zabra_proto as proto;

use crate::raft::runtime::RaftRuntime;
use crate::raft::state_machine::StateMachine;
use crate::{Config, Failure};

/// Names one data directory. A member whose directory is wiped comes back under a new one, because Raft
/// may not trust a voter that has forgotten its votes.
pub(crate) type RaftId = u64;

openraft::declare_raft_types!(
    pub(crate) Types:
        D = proto::Batch,
        R = (),
        NodeId = RaftId,
        Node = proto::Member,
        AsyncRuntime = RaftRuntime,
        LeaderId = openraft::impls::leader_id_std::LeaderId<u64, RaftId>,
);

pub(crate) type Raft = openraft::Raft<Types, StateMachine>;
pub(crate) type Entry = alias::EntryOf<Types>;
pub(crate) type LogId = alias::LogIdOf<Types>;
pub(crate) type Vote = alias::VoteOf<Types>;
pub(crate) type Membership = alias::MembershipOf<Types>;
pub(crate) type StoredMembership = alias::StoredMembershipOf<Types>;
pub(crate) type SnapshotMeta = alias::SnapshotMetaOf<Types>;

pub(crate) fn settings(config: &Config) -> Result<Arc<openraft::Config>, Failure> {
    // A follower waits out the leader's lease, which is the maximum, and then a random timeout.
    let silence_ms = config.election_timeout.as_millis() as u64;
    let settings = openraft::Config {
        cluster_name: "zabra".to_owned(),
        heartbeat_interval: silence_ms / 6,
        election_timeout_min: silence_ms * 2 / 5,
        election_timeout_max: config.leader_lease().as_millis() as u64,
        enable_pre_vote: Some(true),
        // The vote gate switches elections on, once it has asked the other members.
        enable_elect: false,
        // A new term after a restart makes sure that the whole log is applied before anything is served.
        enable_leader_restore: Some(false),
        // Checkpoints and purges go by bytes, which only the state machine counts.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX / 2,
        install_snapshot_timeout: 60 * 60 * 1000,
        max_payload_entries: 4096,
        backoff: Some("20ms 40ms ...200ms".to_owned()),
        ..openraft::Config::default()
    };
    settings.validate().map(Arc::new).map_err(Failure::internal)
}

/// The ensemble that a membership belongs to, or 0 if it is empty.
pub(crate) fn ensemble_of(membership: &Membership) -> u64 {
    membership.nodes().next().map_or(0, |(_, member)| member.ensemble)
}

/// For each member id, the newest data directory that has it, in order of id.
pub(crate) fn current_members(membership: &Membership) -> Vec<(RaftId, &proto::Member)> {
    let mut members: Vec<_> = membership.nodes().map(|(&raft_id, member)| (raft_id, member)).collect();
    members.sort_by_key(|(_, member)| (member.id, std::cmp::Reverse(member.generation)));
    members.dedup_by_key(|(_, member)| member.id);
    members
}

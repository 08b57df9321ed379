//! openraft's types, as zabra uses them.

use openraft::type_config::alias;
use zabra_proto as proto;

use crate::Member;
use crate::raft::runtime::RaftRuntime;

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

pub(crate) type Entry = alias::EntryOf<Types>;
pub(crate) type LogId = alias::LogIdOf<Types>;
pub(crate) type Vote = alias::VoteOf<Types>;
pub(crate) type Membership = alias::MembershipOf<Types>;
pub(crate) type StoredMembership = alias::StoredMembershipOf<Types>;
pub(crate) type SnapshotMeta = alias::SnapshotMetaOf<Types>;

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

/// The members that are not being removed, in order of id.
pub(crate) fn staying_members(membership: &Membership) -> Vec<Member> {
    let records = current_members(membership).into_iter().map(|(_, record)| record);
    records.filter(|record| !record.leaving).map(Member::from_record).collect()
}

/// It grows with each `reconfig` that changes no line.
pub(crate) fn revision_of(membership: &Membership) -> u64 {
    membership.nodes().map(|(_, member)| member.revision).max().unwrap_or(0)
}

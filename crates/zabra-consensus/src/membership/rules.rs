//! What a change of members makes of the member records, and whether it may be made.

use std::collections::BTreeMap;

use zabra_host::entropy::random_id;
use zabra_proto as proto;

use crate::call_error::CallError;
use crate::config::is_wildcard;
use crate::raft::types::{Membership, RaftId, current_members};

/// Each member's current data directory and record, by member id.
pub(crate) type Records = BTreeMap<u64, (RaftId, proto::Member)>;

pub(crate) fn records_of(membership: &Membership) -> Records {
    let current = current_members(membership).into_iter();
    current.map(|(raft_id, record)| (record.id, (raft_id, record.clone()))).collect()
}

/// The records in `after` that are not in `before`, by Raft id.
pub(crate) fn differences(before: &Records, after: &Records) -> BTreeMap<RaftId, proto::Member> {
    after
        .iter()
        .filter(|(id, record)| before.get(id) != Some(record))
        .map(|(_, record)| record.clone())
        .collect()
}

pub(crate) fn edited(
    mut records: Records,
    mut change: proto::MemberChange,
    ensemble: u64,
) -> Result<Records, CallError> {
    if change.removes_others {
        change.remove =
            records.keys().copied().filter(|&id| change.set.iter().all(|kept| kept.id != id)).collect();
    }
    for member in change.add {
        match records.get(&member.id).filter(|(_, record)| !record.leaving) {
            None => change.set.push(member),
            Some((_, record)) if record.address == member.address => {}
            Some(_) => {
                let cause = format!("{} is a member already, at another address", member.id);
                return Err(CallError::Invalid(cause));
            }
        }
    }
    for member in change.set.iter().cloned() {
        // Until a data directory joins, a Raft id that none has keeps its place.
        let placeholder = (random_id(), proto::Member::default());
        let (_, record) = records.entry(member.id).or_insert(placeholder);
        let is_moved = record.address != member.address && !is_wildcard(&member.address);
        *record = proto::Member {
            ensemble,
            address_is_explicit: record.address_is_explicit || is_moved,
            is_from_reconfig: change.is_reconfig,
            generation: record.generation,
            revision: record.revision,
            zone: record.zone.clone(),
            ..member
        };
    }
    let stranger = |id: u64| CallError::Invalid(format!("{id} is not a member"));
    for id in change.promote {
        records.get_mut(&id).ok_or_else(|| stranger(id))?.1.observer = false;
    }
    for id in change.remove {
        records.get_mut(&id).ok_or_else(|| stranger(id))?.1.leaving = true;
    }
    for member in change.set.iter().filter(|member| !is_wildcard(&member.address)) {
        let mut others = records.values().filter(|(_, other)| other.id != member.id && !other.leaving);
        if let Some((_, other)) = others.find(|(_, other)| other.address == member.address) {
            return Err(CallError::Invalid(format!(
                "member {} has the address {}",
                other.id, member.address
            )));
        }
    }
    Ok(records)
}

/// How the leader finds the members, by id.
#[derive(Default)]
pub(crate) struct Attendance {
    /// Those that are in touch with it.
    pub(crate) working: Vec<u64>,
    /// Those that are not members yet, and answer at their address.
    pub(crate) waiting: Vec<u64>,
}

/// Refuses a change after which a majority of the voters would not be there. A member that is yet to start counts as absent in a
/// `reconfig`. Otherwise it does not count at all, since it will vote only once it works.
pub(crate) fn require_quorum(
    before: &Records,
    after: &Records,
    change: &proto::MemberChange,
    votes: impl Fn(&RaftId) -> bool,
    attendance: &Attendance,
) -> Result<(), CallError> {
    let mut voters = 0;
    let mut down = Vec::new();
    for (id, (raft_id, _)) in after.iter().filter(|(_, (_, record))| record.wants_vote()) {
        let is_present = attendance.working.contains(id) || attendance.waiting.contains(id);
        let was_observer = before.get(id).is_some_and(|(_, record)| record.observer);
        // A member whose blank directory is still catching up holds its seat through the one it lost.
        let holds_a_seat = votes(raft_id)
            || before.get(id).is_some_and(|(_, record)| !record.observer && record.generation > 1);
        match is_present {
            false if was_observer && change.promote.contains(id) => {
                return Err(CallError::NoQuorum(format!("member {id} does not answer, so it cannot vote")));
            }
            false if holds_a_seat || change.is_reconfig => down.push(id.to_string()),
            false => continue,
            true => {}
        }
        voters += 1;
    }
    match voters {
        0 => Err(CallError::NoQuorum("that would leave no member to vote".to_owned())),
        _ if 2 * down.len() >= voters => Err(CallError::NoQuorum(format!(
            "that would lose the quorum: of {voters} voters, {} would be down",
            down.join(" and ")
        ))),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn member(id: u64) -> proto::Member {
        proto::Member { id, address: format!("host-{id}:1"), generation: 1, ..proto::Member::default() }
    }

    #[test]
    fn a_change_must_make_sense_and_leave_a_working_majority() {
        let remove = |ids: &[u64]| proto::MemberChange { remove: ids.to_vec(), ..Default::default() };
        let add = |member| proto::MemberChange { add: vec![member], ..Default::default() };
        let promote = || proto::MemberChange { promote: vec![4], ..Default::default() };
        let reconfig = |joining: &[u64], remove: &[u64]| proto::MemberChange {
            set: joining.iter().copied().map(member).collect(),
            remove: remove.to_vec(),
            is_reconfig: true,
            ..Default::default()
        };
        let swapped = [(1, 2), (2, 1)].map(|(id, other)| proto::Member { id, ..member(other) });
        // Members 1 to 3 vote and member 4 observes. Each one's Raft id is its own id.
        for (change, working, refusal) in [
            (remove(&[3]), &[1, 2][..], ""),
            (remove(&[2]), &[1, 2], "that would lose the quorum"),
            (remove(&[1, 2, 3]), &[1, 2, 3], "that would leave no member to vote"),
            (remove(&[9]), &[1, 2, 3], "9 is not a member"),
            (add(member(5)), &[1, 2], ""),
            (add(member(3)), &[1, 2, 3], ""),
            (add(member(4)), &[1, 2, 3], ""),
            (add(proto::Member { id: 3, ..member(5) }), &[1, 2, 3], "3 is a member already"),
            (proto::MemberChange { set: swapped.to_vec(), ..Default::default() }, &[1, 2, 3], ""),
            (reconfig(&[5], &[]), &[1, 2, 3], ""),
            (reconfig(&[5], &[]), &[1, 2], "that would lose the quorum"),
            (reconfig(&[5], &[2]), &[1, 2, 5], ""),
            (reconfig(&[4], &[]), &[1, 2, 3], ""),
            (add(proto::Member { id: 5, ..member(2) }), &[1, 2, 3], "member 2 has the address"),
            (promote(), &[1, 2, 4], ""),
            (promote(), &[1, 2, 3], "member 4 does not answer"),
        ] {
            let before: Records =
                (1..=4).map(|id| (id, (id, proto::Member { observer: id == 4, ..member(id) }))).collect();
            let after = edited(before.clone(), change.clone(), 7);
            let attendance = Attendance { working: working.to_vec(), waiting: Vec::new() };
            let votes = |&raft_id: &RaftId| raft_id <= 3;
            let outcome =
                after.and_then(|after| require_quorum(&before, &after, &change, votes, &attendance));
            let text = outcome.err().map(|error| error.to_string()).unwrap_or_default();
            assert!(text.starts_with(refusal) && text.is_empty() == refusal.is_empty(), "{change:?}: {text}");
        }
    }
}

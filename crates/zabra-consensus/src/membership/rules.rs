//! What a change of members makes of the member records, and whether it may be made.

use std::collections::BTreeMap;

use zabra_host::entropy::random_id;
use zabra_proto as proto;

use crate::call_error::CallError;
use crate::raft::types::RaftId;

/// Each member's current data directory and record, by member id.
pub(crate) type Records = BTreeMap<u64, (RaftId, proto::Member)>;

pub(crate) fn edited(
    mut records: Records,
    mut change: proto::MemberChange,
    ensemble: u64,
) -> Result<Records, CallError> {
    if change.removes_others {
        change.remove =
            records.keys().copied().filter(|&id| change.set.iter().all(|kept| kept.id != id)).collect();
    }
    let stranger = |id: u64| CallError::Invalid(format!("{id} is not a member"));
    if let Some(member) = change.add.iter().find(|member| records.contains_key(&member.id)) {
        return Err(CallError::Invalid(format!("{} is a member already", member.id)));
    }
    for member in change.add.into_iter().chain(change.set) {
        if let Some((other, _)) =
            records.iter().find(|(id, (_, other))| **id != member.id && other.address == member.address)
        {
            return Err(CallError::Invalid(format!("member {other} has the address {}", member.address)));
        }
        // Until a data directory joins, a Raft id that none has keeps its place.
        let placeholder = (random_id(), proto::Member::default());
        let (_, record) = records.entry(member.id).or_insert(placeholder);
        let address_is_explicit = record.address_is_explicit || record.address != member.address;
        *record = proto::Member { generation: record.generation, ensemble, address_is_explicit, ..member };
    }
    for id in change.promote {
        records.get_mut(&id).ok_or_else(|| stranger(id))?.1.observer = false;
    }
    for id in change.remove {
        records.get_mut(&id).ok_or_else(|| stranger(id))?.1.leaving = true;
    }
    Ok(records)
}

/// Refuses a change after which a majority of the voters would not be working. A member that is yet to
/// start does not count, since it will vote only once it works.
pub(crate) fn require_quorum(
    before: &Records,
    after: &Records,
    votes: impl Fn(&RaftId) -> bool,
    working: &[RaftId],
) -> Result<(), CallError> {
    let mut voters = 0;
    let mut down = Vec::new();
    for (id, (raft_id, _)) in after.iter().filter(|(_, (_, record))| record.wants_vote()) {
        let was_observer = before.get(id).is_some_and(|(_, record)| record.observer);
        // A member whose blank directory is still catching up holds its seat through the one it lost.
        let holds_a_seat = votes(raft_id)
            || before.get(id).is_some_and(|(_, record)| !record.observer && record.generation > 1);
        match working.contains(raft_id) {
            false if was_observer => {
                return Err(CallError::NoQuorum(format!("member {id} does not answer, so it cannot vote")));
            }
            false if holds_a_seat => down.push(id.to_string()),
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
        // Members 1 to 3 vote and member 4 observes. Each one's Raft id is its own id.
        for (change, working, refusal) in [
            (remove(&[3]), &[1, 2][..], ""),
            (remove(&[2]), &[1, 2], "that would lose the quorum"),
            (remove(&[1, 2, 3]), &[1, 2, 3], "that would leave no member to vote"),
            (remove(&[9]), &[1, 2, 3], "9 is not a member"),
            (add(member(5)), &[1, 2], ""),
            (add(member(3)), &[1, 2, 3], "3 is a member already"),
            (add(proto::Member { id: 5, ..member(2) }), &[1, 2, 3], "member 2 has the address"),
            (promote(), &[1, 2, 4], ""),
            (promote(), &[1, 2, 3], "member 4 does not answer"),
        ] {
            let before: Records =
                (1..=4).map(|id| (id, (id, proto::Member { observer: id == 4, ..member(id) }))).collect();
            let after = edited(before.clone(), change.clone(), 7);
            let outcome =
                after.and_then(|after| require_quorum(&before, &after, |&raft_id| raft_id <= 3, working));
            let text = outcome.err().map(|error| error.to_string()).unwrap_or_default();
            assert!(text.starts_with(refusal) && text.is_empty() == refusal.is_empty(), "{change:?}: {text}");
        }
    }
}

//! The leader's care of the membership: it moves the voters, a safe step at a time, towards what the member
//! records ask for. All it knows is in those records, so the next leader carries on where this one stops.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::{ChangeMembers, Precondition};
use zabra_host::time::sleep;
use zabra_proto as proto;

use crate::raft::node::{RaftNode, is_caught_up};
use crate::raft::types::{Membership, RaftId, current_members};
use crate::{Role, View};

const CHECK_INTERVAL: Duration = Duration::from_millis(50);

pub(crate) async fn run(node: Arc<RaftNode>) {
    loop {
        let has_work = |view: &View| {
            view.role == Role::Leader && next_change(view.membership.membership(), |_| true).is_some()
        };
        node.view_where(has_work).await;
        let metrics = node.raft.metrics().borrow_watched().clone();
        let last_membership_log_id = *metrics.membership_config.log_id();
        let change =
            next_change(metrics.membership_config.membership(), |raft_id| is_caught_up(&metrics, raft_id));
        if let Some(change) = change {
            let unchanged = Precondition::LastMembershipLogId { last_membership_log_id };
            if let Err(error) = node.raft.change_membership_if(change, true, [unchanged]).await {
                tracing::debug!("cannot change the voters yet: {error}");
            }
        }
        sleep(CHECK_INTERVAL).await;
    }
}

/// The next step towards what the records ask for, if one can be taken now.
fn next_change(
    membership: &Membership,
    is_caught_up: impl Fn(RaftId) -> bool,
) -> Option<ChangeMembers<RaftId, proto::Member>> {
    let voters = match membership.get_joint_config().as_slice() {
        [voters] => voters,
        // A leader died halfway through a change.
        joint => return Some(ChangeMembers::ReplaceAllVoters(joint.last()?.clone())),
    };
    let current = current_members(membership);
    let mut wanted = BTreeSet::new();
    for &(raft_id, member) in current.iter().filter(|(_, member)| member.wants_vote()) {
        if voters.contains(&raft_id) || is_caught_up(raft_id) {
            wanted.insert(raft_id);
        } else {
            // Its earlier directory keeps the seat, so that the size of a majority does not change.
            wanted.extend(
                voters
                    .iter()
                    .filter(|voter| membership.get_node(voter).is_some_and(|old| old.id == member.id)),
            );
        }
    }
    if wanted != *voters && !wanted.is_empty() {
        return Some(ChangeMembers::ReplaceAllVoters(wanted));
    }
    let is_current =
        |raft_id: &RaftId| current.iter().any(|(current, member)| current == raft_id && !member.leaving);
    let replaced: BTreeSet<RaftId> =
        membership.non_write_voter_ids().filter(|learner| !is_current(learner)).collect();
    (!replaced.is_empty()).then_some(ChangeMembers::RemoveNodes(replaced))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A member's id, the generation of its directory, and whether it is to `vote`, `observe` or `leave`.
    type Record = (u64, u64, &'static str);

    #[test]
    fn the_voters_move_towards_the_records_one_safe_step_at_a_time() {
        let voters =
            |raft_ids: &[RaftId]| Some(ChangeMembers::ReplaceAllVoters(raft_ids.iter().copied().collect()));
        let forget_third = || Some(ChangeMembers::RemoveNodes([3].into()));
        // Members 1 and 2 vote with the Raft ids 1 and 2. Further records get the Raft ids 3 and 4.
        let cases = [
            (&[&[1, 2, 3][..]][..], &[(3, 1, "vote")][..], false, None),
            (&[&[1, 2]], &[(3, 1, "vote")], false, None),
            (&[&[1, 2]], &[(3, 1, "vote")], true, voters(&[1, 2, 3])),
            (&[&[1, 2]], &[(3, 1, "observe")], true, None),
            (&[&[1, 2, 3]], &[(3, 1, "leave")], true, voters(&[1, 2])),
            (&[&[1, 2]], &[(3, 1, "leave")], true, forget_third()),
            (&[&[1, 2, 3]], &[(3, 1, "vote"), (3, 2, "vote")], false, None),
            (&[&[1, 2, 3]], &[(3, 1, "vote"), (3, 2, "vote")], true, voters(&[1, 2, 4])),
            (&[&[1, 2, 4]], &[(3, 1, "vote"), (3, 2, "vote")], true, forget_third()),
            (&[&[1, 2], &[1, 2, 3]], &[(3, 1, "vote")], false, voters(&[1, 2, 3])),
        ];
        for (sets, further, is_caught_up, expected) in cases {
            let record = |&(id, generation, part): &Record| proto::Member {
                id,
                generation,
                observer: part == "observe",
                leaving: part == "leave",
                ..proto::Member::default()
            };
            let records = [(1, 1, "vote"), (2, 1, "vote")].iter().chain(further).map(record);
            let records: std::collections::BTreeMap<RaftId, proto::Member> = (1..).zip(records).collect();
            let joint = sets.iter().map(|set| set.iter().copied().collect()).collect();
            let membership = Membership::new(joint, records).unwrap();
            assert_eq!(next_change(&membership, |_| is_caught_up), expected, "{sets:?}, {further:?}");
        }
    }
}

//! The leader's care of the membership: it moves the voters, a safe step at a time, towards what the member
//! records ask for. All it knows is in those records, so the next leader carries on where this one stops.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use openraft::ChangeMembers;
use openraft::async_runtime::WatchReceiver;
use zabra_host::time::sleep;
use zabra_proto as proto;

use crate::election::failover;
use crate::raft::node::{RaftNode, is_caught_up};
use crate::raft::types::{Membership, RaftId, current_members};
use crate::{Role, View};

const CHECK_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Debug, PartialEq)]
enum Step {
    Change(ChangeMembers<RaftId, proto::Member>),
    /// The leader is to lose its vote, and this voter is to keep its own.
    HandOver(RaftId),
}

pub(crate) async fn run(node: Arc<RaftNode>) {
    let own = node.identity.raft_id;
    loop {
        let has_work = |view: &View| {
            view.role == Role::Leader && next_step(view.membership.membership(), own, |_| true).is_some()
        };
        node.view_where(has_work).await;
        let metrics = node.raft.metrics().borrow_watched().clone();
        let membership = &metrics.membership_config;
        match next_step(membership.membership(), own, |raft_id| is_caught_up(&metrics, raft_id)) {
            Some(Step::Change(change)) => {
                if let Err(error) = node.change_membership(membership, change).await {
                    tracing::debug!("cannot change the voters yet: {error}");
                }
            }
            Some(Step::HandOver(successor)) => _ = failover::transfer_to(&node, successor).await,
            None => {}
        }
        sleep(CHECK_INTERVAL).await;
    }
}

/// The next step towards what the records ask for, if one can be taken now.
fn next_step(membership: &Membership, leader: RaftId, is_caught_up: impl Fn(RaftId) -> bool) -> Option<Step> {
    let voters = match membership.get_joint_config().as_slice() {
        [voters] => voters,
        // A leader died halfway through a change.
        joint => return Some(Step::Change(ChangeMembers::ReplaceAllVoters(joint.last()?.clone()))),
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
    if !wanted.is_empty() && !wanted.contains(&leader) {
        match wanted.intersection(voters).find(|&&voter| is_caught_up(voter)) {
            Some(&successor) => return Some(Step::HandOver(successor)),
            None => wanted.extend(voters),
        }
    }
    // Voters of whom half are down could neither finish the change nor undo it.
    let has_quorum = 2 * wanted.iter().filter(|&&voter| is_caught_up(voter)).count() > wanted.len();
    if wanted != *voters && has_quorum {
        return Some(Step::Change(ChangeMembers::ReplaceAllVoters(wanted)));
    }
    let is_current =
        |raft_id: &RaftId| current.iter().any(|(current, member)| current == raft_id && !member.leaving);
    let replaced: BTreeSet<RaftId> =
        membership.non_write_voter_ids().filter(|learner| !is_current(learner)).collect();
    (!replaced.is_empty()).then_some(Step::Change(ChangeMembers::RemoveNodes(replaced)))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A member's id, the generation of its directory, and whether it is to `vote`, `observe` or `leave`.
    type Record = (u64, u64, &'static str);

    #[test]
    fn the_voters_move_towards_the_records_one_safe_step_at_a_time() {
        let voters = |raft_ids: &[RaftId]| {
            Some(Step::Change(ChangeMembers::ReplaceAllVoters(raft_ids.iter().copied().collect())))
        };
        let forget_third = || Some(Step::Change(ChangeMembers::RemoveNodes([3].into())));
        // Members 1 and 2 are to vote, and have the Raft ids 1 and 2. Further records get the Raft ids 3 and 4. Of those that
        // are caught up, the first leads.
        let cases = [
            (&[&[1, 2, 3][..]][..], &[(3, 1, "vote")][..], &[1, 2][..], None),
            (&[&[1, 2]], &[(3, 1, "vote")], &[1, 2], None),
            (&[&[1, 2]], &[(3, 1, "vote")], &[1, 2, 3], voters(&[1, 2, 3])),
            (&[&[1, 2]], &[(3, 1, "observe")], &[1, 2, 3], None),
            (&[&[1, 2, 3]], &[(3, 1, "leave")], &[1, 2, 3], voters(&[1, 2])),
            (&[&[1, 2, 3]], &[(3, 1, "leave")], &[1, 3], None),
            (&[&[1, 2, 3]], &[(3, 1, "leave"), (4, 1, "vote")], &[1, 3, 4], voters(&[1, 2, 4])),
            (&[&[1, 2, 3]], &[(3, 1, "leave")], &[3, 2], Some(Step::HandOver(2))),
            (&[&[3]], &[(3, 1, "leave")], &[3, 1], voters(&[1, 3])),
            (&[&[1, 2]], &[(3, 1, "leave")], &[1, 2, 3], forget_third()),
            (&[&[1, 2, 3]], &[(3, 1, "vote"), (3, 2, "vote")], &[1, 2], None),
            (&[&[1, 2, 3]], &[(3, 1, "vote"), (3, 2, "vote")], &[1, 2, 4], voters(&[1, 2, 4])),
            (&[&[1, 2, 4]], &[(3, 1, "vote"), (3, 2, "vote")], &[1, 2, 4], forget_third()),
            (&[&[1, 2], &[1, 2, 3]], &[(3, 1, "vote")], &[1, 2], voters(&[1, 2, 3])),
        ];
        for (sets, further, caught_up, expected) in cases {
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
            let step = next_step(&membership, caught_up[0], |raft_id| caught_up.contains(&raft_id));
            assert_eq!(step, expected, "{sets:?}, {further:?}, {caught_up:?}");
        }
    }
}

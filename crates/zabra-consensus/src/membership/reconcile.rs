//! The leader's care of the membership: it moves the voters, a safe step at a time, towards what the member
//! records ask for. All it knows is in those records, so the next leader carries on where this one stops.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::{ChangeMembers, Instant, Precondition};
use zabra_host::time::sleep;
use zabra_proto as proto;

use crate::raft::{Membership, RaftId, Types, current_members};
use crate::transport::peers::CALL_TIMEOUT;
use crate::{Consensus, Role};

const CHECK_INTERVAL: Duration = Duration::from_millis(50);

/// A learner this few entries behind may start voting.
const CAUGHT_UP_ENTRIES: u64 = 1000;

pub(crate) async fn run(consensus: Arc<Consensus>) {
    let mut view = consensus.view();
    loop {
        let has_work = |view: &crate::View| {
            view.role == Role::Leader && next_change(view.membership.membership(), |_| true).is_some()
        };
        if view.wait_for(has_work).await.is_err() {
            return;
        }
        let metrics = consensus.raft.metrics().borrow_watched().clone();
        let last_membership_log_id = *metrics.membership_config.log_id();
        let change =
            next_change(metrics.membership_config.membership(), |raft_id| is_caught_up(&metrics, raft_id));
        if let Some(change) = change {
            let unchanged = Precondition::LastMembershipLogId { last_membership_log_id };
            if let Err(error) = consensus.raft.change_membership_if(change, true, [unchanged]).await {
                tracing::debug!("cannot change the voters yet: {error}");
            }
        }
        sleep(CHECK_INTERVAL).await;
    }
}

/// On the leader: whether a data directory answers and keeps up.
pub(crate) fn is_caught_up(metrics: &openraft::RaftMetrics<Types>, raft_id: RaftId) -> bool {
    let matched = metrics.replication.as_ref().and_then(|progress| *progress.get(&raft_id)?);
    let heard = metrics.heartbeat.as_ref().and_then(|heard| *heard.get(&raft_id)?);
    matched.is_some_and(|matched| matched.index + CAUGHT_UP_ENTRIES >= metrics.last_log_index.unwrap_or(0))
        && heard.is_some_and(|heard| heard.elapsed() < CALL_TIMEOUT)
}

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

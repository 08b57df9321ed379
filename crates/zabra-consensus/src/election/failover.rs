//! Changes of leader that need not wait for a timeout: a leader that leaves, and one that is seen to be gone.

use std::cmp::Reverse;
use std::time::Duration;

use futures_util::future::join_all;
use openraft::async_runtime::WatchReceiver;
use zabra_host::time::{Instant, sleep, sleep_until, timeout};

use crate::election::loyalty::{self, Loyalty};
use crate::raft::convert::Convert;
use crate::raft::node::RaftNode;
use crate::raft::types::{LogId, RaftId};
use crate::raft::view::Leader;
use crate::transport::peers::Peers;
use crate::{Role, View};

/// How long a leaving leader waits for its successor.
const HAND_OVER_TIMEOUT: Duration = Duration::from_millis(700);

/// Survivors stand for election this far apart, so that they do not split the vote.
const TURN: Duration = Duration::from_millis(15);

/// If this member leads, makes the most advanced other voter the leader.
pub(crate) async fn hand_over(node: &RaftNode) {
    let metrics = node.raft.metrics().borrow_watched().clone();
    let (Some(progress), Some(heartbeats)) = (metrics.replication, metrics.heartbeat) else { return };
    let voters = metrics.membership_config.voter_ids().filter(|&voter| voter != metrics.id);
    // Of two that hold the same log, one may have died since.
    let successor = voters.max_by_key(|voter| (progress.get(voter).copied(), heartbeats.get(voter).copied()));
    if let Some(successor) = successor {
        transfer_to(node, successor).await;
    }
}

/// Makes `successor` the leader in place of this member, and says whether anyone has taken over.
pub(crate) async fn transfer_to(node: &RaftNode, successor: RaftId) -> bool {
    let replaced = node.view_where(|view| view.role != Role::Leader && view.leader.is_some());
    node.raft.trigger().transfer_leader(successor).await.is_ok()
        && timeout(HAND_OVER_TIMEOUT, replaced).await.is_ok()
}

/// If the leader's port turns this member away, calls an election now.
///
/// A mistake costs nothing: the election opens with a pre-vote, which members that still hear from the
/// leader refuse, and no read relies on the lease that is given up here.
pub(crate) async fn replace_if_gone(node: &RaftNode, peers: &Peers, loyalty: &Loyalty, leader: &Leader) {
    let own_id = node.identity.raft_id;
    if leader.raft_id == own_id || !peers.is_refusing(&leader.record).await {
        return;
    }
    let view = node.view();
    if view.leader.as_ref() != Some(leader) || !view.is_voter(own_id) {
        return;
    }
    loyalty.forget_leader();
    loyalty::end_lease(node).await;
    let first_turn = Instant::now() + TURN / 5;
    let rivals = view.membership.voter_ids().filter(|&voter| voter != leader.raft_id && voter != own_id);
    let ask = async |rival: RaftId| (rival, last_entry_of(peers, &view, rival).await);
    let rivals = join_all(rivals.map(ask)).await;
    let own_last_entry = node.raft.data_metrics().borrow_watched().last_log;
    sleep_until(first_turn + TURN * rank(own_id, own_last_entry, &rivals)).await;
    node.stand_for_election().await;
    sleep(TURN * 2).await;
}

/// Asking also opens the connection that the votes are about to need.
async fn last_entry_of(peers: &Peers, view: &View, voter: RaftId) -> Option<LogId> {
    let peer_info = timeout(TURN, peers.greet(view.membership.get_node(&voter)?)).await.ok()?.ok()?;
    Convert::from_proto(peer_info.last_log_id)
}

/// How many survivors stand before this one. Those with a better log do, since they would refuse it their vote. One that
/// has not answered is taken to have the same log.
fn rank(own_id: RaftId, own_last_entry: Option<LogId>, rivals: &[(RaftId, Option<LogId>)]) -> u32 {
    let is_ahead = |&&(rival, last_entry): &&(RaftId, Option<LogId>)| {
        (last_entry.or(own_last_entry), Reverse(rival)) > (own_last_entry, Reverse(own_id))
    };
    rivals.iter().filter(is_ahead).count() as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_survivor_with_the_best_log_stands_first() {
        let entry = |index| LogId::from_proto(zabra_proto::LogId { term: 1, index });
        // The last entries of survivors 1 and 3, and the rank of survivor 2, whose last entry is 10.
        for (first, third, expected) in [
            (Some(10), Some(10), 1),
            (Some(9), Some(10), 0),
            (Some(9), Some(11), 1),
            (Some(11), Some(11), 2),
            (None, None, 1),
        ] {
            let rivals = [(1, first.map(entry)), (3, third.map(entry))];
            assert_eq!(rank(2, Some(entry(10)), &rivals), expected, "{first:?} and {third:?}");
        }
    }
}

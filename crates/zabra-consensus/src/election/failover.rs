//! Changes of leader that need not wait for a timeout: a leader that leaves, and one that is seen to be gone.

use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use zabra_host::time::{sleep, timeout};

use crate::Role;
use crate::election::loyalty::{self, Loyalty};
use crate::raft::node::RaftNode;
use crate::raft::types::RaftId;
use crate::raft::view::Leader;
use crate::transport::peers::Peers;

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
    let metrics = node.raft.server_metrics().borrow_watched().clone();
    let mut survivors = metrics.membership_config.voter_ids().filter(|&voter| voter != leader.raft_id);
    let Some(rank) = survivors.position(|voter| voter == own_id) else { return };
    if metrics.current_leader != Some(leader.raft_id) {
        return;
    }
    loyalty.forget_leader();
    loyalty::end_lease(node).await;
    sleep(TURN * rank as u32 + TURN / 5).await;
    node.stand_for_election().await;
    sleep(TURN * 2).await;
}

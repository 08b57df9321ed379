//! Changes of leader that need not wait for a timeout: a leader that leaves, and one that is seen to be gone.

use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use zabra_host::time::{sleep, timeout};

use crate::election::loyalty;
use crate::health::view::Leader;
use crate::raft::RaftId;
use crate::{Consensus, Role};

/// How long a leaving leader waits for its successor.
const HAND_OVER_TIMEOUT: Duration = Duration::from_millis(700);

/// Survivors stand for election this far apart, so that they do not split the vote.
const TURN: Duration = Duration::from_millis(15);

/// If this member leads, makes the most advanced other voter the leader.
pub(crate) async fn hand_over(consensus: &Consensus) {
    let metrics = consensus.raft.metrics().borrow_watched().clone();
    let (Some(progress), Some(heartbeats)) = (metrics.replication, metrics.heartbeat) else { return };
    let voters = metrics.membership_config.voter_ids().filter(|&voter| voter != metrics.id);
    // Of two that hold the same log, one may have died since.
    let successor = voters.max_by_key(|voter| (progress.get(voter).copied(), heartbeats.get(voter).copied()));
    if let Some(successor) = successor {
        transfer_to(consensus, successor).await;
    }
}

/// Makes `successor` the leader in place of this member, and says whether anyone has taken over.
pub(crate) async fn transfer_to(consensus: &Consensus, successor: RaftId) -> bool {
    let mut view = consensus.view();
    let replaced = view.wait_for(|view| view.role != Role::Leader && view.leader.is_some());
    consensus.raft.trigger().transfer_leader(successor).await.is_ok()
        && timeout(HAND_OVER_TIMEOUT, replaced).await.is_ok()
}

/// If the leader's port turns this member away, calls an election now.
///
/// A mistake costs nothing: the election opens with a pre-vote, which members that still hear from the
/// leader refuse, and no read relies on the lease that is given up here.
pub(crate) async fn replace_if_gone(consensus: &Consensus, leader: &Leader) {
    let own_id = consensus.identity.raft_id;
    if leader.raft_id == own_id || !consensus.peers.is_refusing(&leader.record).await {
        return;
    }
    let metrics = consensus.raft.server_metrics().borrow_watched().clone();
    let mut survivors = metrics.membership_config.voter_ids().filter(|&voter| voter != leader.raft_id);
    let Some(rank) = survivors.position(|voter| voter == own_id) else { return };
    if metrics.current_leader != Some(leader.raft_id) {
        return;
    }
    consensus.loyalty.forget_leader();
    loyalty::end_lease(consensus).await;
    sleep(TURN * rank as u32 + TURN / 5).await;
    _ = consensus.raft.trigger().elect(true).await;
    sleep(TURN * 2).await;
}

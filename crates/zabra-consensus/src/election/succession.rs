//! Whether the other voters would do better than a leader that is slow. Where every disk or every link is slow, an election
//! would only turn slow writes into none.

use std::time::Duration;

use futures_util::future::join_all;
use zabra_host::time::timeout;

use crate::raft::node::RaftNode;
use crate::raft::types::RaftId;
use crate::transport::peers::Peers;

/// Whether the voters other than the leader make a majority that keeps up. One that does not answer within `patience`
/// counts as `if_silent` says.
async fn has_a_quick_majority(node: &RaftNode, peers: &Peers, patience: Duration, if_silent: bool) -> bool {
    let view = node.view();
    let voters: Vec<RaftId> = view.membership.voter_ids().collect();
    let leader = view.leader.as_ref().map(|leader| leader.raft_id);
    let is_quick = async |voter: &RaftId| {
        let Some(record) = view.membership.get_node(voter).filter(|_| *voter != node.identity.raft_id) else {
            return true;
        };
        match timeout(patience, peers.greet(record)).await {
            Ok(Ok(peer_info)) => !peer_info.has_slow_disk,
            _ => if_silent,
        }
    };
    let verdicts = join_all(voters.iter().filter(|&&voter| Some(voter) != leader).map(is_quick)).await;
    2 * verdicts.into_iter().filter(|&is_quick| is_quick).count() > voters.len()
}

/// On the leader, whose own links may be the reason why a voter is silent.
pub(crate) async fn may_be_quick(node: &RaftNode, peers: &Peers) -> bool {
    has_a_quick_majority(node, peers, node.config.election_timeout, true).await
}

/// On a follower whose own disk keeps up.
pub(crate) async fn is_known_to_be_quick(node: &RaftNode, peers: &Peers) -> bool {
    has_a_quick_majority(node, peers, node.config.promptness() / 4, false).await
}

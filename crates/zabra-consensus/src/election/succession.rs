//! Whether the other voters would do better than a leader that is slow. Where every disk or every link is slow, an election
//! would only turn slow writes into none.

use std::time::Duration;

use futures_util::future::join_all;
use zabra_host::time::timeout;

use crate::raft::node::RaftNode;
use crate::raft::types::RaftId;
use crate::transport::peers::Peers;

/// The longest that a greeting is made, to time a link.
const MAX_TRIAL_BYTES: u64 = 32 << 10;

/// How the other voters are tried.
struct Trial {
    bytes: u64,
    patience: Duration,
    /// Whether one that does not answer in time counts as quick.
    trusts_the_silent: bool,
}

/// Whether the voters other than the leader make a majority that keeps up.
async fn has_a_quick_majority(node: &RaftNode, peers: &Peers, trial: Trial) -> bool {
    let view = node.view();
    let voters: Vec<RaftId> = view.membership.voter_ids().collect();
    let leader = view.leader.as_ref().map(|leader| leader.raft_id);
    let is_quick = async |voter: &RaftId| {
        let Some(record) = view.membership.get_node(voter).filter(|_| *voter != node.identity.raft_id) else {
            return true;
        };
        match timeout(trial.patience, peers.greet_at_length(record, trial.bytes as usize)).await {
            Ok(Ok(peer_info)) => !peer_info.has_slow_disk,
            _ => trial.trusts_the_silent,
        }
    };
    let verdicts = join_all(voters.iter().filter(|&&voter| Some(voter) != leader).map(is_quick)).await;
    2 * verdicts.into_iter().filter(|&is_quick| is_quick).count() > voters.len()
}

/// On the leader, whose own links may be the reason why a voter is silent.
pub(crate) async fn may_be_quick(node: &RaftNode, peers: &Peers) -> bool {
    has_a_quick_majority(
        node,
        peers,
        Trial { bytes: 0, patience: node.config.election_timeout, trusts_the_silent: true },
    )
    .await
}

/// On a follower whose own disk keeps up, while `bytes` of writes wait.
pub(crate) async fn is_known_to_be_quick(node: &RaftNode, peers: &Peers, bytes: u64) -> bool {
    let trial = Trial {
        bytes: bytes.min(MAX_TRIAL_BYTES),
        patience: node.config.promptness() / 4,
        trusts_the_silent: false,
    };
    has_a_quick_majority(node, peers, trial).await
}

//! The ensemble version, which lets members be upgraded one at a time.
//!
//! Every member says in its peer info which version it supports. The leader raises the ensemble's version, through
//! the log, once every member supports a higher one. Until then it keeps anything newer out of the log, because an
//! entry that a member cannot apply stops that member for good.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use zabra_host::time::sleep;
use zabra_proto::{Batch, PeerInfo};
use zabra_store::records::{FIRST_VERSION, Version};

use crate::raft::node::RaftNode;
use crate::raft::types::{RaftId, current_members};
use crate::transport::peers::Peers;
use crate::{Machine, Role, View};

/// How often a leader asks the members whether the version can be raised, for as long as it cannot.
const CHECK_INTERVAL: Duration = Duration::from_millis(500);

/// Whenever this member leads, raises the version as far as all members allow.
pub(crate) async fn run(node: Arc<RaftNode>, peers: Arc<Peers>) {
    while node.machine.summary().version < node.config.max_version {
        let view = node.view_where(|view| view.role == Role::Leader).await;
        // A new leader takes no write until a quorum has answered it.
        _ = node.renew_as_leader(&[]).await;
        let allowed = allowed_by_all(&node, &peers, &view).await;
        let has_same_members = node.view().membership == view.membership;
        if allowed > node.machine.summary().version && has_same_members {
            node.propose_as_leader(view.term, node.machine.raise_command(allowed)).await;
        }
        sleep(CHECK_INTERVAL).await;
    }
}

async fn allowed_by_all(node: &RaftNode, peers: &Peers, view: &View) -> Version {
    let members = current_members(view.membership.membership());
    let others = members.into_iter().filter(|(raft_id, _)| *raft_id != node.identity.raft_id);
    let ask = async |(raft_id, record)| allowed_by(raft_id, peers.greet(record).await.ok());
    join_all(others.map(ask)).await.into_iter().fold(node.config.max_version, Version::min)
}

/// A member that does not answer may come back with any release.
fn allowed_by(raft_id: RaftId, peer_info: Option<PeerInfo>) -> Version {
    let peer_info = peer_info.filter(|peer_info| peer_info.raft_id == raft_id);
    peer_info.map_or(FIRST_VERSION, |peer_info| peer_info.allowed_version.max(FIRST_VERSION))
}

/// On the leader: says why another member's batch must not enter the log, if it must not.
pub(crate) fn check_forwarded(machine: &dyn Machine, batch: &Batch) -> Result<(), String> {
    let current = machine.summary().version;
    match machine.version_needed_for(batch.commands.clone()) {
        Ok(needed) if needed <= current => Ok(()),
        Ok(needed) => {
            Err(format!("its commands have version {needed}, and the ensemble is at version {current}"))
        }
        Err(error) => Err(format!("the leader could not apply its commands: {error}")),
    }
}

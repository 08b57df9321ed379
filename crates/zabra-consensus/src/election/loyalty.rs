//! Decides when a follower stands by its leader, and when it helps to elect another.
//!
//! Raft's own rule is that a follower which has heard from its leader lately supports no candidate. That is too loyal
//! where the leader has no quorum, or its followers cannot call it. The rule can be switched off, but then it stays off
//! for the whole term. So a follower that has switched it off keeps to the rule here, whenever it is content.

use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::raft::TransferLeaderRequest;
use parking_lot::Mutex;
use zabra_host::time::Instant;

use crate::raft::node::RaftNode;

#[derive(Default)]
pub(crate) struct Loyalty(Mutex<Stance>);

#[derive(Clone, Copy, Debug, Default)]
struct Stance {
    /// When the leader was last heard from, unless it has been seen to be gone since.
    heard_at: Option<Instant>,
    /// Whether the leader has for some time not taken this member's writes or confirmed its sessions.
    is_unserved: bool,
}

impl Stance {
    fn stands_by_leader(self, lease: Duration, now: Instant) -> bool {
        !self.is_unserved && self.heard_at.is_some_and(|heard_at| now - heard_at < lease)
    }
}

impl Loyalty {
    pub(crate) fn hear_leader(&self) {
        self.0.lock().heard_at = Some(Instant::now());
    }

    /// Returns what held until now.
    pub(crate) fn set_unserved(&self, is_unserved: bool) -> bool {
        std::mem::replace(&mut self.0.lock().is_unserved, is_unserved)
    }

    /// The leader is gone or leaving, unless it is heard from again.
    pub(crate) fn forget_leader(&self) {
        self.0.lock().heard_at = None;
    }

    /// Whether this member refuses pre-votes.
    pub(crate) fn stands_by_leader(&self, lease: Duration) -> bool {
        self.0.lock().stands_by_leader(lease, Instant::now())
    }
}

/// Switches Raft's own rule off, so that this module alone decides.
pub(crate) async fn end_lease(node: &RaftNode) {
    let metrics = node.raft.server_metrics().borrow_watched().clone();
    if let Some(leader) = metrics.current_leader.filter(|&leader| leader != metrics.id) {
        // A transfer from the leader to itself does nothing else on a follower.
        _ = node.raft.handle_transfer_leader(TransferLeaderRequest::new(metrics.vote, leader, None)).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_follower_stands_by_a_leader_that_it_hears_and_that_serves_it() {
        let heard_at = Instant::now();
        let lease = Duration::from_millis(360);
        for (heard_at, is_unserved, after_ms, expected) in [
            (Some(heard_at), false, 359, true),
            (Some(heard_at), false, 360, false),
            (Some(heard_at), true, 0, false),
            (None, false, 0, false),
        ] {
            let now = heard_at.unwrap_or_else(Instant::now) + Duration::from_millis(after_ms);
            assert_eq!(Stance { heard_at, is_unserved }.stands_by_leader(lease, now), expected);
        }
    }
}

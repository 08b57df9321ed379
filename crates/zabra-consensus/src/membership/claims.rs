//! Keeps a member with an empty disk from founding a second ensemble beside the one that it belongs to.
//!
//! A member's own file may list only the members that there were at first, so a replacement cannot always find its
//! ensemble. The ensemble finds the replacement: it tells whoever is at a silent member's address that it has a
//! member there. That is a claim. A blank member waits for one before it founds anything.

use std::sync::Arc;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use parking_lot::Mutex;
use zabra_host::task;
use zabra_host::time::{Instant, sleep};
use zabra_proto::{self as proto, ClaimRequest};
use zabra_store::Note;

use crate::health::read_barrier::ReadBarrier;
use crate::membership::address_book::AddressBook;
use crate::raft::convert::{Convert, or_default};
use crate::raft::node::{RaftNode, is_caught_up};
use crate::raft::types::{Membership, current_members, ensemble_of};
use crate::transport::peers::{Lane, Peers};
use crate::{Failure, Role};

/// How often a silent member is claimed.
const CLAIM_INTERVAL: Duration = Duration::from_millis(200);

/// The claims that this member has received.
pub(crate) struct Claims {
    node: Arc<RaftNode>,
    address_book: Arc<AddressBook>,
    founded_alone: Note,
    claimants: Mutex<Option<Vec<proto::Member>>>,
    /// When an ensemble that has a quorum last claimed this member.
    last_with_quorum: Mutex<Option<Instant>>,
}

/// What a member is, as far as a claim on it is concerned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Claimed {
    Blank,
    /// The only member of an ensemble that it founded from nothing.
    LoneFounder,
    Member,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Reaction {
    Ignore,
    Join,
    StopServing,
    /// Set the data aside, and then join.
    GiveUp,
}

/// A claimant without a quorum may be a leftover of an ensemble that has been given up, so it costs nobody any data.
fn react(claimed: Claimed, claimant_has_quorum: bool) -> Reaction {
    match (claimed, claimant_has_quorum) {
        (Claimed::Blank, _) => Reaction::Join,
        (Claimed::LoneFounder, true) => Reaction::GiveUp,
        (Claimed::LoneFounder, false) | (Claimed::Member, true) => Reaction::StopServing,
        (Claimed::Member, false) => Reaction::Ignore,
    }
}

impl Claims {
    pub(crate) fn new(node: Arc<RaftNode>, address_book: Arc<AddressBook>, founded_alone: Note) -> Self {
        Self {
            node,
            address_book,
            founded_alone,
            claimants: Mutex::default(),
            last_with_quorum: Mutex::default(),
        }
    }

    /// The members of the ensemble that last claimed this member while it was blank.
    pub(crate) fn claimants(&self) -> Option<Vec<proto::Member>> {
        self.claimants.lock().clone()
    }

    /// Whether it is too early to say that no ensemble has this member.
    pub(crate) fn are_awaited(&self) -> bool {
        let quiet_since = self.last_with_quorum.lock().unwrap_or(self.node.started_at);
        quiet_since.elapsed() < self.node.config.claim_patience
    }

    /// Acts on a claim that has arrived.
    pub(crate) fn receive(&self, claim: ClaimRequest) -> Result<(), Failure> {
        let node = &self.node;
        let theirs: Membership = or_default(claim.membership);
        let is_about_us = claim.member_id == node.identity.member_id;
        let is_known =
            ensemble_of(&theirs) == node.ensemble() || theirs.get_node(&node.identity.raft_id).is_some();
        if is_about_us && claim.has_quorum {
            *self.last_with_quorum.lock() = Some(Instant::now());
        }
        // An older copy that was the only voter knows no other address, and may be what keeps the claimant from a quorum.
        if is_about_us && is_known && (claim.has_quorum || node.is_sole_voter()) {
            self.address_book.update(&theirs)?;
        }
        if !is_about_us || is_known {
            return Ok(());
        }
        let claimed = match node.view().membership.nodes().count() {
            0 => Claimed::Blank,
            1 if self.founded_alone.read()?.is_some() => Claimed::LoneFounder,
            _ => Claimed::Member,
        };
        let cause = format!("member {} has this member in another ensemble", claim.claimant);
        match react(claimed, claim.has_quorum) {
            Reaction::Ignore => {}
            Reaction::Join => {
                let members = current_members(&theirs).into_iter().map(|(_, record)| record.clone());
                *self.claimants.lock() = Some(members.collect());
            }
            Reaction::StopServing => {
                let objection =
                    format!("{cause}; empty the members of the wrong one, and start this member again");
                if node.signals.rival.lock().replace(objection.clone()).is_none() {
                    tracing::error!("{objection}");
                }
            }
            Reaction::GiveUp => drop(node.signals.alarm.raise(Failure::Superseded(cause))),
        }
        Ok(())
    }
}

/// Claims the members that are silent: on the leader those that do not keep up, and without a leader all of them.
pub(crate) async fn run(node: Arc<RaftNode>, peers: Arc<Peers>, barrier: Arc<ReadBarrier>) {
    loop {
        sleep(CLAIM_INTERVAL).await;
        let has_quorum = barrier.is_in_touch();
        if has_quorum && node.view().role != Role::Leader {
            continue;
        }
        let metrics = node.raft.metrics().borrow_watched().clone();
        let membership = metrics.membership_config.membership();
        for (raft_id, record) in current_members(membership) {
            // A member that has been added and has never joined is not known to be at its address.
            let has_served = record.generation > 0 && !record.leaving;
            if raft_id == metrics.id || !has_served || is_caught_up(&metrics, raft_id) {
                continue;
            }
            let claim = ClaimRequest {
                member_id: record.id,
                claimant: node.identity.member_id,
                has_quorum,
                committed_membership_index: metrics.committed_membership_config.log_id().map(|id| id.index),
                membership: Some(membership.clone().into_proto()),
            };
            let peer = peers.connect(raft_id, record, Lane::Control);
            // Nothing waits for the call, so that a member which does not answer delays no other's claim.
            task::detach(peer.claim(claim));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_claimant_with_a_quorum_costs_anyone_their_data() {
        for (claimed, without_quorum, with_quorum) in [
            (Claimed::Blank, Reaction::Join, Reaction::Join),
            (Claimed::LoneFounder, Reaction::StopServing, Reaction::GiveUp),
            (Claimed::Member, Reaction::Ignore, Reaction::StopServing),
        ] {
            assert_eq!(
                [react(claimed, false), react(claimed, true)],
                [without_quorum, with_quorum],
                "{claimed:?}"
            );
        }
    }
}

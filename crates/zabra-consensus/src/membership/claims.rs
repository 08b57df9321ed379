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

use crate::membership::reconcile;
use crate::raft::convert::{Convert, or_default};
use crate::raft::{Membership, current_members, ensemble_of};
use crate::transport::peers::Lane;
use crate::{Consensus, Failure, Role};

/// How often a silent member is claimed.
const CLAIM_INTERVAL: Duration = Duration::from_millis(200);

/// The claims that this member has received.
#[derive(Default)]
pub(crate) struct Claims {
    /// The members of the ensemble that last claimed this member while it was blank.
    pub(crate) claimants: Mutex<Option<Vec<proto::Member>>>,
    /// In words, a claim by another ensemble that keeps this member from serving.
    pub(crate) rival: Mutex<Option<String>>,
    /// When an ensemble that has a quorum last claimed this member.
    pub(crate) last_with_quorum: Mutex<Option<Instant>>,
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

/// Acts on a claim that has arrived.
pub(crate) fn receive(consensus: &Consensus, claim: ClaimRequest) -> Result<(), Failure> {
    let theirs: Membership = or_default(claim.membership);
    let is_about_us = claim.member_id == consensus.identity.member_id;
    let is_known = ensemble_of(&theirs) == consensus.ensemble()
        || theirs.get_node(&consensus.identity.raft_id).is_some();
    if is_about_us && claim.has_quorum {
        *consensus.claims.last_with_quorum.lock() = Some(Instant::now());
        if is_known {
            consensus.address_book.update(&theirs)?;
        }
    }
    if !is_about_us || is_known {
        return Ok(());
    }
    let claimed = match consensus.view().borrow().membership.nodes().count() {
        0 => Claimed::Blank,
        1 if consensus.notes.founded_alone.read()?.is_some() => Claimed::LoneFounder,
        _ => Claimed::Member,
    };
    let cause = format!("member {} has this member in another ensemble", claim.claimant);
    match react(claimed, claim.has_quorum) {
        Reaction::Ignore => {}
        Reaction::Join => {
            let members = current_members(&theirs).into_iter().map(|(_, record)| record.clone());
            *consensus.claims.claimants.lock() = Some(members.collect());
        }
        Reaction::StopServing => {
            let objection =
                format!("{cause}; empty the members of the wrong one, and start this member again");
            if consensus.claims.rival.lock().replace(objection.clone()).is_none() {
                tracing::error!("{objection}");
            }
        }
        Reaction::GiveUp => drop(consensus.signals.alarm.raise(Failure::Superseded(cause))),
    }
    Ok(())
}

/// Claims the members that are silent: on the leader those that do not keep up, and without a leader all of them.
pub(crate) async fn run(consensus: Arc<Consensus>) {
    loop {
        sleep(CLAIM_INTERVAL).await;
        let has_quorum = consensus.is_in_touch();
        if has_quorum && consensus.view().borrow().role != Role::Leader {
            continue;
        }
        let metrics = consensus.raft.metrics().borrow_watched().clone();
        let membership = metrics.membership_config.membership();
        for (raft_id, record) in current_members(membership) {
            // A member that has been added and has never joined is not known to be at its address.
            let has_served = record.generation > 0 && !record.leaving;
            if raft_id == metrics.id || !has_served || reconcile::is_caught_up(&metrics, raft_id) {
                continue;
            }
            let claim = ClaimRequest {
                member_id: record.id,
                claimant: consensus.identity.member_id,
                has_quorum,
                membership: Some(membership.clone().into_proto()),
            };
            let peer = consensus.peers.connect(raft_id, record, Lane::Control);
            // Nothing waits for the call, so that a member which does not answer delays no other's claim.
            task::detach(peer.claim(claim));
        }
    }
}

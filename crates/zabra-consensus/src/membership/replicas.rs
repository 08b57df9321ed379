//! What a member that discovers its peers asks of them, and remembers of their answers.

use std::sync::Arc;

use futures_util::future::try_join_all;
use parking_lot::Mutex;
use zabra_host::entropy::random_id;
use zabra_host::time::Instant;
use zabra_proto::{JoinRequest, PledgeRequest};

use crate::membership::joining;
use crate::membership::pledge::{COLLECTION_TIME, Pledge};
use crate::membership::roll::Roll;
use crate::raft::node::RaftNode;
use crate::raft::types::RaftId;
use crate::transport::peers::{Lane, Peers};
use crate::{Failure, Listing, VoterPolicy};

/// So many roll calls in a row must show that an ensemble can never start, before a member gives it up.
const STILLBIRTH_CALLS: u32 = 4;

pub(crate) struct Replicas {
    node: Arc<RaftNode>,
    peers: Arc<Peers>,
    listing: Listing,
    pub(crate) policy: VoterPolicy,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// See [`Roll::listed`].
    listed: Vec<RaftId>,
    own_addresses: Vec<String>,
    pledge: Pledge,
    stillbirth_calls: u32,
}

impl Replicas {
    /// `None` unless this member discovers its peers.
    pub(crate) fn new(node: Arc<RaftNode>, peers: Arc<Peers>) -> Option<Self> {
        let (listing, policy) = node.config.listing.clone().zip(node.config.voter_policy)?;
        let has_run_before = node.identity.incarnation > 1;
        let pledge = if has_run_before { Pledge::forgotten(Instant::now()) } else { Pledge::default() };
        Some(Self { node, peers, listing, policy, state: Mutex::new(State { pledge, ..State::default() }) })
    }

    pub(crate) fn listed(&self) -> Vec<RaftId> {
        self.state.lock().listed.clone()
    }

    pub(crate) fn expected_ensemble(&self) -> u64 {
        self.state.lock().pledge.ensemble
    }

    /// Answers a founder.
    pub(crate) fn pledge(&self, request: &PledgeRequest) -> Result<(), String> {
        let mut state = self.state.lock();
        if self.node.ensemble() != 0 || state.listed != request.listed {
            return Err("the replicas have changed".to_owned());
        }
        state.pledge.give(request.ensemble, Instant::now())
    }

    /// Greets them all. It fails unless this member finds itself among them, which is how it learns its own address.
    pub(crate) async fn call_roll(&self) -> Result<Roll, String> {
        let roll = Roll::call(&self.listing, &self.peers).await;
        let mut state = self.state.lock();
        state.listed = roll.as_ref().map(Roll::listed).unwrap_or_default();
        let roll = roll?;
        let mut routes = self.peers.routes.lock();
        for (record, peer_info) in roll.replicas() {
            routes.note_sighting(record.id, peer_info.raft_id, &record.address);
        }
        state.own_addresses = roll.addresses_of(self.node.identity.raft_id);
        if state.own_addresses.is_empty() {
            roll.require_all()?;
            return Err(
                "this replica is not listed; replicas must be listed before they are ready".to_owned()
            );
        }
        Ok(roll)
    }

    /// Has every replica pledge itself to a new ensemble, and returns that.
    pub(crate) async fn collect_pledges(&self, roll: &Roll) -> Result<u64, String> {
        let request = PledgeRequest { ensemble: random_id(), listed: roll.listed() };
        let began = Instant::now();
        // Its own comes first, so that a founder which is bound elsewhere binds nobody in vain.
        self.pledge(&request)?;
        let ask = |(record, _)| self.peers.connect(0, &record, Lane::Control).pledge(request.clone());
        try_join_all(roll.replicas().into_iter().map(ask)).await.map_err(|refusal| refusal.to_string())?;
        if began.elapsed() > COLLECTION_TIME {
            return Err("the replicas are slow to answer".to_owned());
        }
        Ok(request.ensemble)
    }

    /// Asks `ensemble` for a place, or to note this member's address and zone.
    pub(crate) async fn join(&self, roll: &Roll, ensemble: u64) -> Result<(), String> {
        let node = &self.node;
        if node.ensemble() == 0 {
            self.state.lock().pledge.give(ensemble, Instant::now())?;
        }
        let addresses = roll.addresses_of(node.identity.raft_id);
        let recorded = self.recorded_address().filter(|recorded| addresses.contains(recorded));
        let request = JoinRequest {
            address: recorded.or(addresses.into_iter().next()).unwrap_or_default(),
            zone: node.config.zone.clone(),
            ..joining::request_of(node)
        };
        let mut members = roll.replicas();
        members.retain(|(_, peer_info)| peer_info.ensemble == ensemble && peer_info.is_in_touch);
        if members.is_empty() {
            roll.require_all()?;
            return Err("no listed replica is in touch with a quorum".to_owned());
        }
        // Each of them would pass it on to the same leader, so the next attempt simply tries another.
        let (chosen, _) = &members[random_id() as usize % members.len()];
        let joined = self.peers.connect(0, chosen, Lane::Control).join(request).await;
        joined.map_err(joining::explain_refusal)
    }

    fn recorded_address(&self) -> Option<String> {
        Some(self.node.view().membership.get_node(&self.node.identity.raft_id)?.address.clone())
    }

    /// Whether the ensemble has this member's address and zone as they are.
    pub(crate) fn is_record_current(&self) -> bool {
        let membership = self.node.view().membership;
        membership.get_node(&self.node.identity.raft_id).is_some_and(|record| {
            record.zone == self.node.config.zone && self.state.lock().own_addresses.contains(&record.address)
        })
    }

    /// Has this member start afresh if its ensemble has never taken a write, and never can.
    pub(crate) fn check_for_stillbirth(&self, roll: &Roll) {
        let node = &self.node;
        // A founder's log begins with the members, and with the empty entry of the first leader.
        let is_unused = node.applied_end() == 0 && node.log.next_index() <= 2;
        let voters: Vec<RaftId> = node.view().membership.voter_ids().collect();
        let mut state = self.state.lock();
        let is_stillborn = is_unused && roll.shows_stillbirth(node.ensemble(), &voters);
        state.stillbirth_calls = if is_stillborn { state.stillbirth_calls + 1 } else { 0 };
        if state.stillbirth_calls >= STILLBIRTH_CALLS {
            node.signals.alarm.raise(Failure::Stillborn);
        }
    }
}

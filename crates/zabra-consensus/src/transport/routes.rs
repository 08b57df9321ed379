//! Which addresses to try for a member. Its record, this member's own file and discovery may each name one.

use std::collections::HashMap;

use zabra_proto as proto;

use crate::Member;
use crate::raft::types::{Membership, RaftId, current_members};

pub(crate) struct Routes {
    configured: Vec<Member>,
    latest: HashMap<u64, Known>,
}

/// A member as the ensemble has it now. Raft goes on calling with the record that it was first given.
struct Known {
    raft_id: RaftId,
    record: proto::Member,
    /// Where discovery has found it since the record was made.
    sighted_at: Option<String>,
}

impl Routes {
    pub(crate) fn new(configured: Vec<Member>) -> Self {
        Self { configured, latest: HashMap::new() }
    }

    pub(crate) fn follow(&mut self, membership: &Membership) {
        let mut earlier = std::mem::take(&mut self.latest);
        for (raft_id, record) in current_members(membership) {
            let unmoved = earlier.remove(&record.id).filter(|known| known.record.address == record.address);
            let sighted_at = unmoved.and_then(|known| known.sighted_at);
            self.latest.insert(record.id, Known { raft_id, record: record.clone(), sighted_at });
        }
    }

    /// Notes where a data directory has answered.
    pub(crate) fn note_sighting(&mut self, member_id: u64, raft_id: RaftId, address: &str) {
        if let Some(known) = self.latest.get_mut(&member_id).filter(|known| known.raft_id == raft_id) {
            known.sighted_at = Some(address.to_owned());
        }
    }

    /// This member's own spelling of an address comes first: another's may be one that only it can reach.
    pub(crate) fn addresses(&self, record: &proto::Member) -> Vec<String> {
        let known = self.latest.get(&record.id).filter(|_| record.generation > 0);
        let record = known.map_or(record, |known| &known.record);
        let configured = self.configured.iter().find(|member| member.id == record.id);
        let sighted = known.and_then(|known| known.sighted_at.as_ref());
        let recorded = (configured.is_none() || record.address_is_explicit).then_some(&record.address);
        let preferred = configured.map(|member| &member.address).or(sighted);
        let mut addresses: Vec<String> = preferred.into_iter().chain(recorded).cloned().collect();
        addresses.dedup();
        addresses
    }

    /// The address that the ensemble has for a member, if `answerer` is not that member's data directory and may have been
    /// reached at an outdated one.
    pub(crate) fn second_opinion(&self, member_id: u64, answerer: RaftId) -> Option<String> {
        let known = self.latest.get(&member_id).filter(|known| known.raft_id != answerer)?;
        self.addresses(&known.record).into_iter().nth(1)
    }

    /// Whether there may be more calls to this generation of a member.
    pub(crate) fn is_in_use(&self, member_id: u64, generation: u64) -> bool {
        let is_configured = || self.configured.iter().any(|member| member.id == member_id);
        match self.latest.get(&member_id) {
            Some(known) => generation == 0 || generation + 1 >= known.record.generation,
            None => generation == 0 && is_configured(),
        }
    }
}

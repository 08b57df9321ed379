//! How a member whose files are damaged or wrong gets its data back from the others.
//!
//! As a rule it starts blank under a new Raft id, since Raft cannot trust a voter that has forgotten anything. That takes
//! a quorum without it. An older copy has a second way if the number of voters is even. Any two majorities then share at
//! least two voters, so whatever one voter forgets, another remembers, and the copy can simply catch up.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use zabra_host::time::{Instant, sleep, timeout};
use zabra_proto::{self as proto, PeerInfo, RenewRequest};
use zabra_store::{DataDirectory, StoreError};

use crate::membership::address_book::AddressBook;
use crate::membership::roll::Roll;
use crate::raft::types::RaftId;
use crate::transport::peers::{Lane, Peers};
use crate::{Config, Failure, Member};

/// How long a member waits for the others before it gives up.
const PATIENCE: Duration = Duration::from_secs(20);

const ROUND_INTERVAL: Duration = Duration::from_millis(100);

/// What the answers of the others mean for an older copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Prospect {
    /// Nothing is to be gained by waiting: no other voter answers, or all do.
    Dim,
    /// Some voters are silent. One of them may be the only one that knows of a later leader.
    AwaitVoters,
    /// See [`Way::CatchUp`].
    CatchUp(CatchUp),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Way {
    StartBlank,
    /// It keeps its files.
    CatchUp(CatchUp),
}

/// What the voters that stand in for an older copy have seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct CatchUp {
    /// The copy may have led in any term up to this one.
    pub(crate) term: u64,
    /// The term and index of their last entry. Once the copy has come as far, it lacks nothing that was committed.
    pub(crate) last_entry: Option<(u64, u64)>,
}

fn prospect(own: RaftId, peer_infos: &[PeerInfo]) -> Prospect {
    let last_entry = |peer_info: &&PeerInfo| peer_info.last_log_id.map(|last| (last.term, last.index));
    let Some(foremost) = peer_infos.iter().max_by_key(last_entry) else { return Prospect::Dim };
    let voters = &foremost.settled_voters;
    let agrees =
        |peer_info: &&PeerInfo| voters.contains(&peer_info.raft_id) && peer_info.settled_voters == *voters;
    let heard: Vec<&PeerInfo> = peer_infos.iter().filter(agrees).collect();
    // The first release says nothing of its log, and takes no member back that has lost entries.
    let can_vouch =
        heard.iter().all(|peer_info| peer_info.supported_version != 0 && !peer_info.is_unreliable);
    match heard.iter().map(|peer_info| peer_info.term).max() {
        Some(term) if can_vouch && voters.contains(&own) && 2 * heard.len() == voters.len() => {
            Prospect::CatchUp(CatchUp { term, last_entry: last_entry(&foremost) })
        }
        Some(_) if heard.len() < voters.iter().filter(|&&voter| voter != own).count() => {
            Prospect::AwaitVoters
        }
        _ => Prospect::Dim,
    }
}

/// The other members, as a member without usable files knows them.
pub(crate) struct Healers<'a> {
    config: &'a Config,
    directory: &'a DataDirectory,
    peers: Peers,
}

impl<'a> Healers<'a> {
    pub(crate) fn new(config: &'a Config, directory: &'a DataDirectory) -> Result<Self, Failure> {
        Ok(Self { config, directory, peers: Peers::new(config)? })
    }

    /// They are read each time, because a claim may add to the addresses during a search.
    async fn others(&self) -> Vec<proto::Member> {
        let mut listed = Vec::new();
        if let Some(listing) = &self.config.listing
            && let Ok(roll) = Roll::call(listing, &self.peers).await
        {
            listed.extend(roll.replicas().into_iter().map(|(record, _)| record));
        }
        let known = AddressBook::new(self.directory.addresses()).members().unwrap_or_default();
        let members =
            known.into_iter().chain(listed).chain(self.config.members.iter().map(Member::to_record));
        let others = members.filter(|member| member.id != self.config.id).map(|member| (member.id, member));
        others.collect::<BTreeMap<u64, proto::Member>>().into_values().collect()
    }

    async fn show_a_quorum(&self) -> bool {
        let leads_a_quorum = async |record: proto::Member| {
            let Ok(peer_info) = self.peers.greet(&record).await else { return false };
            let record = proto::Member { ensemble: peer_info.ensemble, ..record };
            let peer = self.peers.connect(peer_info.raft_id, &record, Lane::Control);
            peer.renew(RenewRequest::default()).await.is_ok()
        };
        join_all(self.others().await.into_iter().map(leads_a_quorum)).await.contains(&true)
    }

    /// Whether they show in time that they have a quorum without this member.
    pub(crate) async fn await_quorum(&self, damage: &StoreError) -> Result<bool, Failure> {
        let has_peer_port = self.config.secret.is_some() && !self.config.is_single();
        let knows_others = self.config.listing.is_some() || !self.others().await.is_empty();
        if !has_peer_port || (!knows_others && !self.directory.is_distrusted()?) {
            return Ok(false);
        }
        tracing::warn!("{damage}; looking for a quorum among the other members");
        let search = async {
            while !self.show_a_quorum().await {
                sleep(ROUND_INTERVAL).await;
            }
        };
        Ok(timeout(PATIENCE, search).await.is_ok())
    }

    /// Waits until an older copy has a way to heal, for as long as the start of another voter could give it one.
    pub(crate) async fn await_way_for_older_copy(&self, own: RaftId) -> Option<Way> {
        let warn_at = Instant::now() + self.config.patience_for(0);
        let mut has_warned = false;
        let mut hopeful_at = Instant::now();
        loop {
            match prospect(own, &self.peers.greet_all(&self.others().await).await.peer_infos) {
                Prospect::CatchUp(catch_up) => return Some(Way::CatchUp(catch_up)),
                _ if self.show_a_quorum().await => return Some(Way::StartBlank),
                Prospect::AwaitVoters => hopeful_at = Instant::now(),
                Prospect::Dim if hopeful_at.elapsed() > PATIENCE => return None,
                Prospect::Dim => {}
            }
            if Instant::now() > warn_at && !std::mem::replace(&mut has_warned, true) {
                tracing::warn!("this member's data is an older copy, and will heal when more voters are up");
            }
            sleep(ROUND_INTERVAL).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_older_copy_catches_up_only_where_half_of_the_voters_stand_in_for_it() {
        // The older copy is 1, and the voter n is in term n. An observer is 9, the first release is 7, and another older copy is 8.
        for (voters, answering, expected) in [
            (&[1, 2][..], &[2][..], Prospect::CatchUp(CatchUp { term: 2, last_entry: None })),
            (&[1, 2], &[2, 9], Prospect::CatchUp(CatchUp { term: 2, last_entry: None })),
            (&[1, 2, 3, 4], &[2, 3], Prospect::CatchUp(CatchUp { term: 3, last_entry: None })),
            (&[1, 2, 3, 4], &[2], Prospect::AwaitVoters),
            (&[1, 2, 3, 4], &[2, 3, 4], Prospect::Dim),
            (&[1, 2, 3], &[2], Prospect::AwaitVoters),
            (&[1, 2, 3], &[2, 3], Prospect::Dim),
            (&[2, 3], &[2], Prospect::AwaitVoters),
            (&[], &[2], Prospect::Dim),
            (&[1, 7], &[7], Prospect::Dim),
            (&[1, 2, 3, 8], &[2, 8], Prospect::AwaitVoters),
            (&[1], &[9], Prospect::Dim),
            (&[1, 2], &[], Prospect::Dim),
        ] {
            let peer_info = |&raft_id: &RaftId| PeerInfo {
                raft_id,
                term: raft_id,
                settled_voters: voters.to_vec(),
                supported_version: if raft_id == 7 { 0 } else { 2 },
                is_unreliable: raft_id == 8,
                ..PeerInfo::default()
            };
            let peer_infos: Vec<PeerInfo> = answering.iter().map(peer_info).collect();
            assert_eq!(prospect(1, &peer_infos), expected, "{answering:?} of {voters:?}");
        }
    }
}

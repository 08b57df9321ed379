//! A *roll call* greets every replica that discovery lists. This says what a replica is to make of the answers.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::join_all;
use zabra_host::time::timeout;
use zabra_proto::{self as proto, PeerInfo};

use crate::config::second_port;
use crate::membership::rules::Records;
use crate::membership::seats::{self, Standing};
use crate::raft::types::RaftId;
use crate::transport::peers::Peers;
use crate::{Listing, VoterPolicy};

/// The most replicas that discovery may list, and so the most members that it may add.
pub(crate) const MAX_REPLICAS: usize = 256;

const LISTING_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct Roll {
    /// In order of member id. A replica that is listed at several addresses is here once for each.
    pub(crate) answers: Vec<(String, PeerInfo)>,
    /// In words, who gave no answer.
    pub(crate) absent: Vec<String>,
}

/// What a blank replica is to do.
#[derive(Debug, PartialEq)]
pub(crate) enum Course {
    Join(u64),
    /// These peer infos all have the same members to start with, and `founding.rs` decides who founds.
    Found(Vec<PeerInfo>),
}

impl Roll {
    pub(crate) async fn call(listing: &Listing, peers: &Peers) -> Result<Self, String> {
        let listed = timeout(LISTING_TIMEOUT, listing.0()).await.unwrap_or_else(|late| Err(late.into()));
        let listed = listed.map_err(|error| format!("cannot list the replicas: {error}"))?;
        let addresses: BTreeSet<String> = listed.into_iter().collect();
        if addresses.len() > MAX_REPLICAS {
            return Err(format!("{} replicas are listed, and the limit is {MAX_REPLICAS}", addresses.len()));
        }
        let answers = join_all(addresses.iter().map(|address| peers.greet_at(address))).await;
        let mut roll = Self::default();
        for (address, answer) in addresses.into_iter().zip(answers) {
            match answer {
                Ok(peer_info) => roll.answers.push((address, peer_info)),
                Err(cause) => roll.absent.push(format!("{address}: {cause}")),
            }
        }
        roll.answers.sort_by_key(|(_, peer_info)| (peer_info.member_id, peer_info.raft_id));
        Ok(roll)
    }

    /// Each replica that has answered, with the record to call it by.
    pub(crate) fn replicas(&self) -> Vec<(proto::Member, &PeerInfo)> {
        let record = |address: &String, peer_info: &PeerInfo| proto::Member {
            id: peer_info.member_id,
            address: address.clone(),
            details: second_port(address),
            zone: peer_info.zone.clone(),
            ..proto::Member::default()
        };
        let mut replicas: Vec<_> = self.answers.iter().map(|(at, info)| (record(at, info), info)).collect();
        replicas.dedup_by_key(|(_, peer_info)| peer_info.raft_id);
        replicas
    }

    pub(crate) fn addresses_of(&self, raft_id: RaftId) -> Vec<String> {
        let own = self.answers.iter().filter(|(_, peer_info)| peer_info.raft_id == raft_id);
        own.map(|(address, _)| address.clone()).collect()
    }

    /// The Raft ids of all replicas if all have answered, and otherwise none.
    pub(crate) fn listed(&self) -> Vec<RaftId> {
        let replicas = self.replicas().into_iter().filter(|_| self.absent.is_empty());
        replicas.map(|(_, peer_info)| peer_info.raft_id).collect()
    }

    pub(crate) fn require_all(&self) -> Result<(), String> {
        match &self.absent[..] {
            [] => Ok(()),
            absent => Err(format!("listed replicas do not answer ({})", absent.join("; "))),
        }
    }

    /// The error says what is in the way.
    pub(crate) fn course(&self, policy: VoterPolicy) -> Result<Course, String> {
        let replicas = self.replicas();
        let ensembles = |only_working: bool| -> BTreeSet<u64> {
            let members =
                replicas.iter().filter(|(_, it)| it.ensemble != 0 && (it.is_in_touch || !only_working));
            members.map(|(_, peer_info)| peer_info.ensemble).collect()
        };
        match Vec::from_iter(ensembles(true))[..] {
            [] => {}
            [working] => return Ok(Course::Join(working)),
            _ => return Err("the listed replicas belong to different ensembles".to_owned()),
        }
        // Any replica that does not answer may be in an ensemble that works.
        self.require_all()?;
        // Of founders that have yet to get their majority, all blank replicas help the same.
        if let Some(&first) = ensembles(false).first() {
            return Ok(Course::Join(first));
        }
        if replicas.len() < policy.voters {
            return Err(format!(
                "a new ensemble takes {} replicas, and {} are listed",
                policy.voters,
                replicas.len()
            ));
        }
        let listed = self.listed();
        if let Some((other, _)) = replicas.iter().find(|(_, peer_info)| peer_info.listed != listed) {
            return Err(format!("the replica at {} does not list the same replicas yet", other.address));
        }
        let as_observer = |(record, peer_info): &(proto::Member, &PeerInfo)| {
            (record.id, (peer_info.raft_id, proto::Member { observer: true, ..record.clone() }))
        };
        let mut records: Records = replicas.iter().map(as_observer).collect();
        if records.len() < replicas.len() {
            return Err("two replicas have the same id; empty the data directory of one".to_owned());
        }
        seats::assign(&mut records, policy, 0, |_| Standing::default());
        let configured: Vec<proto::Member> = records.into_values().map(|(_, record)| record).collect();
        let founder =
            |(_, peer_info): (_, &PeerInfo)| PeerInfo { configured: configured.clone(), ..peer_info.clone() };
        Ok(Course::Found(replicas.into_iter().map(founder).collect()))
    }

    /// Whether so many of an ensemble's first `voters` are gone or in another that it can never elect a leader.
    pub(crate) fn shows_stillbirth(&self, ensemble: u64, voters: &[RaftId]) -> bool {
        let is_left =
            |(_, it): &(_, &PeerInfo)| voters.contains(&it.raft_id) && [0, ensemble].contains(&it.ensemble);
        self.absent.is_empty() && 2 * self.replicas().into_iter().filter(is_left).count() <= voters.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const POLICY: VoterPolicy =
        VoterPolicy { voters: 3, replace_after: Duration::MAX, forget_after: Duration::MAX };

    /// A replica is `.` if blank, `~` if blank with another list, `?` if absent, and otherwise its ensemble's digit. Ensembles
    /// from 7 up have a quorum.
    fn roll(replicas: &str) -> Roll {
        let mut roll = Roll::default();
        for (id, kind) in (1..).zip(replicas.chars()) {
            let ensemble = kind.to_digit(10).unwrap_or(0).into();
            let listed = (1..=replicas.len() as u64 - u64::from(kind == '~')).collect();
            let info = PeerInfo {
                member_id: id,
                raft_id: id,
                ensemble,
                is_in_touch: ensemble >= 7,
                listed,
                ..PeerInfo::default()
            };
            if kind == '?' {
                roll.absent.push(id.to_string())
            } else {
                roll.answers.push((id.to_string(), info))
            }
        }
        roll
    }

    #[test]
    fn replicas_found_only_when_enough_are_listed_and_all_answer_are_blank_and_agree() {
        for (replicas, expected) in [
            ("...", "found with 3 voters of 3"),
            (".....", "found with 3 voters of 5"),
            ("..", "a new ensemble takes 3 replicas, and 2 are listed"),
            ("...?", "listed replicas do not answer"),
            ("..~", "the replica at 3 does not list the same"),
            (".7?", "join 7"),
            (".17", "join 7"),
            (".21", "join 1"),
            (".1?", "listed replicas do not answer"),
            (".78", "the listed replicas belong to different ensembles"),
        ] {
            let outcome = match roll(replicas).course(POLICY) {
                Ok(Course::Join(ensemble)) => format!("join {ensemble}"),
                Ok(Course::Found(all)) => {
                    let voters = all[0].configured.iter().filter(|member| member.wants_vote()).count();
                    format!("found with {voters} voters of {}", all.len())
                }
                Err(obstacle) => obstacle,
            };
            assert!(outcome.starts_with(expected), "{replicas}: {outcome}");
        }
    }

    #[test]
    fn an_ensemble_is_stillborn_once_half_of_its_voters_are_known_to_be_elsewhere() {
        for (replicas, expected) in
            [("1..", false), ("1.7", false), ("177", true), ("1", true), ("17?", false)]
        {
            assert_eq!(roll(replicas).shows_stillbirth(1, &[1, 2, 3]), expected, "{replicas}");
        }
    }
}

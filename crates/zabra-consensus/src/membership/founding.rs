//! Decides, from what all the configured members say, whether one of them founds a new ensemble, and from what.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use zabra_proto::PeerInfo;

/// What a founder starts its ensemble from.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Source<'a> {
    /// An empty tree.
    Nothing,
    /// The seed of the member that sent this peer info: the founder itself, or an observer.
    SeedOf(&'a PeerInfo),
}

/// Whether there is an ensemble to join, among the member that sent `own` and the `others` that have answered.
pub(crate) fn has_an_ensemble(own: &PeerInfo, others: &[PeerInfo]) -> Result<bool, String> {
    let ensembles = others.iter().chain([own]).map(|peer_info| peer_info.ensemble);
    match ensembles.filter(|&ensemble| ensemble != 0).collect::<BTreeSet<u64>>().len() {
        0 => Ok(false),
        1 => Ok(true),
        _ => Err("the configured members belong to different ensembles".to_owned()),
    }
}

/// Says what the member that sent `own` is to found an ensemble from, or why it is not to. `peer_infos` has one from
/// every configured member, this one included, and none of them belongs to an ensemble.
pub(crate) fn decide<'a>(own: &PeerInfo, peer_infos: &'a [PeerInfo]) -> Result<Source<'a>, String> {
    if let Some(other) = peer_infos.iter().find(|peer_info| roles(peer_info) != roles(own)) {
        return Err(format!("member {} is configured with different members", other.member_id));
    }
    let everyone: Vec<&PeerInfo> = peer_infos.iter().collect();
    let voters: Vec<&PeerInfo> = peer_infos.iter().filter(|peer_info| votes(peer_info)).collect();
    let founder = most_advanced(&voters).ok_or("no member is configured to vote")?;
    let best = most_advanced(&everyone).filter(|best| best.seed.is_some());
    match best {
        None if peer_infos.iter().any(|peer_info| peer_info.healing) => {
            return Err("a member has lost its data and no other has any; restore a backup".to_owned());
        }
        // Several members that all have been emptied or given a seed are no accident.
        _ if (best.is_none() || peer_infos.len() == 1)
            && peer_infos.iter().any(|peer_info| peer_info.awaits_claim) =>
        {
            return Err("waiting to hear whether an ensemble has these members already".to_owned());
        }
        _ => {}
    }
    let version = best.and_then(|best| best.seed_info).unwrap_or_default().version;
    if let Some(old) = peer_infos.iter().find(|peer_info| !peer_info.supports(version)) {
        return Err(format!(
            "the data to start from has version {version}; upgrade member {}",
            old.member_id
        ));
    }
    if founder.member_id != own.member_id {
        return Err(format!("member {} has yet to form the ensemble", founder.member_id));
    }
    Ok(best.map_or(Source::Nothing, Source::SeedOf))
}

/// Whether each member is an observer, by id.
fn roles(peer_info: &PeerInfo) -> BTreeMap<u64, bool> {
    peer_info.configured.iter().map(|member| (member.id, member.observer)).collect()
}

/// Whether the sender of a peer info is configured to vote.
pub(crate) fn votes(peer_info: &PeerInfo) -> bool {
    roles(peer_info).get(&peer_info.member_id) != Some(&true)
}

/// Seeds from one ensemble rank by Raft's order of logs, since a deposed leader's log can reach a higher zxid with
/// writes that were never committed. Seeds from different sources have only their zxids in common.
fn most_advanced<'a>(peer_infos: &[&'a PeerInfo]) -> Option<&'a PeerInfo> {
    let position = |peer_info: &PeerInfo| {
        let info = peer_info.seed_info?;
        info.last_log_id.map(|last| (info.ensemble, (last.term, last.index)))
    };
    let is_outranked = |peer_info: &PeerInfo| {
        let Some((ensemble, last)) = position(peer_info) else { return false };
        peer_infos
            .iter()
            .filter_map(|other| position(other))
            .any(|other| other.0 == ensemble && other.1 > last)
    };
    let candidates = peer_infos.iter().copied().filter(|peer_info| !is_outranked(peer_info));
    candidates.max_by_key(|peer_info| (peer_info.seed, votes(peer_info), Reverse(peer_info.member_id)))
}

#[cfg(test)]
mod tests {
    use zabra_proto::{LogId, Member, SeedInfo};

    use super::*;

    /// A seed's ensemble, last term, last index and zxid.
    type Seed = Option<(u64, u64, u64, i64)>;

    /// Members 1 and 2 vote, and member 3 observes.
    fn peer_infos(seeds: [Seed; 3]) -> Vec<PeerInfo> {
        let configured = [1, 2, 3].map(|id| Member { id, observer: id == 3, ..Member::default() });
        let peer_info = |(member_id, seed): (u64, Seed)| PeerInfo {
            member_id,
            configured: configured.to_vec(),
            supported_version: 2,
            seed: seed.map(|(.., zxid)| zxid),
            seed_info: seed.map(|(ensemble, term, index, _)| SeedInfo {
                ensemble,
                last_log_id: (ensemble != 0).then_some(LogId { term, index }),
                version: 2,
            }),
            ..PeerInfo::default()
        };
        (1..).zip(seeds).map(peer_info).collect()
    }

    /// Each member that would found an ensemble, and whose seed it would take.
    fn founders(peer_infos: &[PeerInfo]) -> Vec<(u64, Option<u64>)> {
        let outcome = |own: &PeerInfo| match decide(own, peer_infos).ok()? {
            Source::Nothing => Some((own.member_id, None)),
            Source::SeedOf(holder) => Some((own.member_id, Some(holder.member_id))),
        };
        peer_infos.iter().filter_map(outcome).collect()
    }

    #[test]
    fn a_member_joins_the_one_ensemble_that_any_member_has() {
        for (ensembles, expected) in [
            ([0, 0, 0], Some(false)),
            ([0, 7, 0], Some(true)),
            ([7, 7, 0], Some(true)),
            ([0, 7, 8], None),
            ([8, 7, 0], None),
        ] {
            let [own, others @ ..] = ensembles.map(|ensemble| PeerInfo { ensemble, ..PeerInfo::default() });
            assert_eq!(has_an_ensemble(&own, &others).ok(), expected, "{ensembles:?}");
        }
    }

    #[test]
    fn exactly_one_voter_founds_and_it_takes_the_most_advanced_seed() {
        let deposed = Some((7, 1, 90, 900));
        let later = Some((7, 2, 11, 100));
        for (seeds, founder, holder) in [
            ([None, None, None], 1, None),
            ([None, later, None], 2, Some(2)),
            ([later, later, later], 1, Some(1)),
            ([deposed, later, None], 2, Some(2)),
            ([None, deposed, later], 2, Some(3)),
            ([None, None, later], 1, Some(3)),
            ([deposed, later, Some((8, 1, 1, 500))], 2, Some(3)),
            ([Some((0, 0, 0, 5)), Some((0, 0, 0, 6)), None], 2, Some(2)),
        ] {
            assert_eq!(founders(&peer_infos(seeds)), [(founder, holder)], "{seeds:?}");
        }
    }

    #[test]
    fn nobody_founds_an_empty_ensemble_where_one_may_exist_or_a_seed_that_a_member_cannot_read() {
        type Edit = fn(&mut PeerInfo);
        let edits: [(Edit, bool); 3] = [
            (|peer_info| peer_info.healing = true, false),
            (|peer_info| peer_info.awaits_claim = true, false),
            (|peer_info| peer_info.supported_version = 0, true),
        ];
        for (edit, founds_from_nothing) in edits {
            let mut blank = peer_infos([None; 3]);
            let mut seeded = peer_infos([Some((7, 1, 1, 1)), None, None]);
            edit(&mut blank[2]);
            edit(&mut seeded[2]);
            assert_eq!(founders(&blank).len(), usize::from(founds_from_nothing));
            assert_eq!(founders(&seeded).len(), usize::from(!founds_from_nothing));
        }
    }
}

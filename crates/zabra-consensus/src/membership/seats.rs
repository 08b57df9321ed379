//! Which members are to vote, in an ensemble that chooses its own voters.

use std::cmp::Reverse;
use std::time::Duration;

use zabra_proto as proto;

use crate::VoterPolicy;
use crate::membership::rules::Records;

/// How a member has been doing, as the leader sees it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Standing {
    /// For how long it has been silent or behind, if it is now.
    pub(crate) unfit_for: Option<Duration>,
    pub(crate) silent_for: Option<Duration>,
}

/// Edits `records` to fit the policy. The `leader` keeps its vote, and only a member that keeps up gains one.
pub(crate) fn assign(
    records: &mut Records,
    policy: VoterPolicy,
    leader: u64,
    standing: impl Fn(u64) -> Standing,
) {
    let mut members: Vec<&mut proto::Member> = records.values_mut().map(|(_, record)| record).collect();
    for member in &mut members {
        member.leaving |= standing(member.id).silent_for >= Some(policy.forget_after);
    }
    members.retain(|member| !member.leaving);
    let mut seats = Seats { members, policy, leader, standing };

    while seats.living_voters().count() < policy.voters
        && let Some(successor) = seats.best_observer()
    {
        seats.members[successor].observer = false;
    }
    while seats.voters().count() > policy.voters
        && let Some(spare) = seats.worst_voter()
    {
        seats.members[spare].observer = true;
    }
    // A vote moves for the sake of zones only while no voter is needed for anything more urgent.
    while seats.voters().all(|voter| seats.is_fit(voter))
        && let Some((spare, successor)) = seats.worst_voter().zip(seats.best_observer())
        && seats.crowding(spare) >= seats.crowding(successor) + 2
    {
        seats.members[spare].observer = true;
        seats.members[successor].observer = false;
    }
}

/// The members that stay. The methods name them by their place in that list.
struct Seats<'a, F> {
    members: Vec<&'a mut proto::Member>,
    policy: VoterPolicy,
    leader: u64,
    standing: F,
}

impl<F: Fn(u64) -> Standing> Seats<'_, F> {
    fn unfit_for(&self, member: usize) -> Option<Duration> {
        (self.standing)(self.members[member].id).unfit_for
    }

    fn is_fit(&self, member: usize) -> bool {
        self.unfit_for(member).is_none()
    }

    fn voters(&self) -> impl Iterator<Item = usize> {
        (0..self.members.len()).filter(|&member| !self.members[member].observer)
    }

    fn living_voters(&self) -> impl Iterator<Item = usize> {
        self.voters().filter(|&voter| self.unfit_for(voter) < Some(self.policy.replace_after))
    }

    /// How many living voters are in a member's zone.
    fn crowding(&self, member: usize) -> usize {
        self.living_voters().filter(|&voter| self.members[voter].zone == self.members[member].zone).count()
    }

    fn best_observer(&self) -> Option<usize> {
        let observers = (0..self.members.len()).filter(|&member| self.members[member].observer);
        observers.filter(|&observer| self.is_fit(observer)).min_by_key(|&observer| self.crowding(observer))
    }

    fn worst_voter(&self) -> Option<usize> {
        let followers = self.voters().filter(|&voter| self.members[voter].id != self.leader);
        followers.min_by_key(|&voter| Reverse((self.unfit_for(voter), self.crowding(voter), voter)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A member is its zone's letter, in capitals if it votes, and the seconds for which it has been silent. The first leads.
    fn assigned(voters: usize, members: &str) -> String {
        let policy = VoterPolicy {
            voters,
            replace_after: Duration::from_secs(10),
            forget_after: Duration::from_secs(60),
        };
        let words: Vec<&str> = members.split(' ').collect();
        let record = |(id, word): (u64, &&str)| {
            let zone = word[..1].to_lowercase();
            (id, (id, proto::Member { id, observer: zone == word[..1], zone, ..proto::Member::default() }))
        };
        let mut records: Records = (0..).zip(&words).map(record).collect();
        assign(&mut records, policy, 0, |id| {
            let silent_for = words[id as usize][1..].parse().ok().map(Duration::from_secs);
            Standing { unfit_for: silent_for, silent_for }
        });
        let letter = |(_, record): &(u64, proto::Member)| match record.observer {
            _ if record.leaving => "-".to_owned(),
            true => record.zone.clone(),
            false => record.zone.to_uppercase(),
        };
        records.values().map(letter).collect::<Vec<String>>().join(" ")
    }

    #[test]
    fn the_votes_go_to_living_members_in_as_many_zones_as_can_be() {
        for (voters, before, after) in [
            (3, "A A A a a", "A A A a a"),
            (3, "A a a1 a a", "A A a A a"),
            (3, "A A A9 a", "A A A a"),
            (3, "A A A10 a", "A A a A"),
            (3, "A A A10 a1", "A A A a"),
            (3, "A A A60", "A A -"),
            (3, "A A A a59 a60", "A A A a -"),
            (5, "A A10 A20 A A a", "A A a A A A"),
            (3, "A A A1 A A", "A A a A a"),
            (1, "A A A", "A a a"),
            (3, "A a a b b c", "A a a B b C"),
            (3, "A A A b c", "A a a B C"),
            (3, "A A B b", "A A B b"),
            (3, "A A A1 b", "A A A b"),
            (3, "A B C10 a c", "A B c a C"),
        ] {
            assert_eq!(assigned(voters, before), after, "{voters} voters among {before}");
        }
    }
}

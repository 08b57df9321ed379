//! What is particular to a run whose members discover each other.

use std::time::Duration;

use fastrand::Rng;
use zabra::{MemberRole, MemberStatus};

use crate::cluster::{Cluster, Members};
use crate::effects::{Effect, LinkFault, MemberFault};
use crate::trace;
use crate::world::executor::{now, wait};
use crate::world::machine::MachineId;

/// For how long the founding of an ensemble is made difficult.
const CONFUSION: Duration = Duration::from_secs(5);

/// The ensemble chooses its voters, so any members may be them.
pub fn allow_any_voters(cluster: &Cluster) {
    let members = cluster.members();
    let subset =
        |bits: usize| members.clone().filter(|member| bits >> (member - 1) & 1 == 1).collect::<Members>();
    let is_possible = |voters: &Members| voters.len() == cluster.plan.voters || cluster.plan.may_shrink;
    cluster.possible_voters.replace((1..1 << members.end()).map(subset).filter(is_possible).collect());
}

/// Takes one replica out of what each of `viewers` discovers. Any two could be a whole majority, which discovery must never hide.
pub fn hiding(
    cluster: &Cluster,
    hidden: MachineId,
    viewers: impl Iterator<Item = MachineId>,
) -> Option<Vec<Effect>> {
    let may_hide = cluster.is_discovered()
        && cluster.plan.voters >= 3
        && !cluster.plan.may_shrink
        && !cluster.effects.has_unlisted();
    may_hide.then(|| viewers.map(|viewer| Effect::Link(viewer, hidden, LinkFault::Unlisted)).collect())
}

/// Stops the first founder before anyone has heard of its ensemble, and has the others discover a list without it. It comes
/// back when they may be founding one of their own.
pub async fn interrupt_the_founder(cluster: &Cluster, mut random: Rng) -> Option<()> {
    let effects = &cluster.effects;
    let delay = LinkFault::Delay(Duration::from_millis(random.u64(20..80)));
    let links =
        cluster.members().flat_map(|from| cluster.members().map(move |to| Effect::Link(from, to, delay)));
    let slowness = effects.begin(&links.collect::<Vec<Effect>>());
    let mut founder = None;
    while founder.is_none() && now() < CONFUSION {
        wait(Duration::from_millis(5)).await;
        founder = trace::take_founder();
    }
    let others = cluster.members().filter(|&other| Some(other) != founder);
    if let Some((founder, mut absence)) = founder.and_then(|it| Some((it, hiding(cluster, it, others)?))) {
        absence.push(Effect::Member(founder, MemberFault::Paused));
        let number = effects.begin(&absence);
        while trace::take_founder().is_none() && now() < 2 * CONFUSION && !effects.is_frozen() {
            wait(Duration::from_millis(5)).await;
        }
        (!effects.is_frozen()).then(|| effects.end(number))?;
    }
    (!effects.is_frozen()).then(|| effects.end(slowness))
}

/// The members that vote, and whether each answers.
pub fn voters_in(statuses: &[MemberStatus]) -> Vec<bool> {
    let votes = |status: &&MemberStatus| matches!(status.role, MemberRole::Leader | MemberRole::Follower);
    statuses.iter().filter(votes).map(|status| status.health.is_ok()).collect()
}

/// Whether the ensemble has as many voters as it is meant to, and all of them answer.
pub fn has_all_voters(cluster: &Cluster, statuses: &[MemberStatus]) -> bool {
    voters_in(statuses) == vec![true; cluster.plan.voters]
}

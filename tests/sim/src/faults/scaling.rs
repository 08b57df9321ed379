//! What happens to replicas that discover each other.

use std::time::Duration;

use zabra::MemberRole;

use super::striker::{CALM, Striker};
use crate::cluster::{REPLACE_AFTER, admin};
use crate::discovery::{allow_any_voters, has_all_voters, hiding};
use crate::effects::{Effect, MemberFault};
use crate::trace;
use crate::world::executor::{now, wait};
use crate::world::process;

/// How long a replica may take to leave.
const LEAVING: Duration = Duration::from_secs(40);

/// One more replica starts, or one is scaled away and later comes back with its data.
pub(super) async fn scale(mut it: Striker) -> Option<()> {
    let cluster = it.cluster;
    cluster.is_discovered().then_some(())?;
    if it.random.bool() && !cluster.has_newcomer.get() {
        cluster.has_newcomer.set(true);
        allow_any_voters(cluster);
        return Some(());
    }
    let victim = it.victim();
    trace::say(format!("  scales {victim} away"));
    cluster.expects_elections_until.set(now() + LEAVING);
    cluster.process(victim).is_scaled_away.set(true);
    cluster.terminate(victim);
    it.hold_on(victim, MemberFault::Down).await
}

pub(super) async fn unlist(mut it: Striker) -> Option<()> {
    let cluster = it.cluster;
    let hidden = it.victim();
    let is_for_all = it.random.bool();
    let effects = hiding(cluster, hidden, cluster.members().filter(|_| is_for_all || it.random.bool()))?;
    it.hold(&effects).await
}

/// A voter stays down, and an observer must take its vote.
pub(super) async fn lose_a_voter(mut it: Striker) -> Option<()> {
    let cluster = it.cluster;
    (cluster.is_discovered() && cluster.plan.voters >= 3).then_some(())?;
    let victim = it.victim();
    let witness = it.other_than(victim)?;
    let statuses = admin([witness]).status().await.ok()?;
    statuses
        .iter()
        .find(|status| status.id == cluster.id_of(victim) && status.role != MemberRole::Observer)?;
    (!cluster.effects.is_frozen() && cluster.effects.reserved_until.get() < now()).then_some(())?;
    let was_all_well = it.is_all_well() && has_all_voters(cluster, &statuses);
    process::kill(victim, true);
    let number = cluster.effects.begin(&[Effect::Member(victim, MemberFault::Off)]);
    let circumstances = cluster.circumstances();
    wait(3 * CALM + REPLACE_AFTER).await;
    let statuses = admin([witness]).status().await.unwrap_or_default();
    let is_undisturbed = circumstances == cluster.circumstances()
        && cluster.members().all(|it| it == victim || cluster.is_ready(it));
    if was_all_well && is_undisturbed && !has_all_voters(cluster, &statuses) {
        trace::violate(
            "progress",
            format!("by {:.3?}, member {victim} has not been replaced: {statuses:?}", now()),
        );
    }
    (!cluster.effects.is_frozen()).then(|| cluster.effects.end(number))
}

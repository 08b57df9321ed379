//! One seed, from starting the members to the verdict.
//!
//! Faults strike during a storm. Then one majority is healed and must serve, with every other fault left in place. Then
//! all is healed, and every member must come back.

use std::time::Duration;

use fastrand::Rng;
use futures_util::FutureExt;
use zabra_host::time::timeout;

use crate::clients::Clients;
use crate::cluster::{Cluster, Members, admin};
use crate::plan::{Origin, Plan};
use crate::probe::{ENSEMBLE_PATIENCE, MAJORITY_PATIENCE, demand_all_members, until, write_through};
use crate::world::executor::{now, spawn_on, wait_until};
use crate::world::machine::MACHINES;
use crate::{disaster, discovery, faults, migration, monitor, trace};

pub async fn run(plan: Plan) {
    trace::say(&plan);
    let mut random = Rng::with_seed(!plan.seed);
    let cluster = Cluster::start(plan);
    match cluster.plan.origin {
        Origin::Founded => {}
        Origin::Imported => migration::prepare(cluster),
        Origin::Grown => spawn_on(0, grow(cluster)),
        Origin::Discovered => {
            discovery::allow_any_voters(cluster);
            if random.u8(..3) == 0 {
                spawn_on(0, discovery::interrupt_the_founder(cluster, random.fork()).map(drop));
            }
        }
    }
    spawn_on(0, monitor::run(cluster));
    (1..=cluster.newcomer()).for_each(|member| spawn_on(0, monitor::audit(cluster, member)));
    cluster.plan.strikes.iter().for_each(|&strike| spawn_on(0, faults::carry_out(cluster, strike)));
    let clients = Clients::start(cluster);
    wait_until(cluster.plan.storm + Duration::from_millis(random.u64(..500))).await;
    until(|| cluster.effects.reserved_until.get() < now()).await;

    let majority = choose_majority(cluster, &mut random);
    trace::say(format!("heals {majority:?}, and leaves every other fault in place"));
    cluster.effects.heal_within(&majority);
    if timeout(MAJORITY_PATIENCE, write_through(&majority)).await.is_err() {
        trace::violate(
            "liveness",
            format!("by {:.3?}, the healed majority {majority:?} has not served a client", now()),
        );
    }

    trace::say("heals all");
    cluster.effects.heal_within(&(0..MACHINES).collect());
    if !trace::has_failed() {
        if cluster.edit.get().is_some() {
            faults::restart_outdated(cluster, trace::has_failed).await;
        }
        demand_all_members(cluster).await;
    }
    if trace::ensembles() > 1 {
        trace::violate("one-ensemble", format!("{} ensembles have had a quorum", trace::ensembles()));
    }
    if timeout(ENSEMBLE_PATIENCE, until(|| clients.have_begun())).await.is_ok() {
        clients.finish().await;
    } else {
        trace::violate("progress", "the workloads' znodes were never created");
    }
    if cluster.plan.origin == Origin::Imported
        && !trace::has_failed()
        && let Err(cause) = migration::check_nothing_is_lost(cluster).await
    {
        trace::violate("durable", format!("after an import, {cause:#}"));
    }
    if cluster.plan.has_disaster && cluster.possible_voters.borrow().len() == 1 && !trace::has_failed() {
        disaster::strike(cluster, &mut random).await;
    }
}

/// Adds the other members to the first, before any fault strikes.
async fn grow(cluster: &Cluster) {
    until(|| cluster.is_ready(1)).await;
    for member in cluster.founders().skip(1) {
        if let Err(error) = admin([1]).add_member(cluster.describe(member)).await {
            trace::violate("progress", format!("member {member} could not be added: {error}"));
        }
    }
}

/// A smallest majority of intact voters, or all members if the ensemble has yet to form.
fn choose_majority(cluster: &Cluster, random: &mut Rng) -> Members {
    let mut majority = cluster.intact();
    if !cluster.is_majority(&majority) {
        return cluster.members().collect();
    }
    let mut candidates: Vec<_> = majority.iter().copied().collect();
    random.shuffle(&mut candidates);
    // A majority has most to do when the leader is outside it.
    if random.bool() {
        let leaders = cluster.leaders();
        candidates.sort_by_key(|candidate| !leaders.contains(candidate));
    }
    for candidate in candidates {
        majority.remove(&candidate);
        if !cluster.is_majority(&majority) {
            majority.insert(candidate);
        }
    }
    majority
}

//! What an operator does by restarting one member at a time. The other faults interrupt it at any step.

use std::time::Duration;

use zabra::Admin;
use zabra_host::time::timeout;

use super::striker::{CALM, Striker};
use crate::cluster::{Cluster, Edit, connect_string};
use crate::probe::until;
use crate::secrets::{self, PHASE, PHASES};
use crate::trace;
use crate::world::executor::{now, wait};
use crate::world::machine::MachineId;
use crate::world::process;

/// How long after a rolling restart has begun an edit may still cause an election.
const EDIT_LIFETIME: Duration = Duration::from_secs(90);

fn is_outdated(cluster: &Cluster, member: MachineId) -> bool {
    process::is_running(member) && cluster.process(member).settings.get() != (PHASE.get(), cluster.edit.get())
}

/// Restarts the members that run with outdated settings. It gives up as soon as `must_stop`.
pub async fn restart_outdated(cluster: &Cluster, must_stop: impl Fn() -> bool) -> Option<()> {
    while let Some(member) = cluster.members().find(|&member| is_outdated(cluster, member)) {
        (!must_stop()).then_some(())?;
        // Some faults need all else to be well.
        if cluster.effects.reserved_until.get() > now() {
            wait(Duration::from_millis(100)).await;
            continue;
        }
        cluster.terminate(member);
        _ = timeout(CALM, until(|| !is_outdated(cluster, member) && cluster.is_ready(member))).await;
    }
    Some(())
}

pub(super) async fn edit_lines(mut it: Striker) -> Option<()> {
    let cluster = it.cluster;
    let has_plain_files =
        !cluster.is_discovered() && !cluster.has_lone_founder.get() && cluster.edit.get().is_none();
    (has_plain_files && cluster.members().all(|member| cluster.process(member).is_intact.get()))
        .then_some(())?;
    let victim = it.victim();
    let edit = if it.random.bool() && !cluster.has_newcomer.get() {
        Edit::AddNewcomer
    } else {
        Edit::Remove(victim)
    };
    match edit {
        Edit::AddNewcomer => it.may_come_to(|voters| voters.insert(cluster.newcomer()))?,
        Edit::Remove(victim) => it.may_come_to(|voters| voters.remove(&victim))?,
    }
    trace::say(format!("  edits the server lines: {edit:?}"));
    cluster.expects_elections_until.set(now() + EDIT_LIFETIME);
    cluster.has_newcomer.set(cluster.has_newcomer.get() || edit == Edit::AddNewcomer);
    cluster.edit.set(Some(edit));
    restart_outdated(cluster, || cluster.effects.is_frozen()).await
}

pub(super) async fn rotate_secret(it: Striker) -> Option<()> {
    let cluster = it.cluster;
    (PHASE.get() == 0).then_some(())?;
    for phase in 1..PHASES.len() {
        trace::say(format!("  begins phase {phase} of replacing the secret"));
        PHASE.set(phase);
        restart_outdated(cluster, || cluster.effects.is_frozen()).await?;
    }
    let with_old_secret =
        Admin::new(&connect_string(cluster.members())).and_then(|it| it.secret(secrets::OLD)).ok()?;
    if with_old_secret.backup("/stolen", |_, _| {}).await.is_ok() {
        trace::violate("access", "the old secret still opens the ensemble");
    }
    Some(())
}

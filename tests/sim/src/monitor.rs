//! What must hold at every moment of a run: bounded memory and logs, and a leader that stays while it is well.

use std::time::Duration;

use zabra::MemberRole;

use crate::cluster::{Cluster, Members, admin};
use crate::world::disk;
use crate::world::executor::{now, wait};
use crate::world::machine::MachineId;
use crate::world::process;
use crate::{discovery, logs, trace};

const INTERVAL: Duration = Duration::from_millis(50);

const MAX_MEMORY_BYTES: usize = 128 << 20;

/// With the default of 32 MiB between checkpoints.
const MAX_LOG_BYTES: usize = 200 << 20;

/// With at most 64 KiB between checkpoints. Most of it is the zeroed space that each segment begins with.
const MAX_SMALL_LOG_BYTES: usize = 4 << 20;

/// How long after a fault an election may still be its consequence.
const AFTERMATH: Duration = Duration::from_secs(4);

/// For how many seconds in a row a member must be seen to take part, before it counts as intact.
const AUDITS: u32 = 4;

/// The most leaders that may be elected while no fault begins or ends, no member starts and no operator is at work.
const MAX_ELECTIONS: usize = 4;

/// The elections since the circumstances last changed.
#[derive(Default)]
struct Elections {
    circumstances: u64,
    count: usize,
}

impl Elections {
    fn count(&mut self, cluster: &Cluster) {
        if self.circumstances != cluster.circumstances() || now() < cluster.expects_elections_until.get() {
            *self = Self { circumstances: cluster.circumstances(), count: 0 };
        }
        self.count += 1;
        if self.count == MAX_ELECTIONS + 1 {
            trace::violate(
                "bounds",
                format!("by {:.3?}, {} leaders were elected while nothing changed", now(), self.count),
            );
        }
    }
}

pub async fn run(cluster: &'static Cluster) {
    let mut leader: Option<MachineId> = None;
    let mut elections = Elections::default();
    loop {
        wait(INTERVAL).await;
        // First, because a member that has sent its clients away is not ready, which counts as a fault below.
        check_warnings(cluster);
        for member in cluster.members() {
            check_bounds(cluster, member);
            if !cluster.is_ready(member) || !cluster.process(member).is_intact.get() {
                cluster.effects.disturb(member, member, Duration::ZERO);
            }
        }
        let leaders = cluster.leaders();
        if let Some(&successor) = leaders.first().filter(|_| leader.is_none_or(|it| !leaders.contains(&it))) {
            elections.count(cluster);
            leader
                .replace(successor)
                .into_iter()
                .for_each(|deposed| check_election(cluster, deposed, successor));
        }
    }
}

fn check_bounds(cluster: &Cluster, member: MachineId) {
    let memory = process::memory(member);
    let log = disk::bytes(member, &logs::directory());
    let max_log = if cluster.plan.has_flood { MAX_LOG_BYTES } else { MAX_SMALL_LOG_BYTES };
    if (memory > MAX_MEMORY_BYTES || log > max_log) && !trace::has_failed() {
        let sizes = format!("{} MiB of memory and {} MiB of log", memory >> 20, log >> 20);
        trace::violate("bounds", format!("at {:.3?}, member {member} holds {sizes}", now()));
    }
}

/// No crash, power cut or failed call may leave files that look damaged, and no member may ever diverge.
fn check_warnings(cluster: &Cluster) {
    for (member, warning) in trace::take_warnings() {
        let looks_damaged = ["is damaged", "cannot be trusted"].iter().any(|words| warning.contains(words));
        let is_of_a_snapshot = warning.starts_with("cannot take a snapshot");
        if warning.starts_with("out of touch with a quorum") {
            check_isolation(cluster, member);
        } else if is_unexcused_divergence(cluster, member, &warning) {
            trace::violate("one-order", format!("member {member} said: {warning}"));
        } else if looks_damaged && !is_of_a_snapshot && cluster.process(member).damaged_at.get().is_none() {
            trace::violate("durable", format!("member {member} said: {warning}"));
        }
    }
}

/// A member that is right may notice a difference from a falsified one, but only that one may be found wrong.
fn is_unexcused_divergence(cluster: &Cluster, member: MachineId, warning: &str) -> bool {
    let falsified = cluster.falsified.borrow();
    let is_found_wrong = warning.contains("differs from that of most voters");
    warning.contains("its tree differs")
        && if is_found_wrong { !falsified.contains(&member) } else { falsified.is_empty() }
}

/// A majority with `member` in it that no fault has touched since `time`, unless an operator has been at work.
fn well_majority(cluster: &Cluster, member: MachineId, time: Duration) -> Option<Members> {
    let members = cluster.members();
    let subset = |bits: usize| members.clone().filter(|member| bits >> member & 1 == 1).collect::<Members>();
    let is_well = |group: &Members| {
        group.contains(&member) && cluster.is_majority(group) && cluster.effects.have_spared(group, time)
    };
    (0..2 << members.end())
        .map(subset)
        .find(is_well)
        .filter(|_| now() > cluster.expects_elections_until.get())
}

/// Where members have only stopped outright, the others elect a leader before they have to send their clients away.
fn check_isolation(cluster: &Cluster, member: MachineId) {
    let since = now().saturating_sub(AFTERMATH + Duration::from_secs(1));
    if let Some(well) =
        well_majority(cluster, member, since).filter(|_| cluster.effects.have_been_clean(since))
    {
        let detail =
            format!("at {:.3?}, member {member} sent its clients away, although {well:?} were well", now());
        trace::violate("invisible-elections", detail);
    }
}

/// A leader keeps its seat if it is in some majority that no fault has touched lately.
fn check_election(cluster: &Cluster, deposed: MachineId, successor: MachineId) {
    trace::count("elections", 1);
    if let Some(well) = well_majority(cluster, deposed, now().saturating_sub(AFTERMATH)) {
        let detail = format!(
            "at {:.3?}, member {successor} replaced member {deposed}, although {well:?} were well",
            now()
        );
        trace::violate("stable-leader", detail);
    }
}

/// Marks a member as intact once it has taken part for long enough that every change of members for it is complete.
pub async fn audit(cluster: &'static Cluster, member: MachineId) {
    let process = cluster.process(member);
    let (mut passed, mut damaged_at) = (0, None);
    loop {
        wait(Duration::from_millis(if process.damaged_at.get().is_some() { 1000 } else { 50 })).await;
        if process.is_intact.get() || !cluster.is_ready(member) {
            passed = 0;
            continue;
        }
        let is_founder = process.damaged_at.get().is_none() && member != cluster.newcomer();
        let takes_part = is_founder || {
            let statuses = admin([member]).status().await.unwrap_or_default();
            let own = statuses.iter().find(|status| status.id == cluster.id_of(member));
            // A discovered member that has lost its id leaves a dead voter behind, until that is replaced.
            let has_no_ghost = !cluster.is_discovered() || discovery::has_all_voters(cluster, &statuses);
            has_no_ghost
                && own.is_some_and(|own| {
                    own.role != MemberRole::Joining && own.health.as_ref().is_ok_and(|it| it.is_ready)
                })
        };
        let is_same_files = std::mem::replace(&mut damaged_at, process.damaged_at.get()) == damaged_at;
        passed = if takes_part && is_same_files { passed + 1 } else { 0 };
        if is_founder || passed == AUDITS {
            process.is_intact.set(true);
        }
    }
}

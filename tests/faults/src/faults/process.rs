//! Faults of processes, of their clocks, and of the membership.

use std::path::PathBuf;
use std::time::Duration;

use zabra_checks::history::Record;
use zabra_harness::{Signal, request};

use super::strike::{Strike, cut_power, ids, wipe_member};
use crate::damage::{LOG, files_under};
use crate::nemesis::Nemesis;
use crate::probe::Probe;
use crate::shim::Control;

/// Those that any busy member passes.
const CRASH_POINTS: [&str; 8] = [
    "append-written",
    "append-synced",
    "segment-created",
    "purge-recorded",
    "segment-deleted",
    "checkpoint-written",
    "sled-unflushed",
    "checkpoint-committed",
];

/// Those on the way from a leader's snapshot to serving again.
const SNAPSHOT_CRASH_POINTS: [&str; 4] =
    ["snapshot-received", "checkpoint-written", "snapshot-stored", "purge-recorded"];

/// Only a member that has fallen silent takes this long, however busy the machine.
const PROBE_PATIENCE: Duration = Duration::from_secs(10);

pub(super) fn kill(nemesis: &mut Nemesis<'_>) -> Strike {
    let victims = nemesis.victims();
    Ok(nemesis.kill(&victims).then(|| ids(&victims)))
}

pub(super) fn pause(nemesis: &mut Nemesis<'_>) -> Strike {
    let mut victims = nemesis.victims();
    victims.retain(|&victim| nemesis.cluster.ensemble.members[victim].signal(Signal::STOP));
    Ok((!victims.is_empty()).then(|| ids(&victims)))
}

/// Takes the leader from an ensemble with nothing else wrong. The other members' clients must not notice.
pub(super) fn failover(nemesis: &mut Nemesis<'_>) -> Strike {
    if !nemesis.tend_until(5000, Nemesis::is_whole) {
        return Ok(None);
    }
    nemesis.wait(500);
    let Some(leader) = nemesis.cluster.leader() else { return Ok(None) };
    let others: Vec<usize> = nemesis.cluster.all().into_iter().filter(|&member| member != leader).collect();
    let connect = |&member: &usize| Probe::connect(nemesis.cluster.ensemble.address(member), PROBE_PATIENCE);
    // Without its probes, or if the leader has changed meanwhile, the strike would show nothing.
    let probes: anyhow::Result<Vec<Probe>> = others.iter().map(connect).collect();
    let Some(probes) = probes.ok().filter(|_| nemesis.cluster.leader() == Some(leader)) else {
        return Ok(None);
    };
    let (start, way) = (nemesis.recorder.now(), nemesis.random.usize(..5));
    match way {
        0 => _ = nemesis.kill(&[leader]),
        1 => {
            nemesis.conditions[leader].may_exit =
                nemesis.cluster.ensemble.members[leader].signal(Signal::TERM)
        }
        2 => _ = nemesis.cluster.ensemble.members[leader].signal(Signal::STOP),
        3 => nemesis.cluster.ensemble.links.separate(&[leader], &others),
        _ => _ = nemesis.administer(async |admin| admin.transfer_leader(None).await),
    }
    // Longer than a member that is out of touch keeps its clients.
    nemesis.wait(3000);
    let end = nemesis.recorder.now();
    let loss_of = |mut probe: Probe| probe.call(request::exists("/")).err().map(|cause| cause.to_string());
    let probes = others.iter().map(|member| member + 1).zip(probes.into_iter().map(loss_of)).collect();
    nemesis.recorder.record(Record::Failover { leader: leader + 1, start, end, probes });
    let how = ["is killed", "is stopped", "is paused", "is cut off", "hands over"][way];
    Ok(Some(format!("leader {} {how}", ids(&[leader]))))
}

pub(super) fn crash_point(nemesis: &mut Nemesis<'_>) -> Strike {
    let (victims, point) = (nemesis.victims(), CRASH_POINTS[nemesis.random.usize(..CRASH_POINTS.len())]);
    crash_at(nemesis, &victims, point)
}

/// Keeps a member down until the log that it lacks has been purged, and crashes it as it catches up.
pub(super) fn crash_in_snapshot(nemesis: &mut Nemesis<'_>) -> Strike {
    let victim = nemesis.line_up()[0];
    nemesis.kill(&[victim]);
    // Each purge starts a segment. The third from now takes entries that the victim has not seen.
    let newest_segments = |nemesis: &Nemesis<'_>| -> Vec<u64> {
        let number = |file: PathBuf| file.file_stem()?.to_str()?.parse::<u64>().ok();
        let logs = nemesis
            .cluster
            .ensemble
            .members
            .iter()
            .map(|member| files_under(&member.layout.data_dir.join(LOG)));
        logs.map(|files| files.into_iter().filter_map(number).max().unwrap_or(0)).collect()
    };
    let before = newest_segments(nemesis);
    // Without a leader, nothing will be purged.
    let patience_ms = if nemesis.wait_until(2000, |it| it.cluster.leader().is_some()) { 15_000 } else { 0 };
    nemesis.wait_until(patience_ms, |it| {
        newest_segments(it).iter().zip(&before).any(|(now, then)| *now >= then + 3)
    });
    nemesis.start(victim);
    let point = SNAPSHOT_CRASH_POINTS[nemesis.random.usize(..SNAPSHOT_CRASH_POINTS.len())];
    let crash = crash_at(nemesis, &[victim], point)?;
    Ok(crash.filter(|_| {
        nemesis.cluster.ensemble.members[victim]
            .outputs()
            .next_back()
            .is_some_and(|output| output.contains("snapshot"))
    }))
}

/// Crashes just after a file is created, renamed or deleted, which reaches into sled.
pub(super) fn crash_in_files(nemesis: &mut Nemesis<'_>) -> Strike {
    let victims = nemesis.victims();
    for &victim in &victims {
        nemesis.cluster.disks[victim].set(Control::ChangesUntilCrash, nemesis.random.i64(1..16))?;
    }
    await_crash(nemesis, &victims, "a change of files")
}

pub(super) fn crash_at(nemesis: &mut Nemesis<'_>, victims: &[usize], point: &str) -> Strike {
    victims.iter().try_for_each(|&victim| nemesis.cluster.arm(victim, point))?;
    await_crash(nemesis, victims, point)
}

/// Waits for one of `victims` to crash. Half of the time, the crash is a power cut.
fn await_crash(nemesis: &mut Nemesis<'_>, victims: &[usize], point: &str) -> Strike {
    victims.iter().for_each(|&victim| nemesis.conditions[victim].has_hit_a_crash_point = false);
    let crashed = |nemesis: &Nemesis<'_>| -> Vec<usize> {
        victims.iter().copied().filter(|&victim| nemesis.conditions[victim].has_hit_a_crash_point).collect()
    };
    if !nemesis.wait_until(3000, |nemesis| !crashed(nemesis).is_empty()) {
        return Ok(None);
    }
    let crashed = crashed(nemesis);
    let mut detail = format!("{} at {point}", ids(&crashed));
    if nemesis.random.bool() {
        detail += &format!(", and a power cut with {} changes unsynced", cut_power(nemesis, &crashed)?);
    }
    Ok(Some(detail))
}

/// Steps the time of day. Healing steps it back.
pub(super) fn clock(nemesis: &mut Nemesis<'_>) -> Strike {
    let mut steps = Vec::new();
    for victim in nemesis.victims() {
        let step = [5, 600, 86_400 * 400][nemesis.random.usize(..3)] * [1, -1][nemesis.random.usize(..2)];
        nemesis.cluster.disks[victim].set(Control::ClockOffsetSeconds, step)?;
        steps.push(format!("{} by {step:+} s", ids(&[victim])));
    }
    nemesis.wait(1000);
    Ok(Some(steps.join(", ")))
}

/// Removes a member. Healing adds it again, with its old data or as a new machine.
pub(super) fn membership(nemesis: &mut Nemesis<'_>) -> Strike {
    let victim = nemesis.fragile_victim();
    nemesis.has_removed_a_member = true;
    if nemesis.administer(async |admin| admin.remove_member(victim as u64 + 1).await).is_none() {
        return Ok(None);
    }
    let is_replaced = nemesis.random.bool();
    if is_replaced {
        wipe_member(nemesis, victim)?;
    }
    Ok(Some(format!("{} is {}", ids(&[victim]), if is_replaced { "replaced" } else { "removed and added" })))
}

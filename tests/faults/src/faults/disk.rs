//! Faults of disks.

use rustix::io::Errno;

use super::process;
use super::strike::{Strike, cut_power, ids, wipe_member};
use crate::damage::{self, Damage};
use crate::nemesis::Nemesis;
use crate::shim::Control;

fn set_all(nemesis: &Nemesis<'_>, victims: &[usize], control: Control, value: i64) -> anyhow::Result<()> {
    Ok(victims.iter().try_for_each(|&victim| nemesis.cluster.disks[victim].set(control, value))?)
}

/// Syncs are slowed first, so that the cut falls in the middle of some.
pub(super) fn power_loss(nemesis: &mut Nemesis<'_>) -> Strike {
    let victims = if nemesis.random.bool() { nemesis.cluster.all() } else { nemesis.victims() };
    let (sync_ms, lead_ms) = (nemesis.random.i64(30..150), nemesis.random.u64(300..900));
    set_all(nemesis, &victims, Control::SyncDelayMicros, 1000 * sync_ms)?;
    nemesis.wait(lead_ms);
    let at_stake = cut_power(nemesis, &victims)?;
    Ok((at_stake > 0).then(|| format!("{}, with {at_stake} changes unsynced", ids(&victims))))
}

pub(super) fn slow_sync(nemesis: &mut Nemesis<'_>) -> Strike {
    let (victims, sync_ms) = (nemesis.victims(), [30, 200, 1500][nemesis.random.usize(..3)]);
    set_all(nemesis, &victims, Control::SyncDelayMicros, 1000 * sync_ms)?;
    Ok(Some(format!("{sync_ms} ms on {}", ids(&victims))))
}

pub(super) fn full(nemesis: &mut Nemesis<'_>) -> Strike {
    fail(nemesis, Control::WriteErrno, Errno::NOSPC)
}

pub(super) fn io_error(nemesis: &mut Nemesis<'_>) -> Strike {
    let calls = [Control::WriteErrno, Control::SyncErrno, Control::ReadErrno][nemesis.random.usize(..3)];
    fail(nemesis, calls, Errno::IO)
}

/// Members may stop. They are sometimes started again while the disk still fails, and may stop again.
fn fail(nemesis: &mut Nemesis<'_>, calls: Control, error: Errno) -> Strike {
    let victims = nemesis.victims();
    for &victim in &victims {
        let condition = &mut nemesis.conditions[victim];
        (condition.may_exit, condition.has_a_failing_disk) = (true, true);
    }
    set_all(nemesis, &victims, calls, error.raw_os_error().into())?;
    let has_failed = |nemesis: &Nemesis<'_>| {
        victims
            .iter()
            .any(|&victim| nemesis.cluster.disks[victim].errors_given().is_ok_and(|count| count > 0))
    };
    if !nemesis.wait_until(3000, has_failed) {
        return Ok(None);
    }
    if nemesis.random.bool() {
        nemesis.wait(500);
        victims.iter().for_each(|&victim| nemesis.start(victim));
    }
    Ok(Some(format!("{calls:?} {} on {}", error.raw_os_error(), ids(&victims))))
}

pub(super) fn flip_bit(nemesis: &mut Nemesis<'_>) -> Strike {
    corrupt(nemesis, Damage::FlipBit)
}

pub(super) fn truncate(nemesis: &mut Nemesis<'_>) -> Strike {
    corrupt(nemesis, Damage::Truncate)
}

fn corrupt(nemesis: &mut Nemesis<'_>, damage: Damage) -> Strike {
    let victim = nemesis.fragile_victim();
    if !nemesis.kill(&[victim]) {
        return Ok(None);
    }
    nemesis.cluster.disks[victim].write_back()?;
    let place =
        nemesis.cluster.ensemble.layout(victim).data_dir.join(damage::choose_place(&mut nemesis.random));
    let Some(how) = damage::inflict(damage, &place, &mut nemesis.random)? else { return Ok(None) };
    (nemesis.conditions[victim].is_damaged, nemesis.conditions[victim].has_lost_data) = (true, true);
    nemesis.conditions[victim].stops_for_damage = 0;
    let mut detail = format!("{}: {how}", ids(&[victim]));
    if nemesis.random.u8(..4) == 0 {
        nemesis.start(victim);
        detail.extend(
            process::crash_at(nemesis, &[victim], "data-set-aside")?.map(|crash| format!("; {crash}")),
        );
    }
    Ok(Some(detail))
}

pub(super) fn wipe(nemesis: &mut Nemesis<'_>) -> Strike {
    let victim = nemesis.fragile_victim();
    wipe_member(nemesis, victim)?;
    Ok(Some(ids(&[victim])))
}

/// A bare majority takes writes. Then one of it forgets them and the rest of it goes down. If the blank member
/// voted with those that were left out, they would be a majority that has never heard of those writes.
pub(super) fn amnesia(nemesis: &mut Nemesis<'_>) -> Strike {
    if !nemesis.tend_until(5000, Nemesis::is_whole) {
        return Ok(None);
    }
    let victim = nemesis.fragile_victim();
    let mut others = nemesis.line_up();
    others.retain(|&member| member != victim);
    let (informed, left_out) = others.split_at(others.len() / 2);
    let majority = [informed, &[victim]].concat();
    nemesis.cluster.ensemble.links.separate(&majority, left_out);
    nemesis.wait(1500);
    nemesis.kill(&majority);
    wipe_member(nemesis, victim)?;
    nemesis.cluster.ensemble.links.heal();
    nemesis.start(victim);
    nemesis.wait(2000);
    Ok(Some(format!("{} forgets what only {} knows", ids(&[victim]), ids(informed))))
}

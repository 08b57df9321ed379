//! Faults of processes, power and clocks.

use std::time::Duration;

use super::striker::Striker;
use crate::effects::{Effect, MemberFault};
use crate::trace;
use crate::world::clocks::START_MS;
use crate::world::disk::{self, Mishap};
use crate::world::executor::now;
use crate::world::machine;
use crate::world::process;

pub(super) async fn crash(mut it: Striker) -> Option<()> {
    let victim = it.victim();
    process::kill(victim, false);
    it.hold_on(victim, MemberFault::Down).await
}

/// The process dies between two of its calls to the disk. Half of the time they are calls that it makes as it starts.
pub(super) async fn crash_in_a_write(mut it: Striker) -> Option<()> {
    let victim = it.victim();
    let armed = (it.random.choice([Mishap::Crash, Mishap::PowerCut])?, it.random.u32(..100));
    trace::say(format!("  arms {armed:?} on {victim}"));
    if it.random.bool() {
        process::kill(victim, false);
    }
    disk::change(victim, |disk| disk.armed = Some(armed));
    Some(())
}

pub(super) async fn cut_power(mut it: Striker) -> Option<()> {
    let victim = it.victim();
    process::kill(victim, true);
    it.hold_on(victim, MemberFault::Off).await
}

/// Every machine loses power, and they come back one by one.
pub(super) async fn black_out(mut it: Striker) -> Option<()> {
    let cluster = it.cluster;
    cluster.members().for_each(|member| process::kill(member, true));
    let outages: Vec<_> = cluster
        .members()
        .map(|member| ([Effect::Member(member, MemberFault::Off)], it.duration() / 2))
        .collect();
    futures_util::future::join_all(
        outages.iter().map(|(effects, duration)| cluster.effects.hold(effects, *duration)),
    )
    .await;
    Some(())
}

pub(super) async fn shut_down(mut it: Striker) -> Option<()> {
    let victim = it.victim();
    it.cluster.terminate(victim);
    it.hold_on(victim, MemberFault::Down).await
}

pub(super) async fn pause(mut it: Striker) -> Option<()> {
    let victim = it.victim();
    it.hold_on(victim, MemberFault::Paused).await
}

/// A wall clock jumps and stays wrong. Half of the time that is how the machine boots.
pub(super) async fn set_wall_clock(mut it: Striker) -> Option<()> {
    let (victim, hour, century) = (it.victim(), 3_600_000, 100 * 365 * 86_400_000);
    let to_1970 = -START_MS - now().as_millis() as i64;
    let offset_ms = it.random.choice([to_1970, -hour, -2000, 2000, hour, century, 30 * century])?;
    trace::say(format!("  sets the wall clock of {victim} off by {offset_ms} ms"));
    machine::change(victim, |machine| machine.wall_clock_offset_ms = offset_ms);
    if it.random.bool() {
        process::kill(victim, true);
        it.cluster.effects.disturb(victim, victim, Duration::ZERO);
    }
    Some(())
}

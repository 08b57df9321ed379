//! Faults of disks. Those that destroy data strike only while a majority keeps its own.

use std::path::Path;
use std::time::Duration;

use zabra_host::time::timeout;

use super::striker::Striker;
use crate::cluster::{DATA_DIR, LOG_DIR};
use crate::effects::{Effect, MemberFault};
use crate::probe::write_through;
use crate::trace::{self, OLDER_COPY_NOTICED};
use crate::world::disk::{self, Call, Image, Mishap};
use crate::world::executor::{now, wait};
use crate::world::machine::MachineId;
use crate::world::process;

/// How long all else must be well after a member's disk has gone back in time. Only a member that it reaches can tell.
const ROLLBACK_CALM: Duration = Duration::from_secs(2);

/// One call fails. Half of the time the power goes soon afterwards, which shows what had reached the disk.
pub(super) async fn fail_a_call(mut it: Striker) -> Option<()> {
    let victim = it.victim();
    let armed =
        (Mishap::Error(it.random.choice([Call::Read, Call::Write, Call::Sync])?), it.random.u32(..20));
    trace::say(format!("  arms {armed:?} on {victim}"));
    disk::change(victim, |disk| disk.armed = Some(armed));
    wait(Duration::from_millis(it.random.u64(500..2500))).await;
    if it.random.bool() && !it.cluster.effects.is_frozen() && it.cluster.effects.reserved_until.get() < now()
    {
        trace::say(format!("  cuts the power of {victim}"));
        process::kill(victim, true);
    }
    Some(())
}

pub(super) async fn hang(mut it: Striker) -> Option<()> {
    let victim = it.victim();
    it.hold_on(victim, MemberFault::HungDisk).await
}

/// One disk is slow, or all are, as on shared storage.
pub(super) async fn slow_down(mut it: Striker) -> Option<()> {
    let (victim, are_all) = (it.victim(), it.random.bool());
    let fault = MemberFault::SlowDisk(Duration::from_millis(it.random.u64(50..1500)));
    let members = it.cluster.members().filter(|&member| are_all || member == victim);
    it.hold(&members.map(|member| Effect::Member(member, fault)).collect::<Vec<Effect>>()).await
}

pub(super) async fn fill(mut it: Striker) -> Option<()> {
    let victim = it.victim();
    it.hold_on(victim, MemberFault::FullDisk).await
}

impl Striker {
    /// Cuts the power of a member whose files are about to be damaged, if the others can do without them.
    fn doom(&mut self, victim: MachineId) -> Option<()> {
        let mut others = self.cluster.intact();
        others.remove(&victim);
        self.cluster.is_majority(&others).then_some(())?;
        trace::say(format!("  damages the files of {victim}"));
        process::kill(victim, true);
        self.cluster.process(victim).is_intact.set(false);
        self.cluster.process(victim).damaged_at.set(Some(now()));
        Some(())
    }
}

pub(super) async fn flip_a_bit(mut it: Striker) -> Option<()> {
    let victim = it.victim();
    it.doom(victim)?;
    disk::flip_a_bit(victim, &Path::new(it.random.choice([DATA_DIR, LOG_DIR])?).join("zabra"));
    Some(())
}

pub(super) async fn wipe(mut it: Striker) -> Option<()> {
    let victim = it.victim();
    it.doom(victim)?;
    disk::replace(victim, Image::default());
    Some(())
}

pub(super) async fn roll_back(mut it: Striker) -> Option<()> {
    let (victim, cluster) = (it.victim(), it.cluster);
    let (image, damaged_at) = (disk::copy(victim), cluster.process(victim).damaged_at.get());
    cluster.process(victim).is_intact.get().then_some(())?;
    wait(it.duration() / 2).await;
    // So that the copy surely lacks something that the member has acknowledged to the present leader.
    let leaders = cluster.leaders();
    timeout(ROLLBACK_CALM, write_through(&[victim].into())).await.ok()?;
    let is_well = !cluster.effects.is_frozen()
        && cluster.effects.is_calm()
        && cluster.effects.have_spared(&cluster.members().collect(), now().saturating_sub(ROLLBACK_CALM))
        && cluster.members().all(|member| disk::change(member, |disk| disk.armed.is_none()));
    (is_well && cluster.process(victim).damaged_at.get() == damaged_at).then_some(())?;
    it.doom(victim)?;
    cluster.effects.reserved_until.set(now() + ROLLBACK_CALM);
    disk::replace(victim, image);
    // Nobody keeps count of what a leader has.
    let is_witnessed = !leaders.contains(&victim) && !leaders.is_empty() && leaders == cluster.leaders();
    let noticed_before = trace::times_reached(OLDER_COPY_NOTICED);
    wait(ROLLBACK_CALM * 3 / 4).await;
    if is_witnessed && trace::times_reached(OLDER_COPY_NOTICED) == noticed_before {
        trace::violate(
            "damage-is-never-served",
            format!("by {:.3?}, member {victim} has not noticed its older copy", now()),
        );
    }
    Some(())
}

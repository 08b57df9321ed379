//! What every fault works with.

use crate::cluster::{Cluster, Members};
use crate::effects::{Effect, MemberFault};
use crate::world::disk;
use crate::world::executor::now;
use crate::world::machine::MachineId;
use fastrand::Rng;
use std::time::Duration;

/// How long all else must be well before and after a fault that only the other members can notice.
pub(super) const CALM: Duration = Duration::from_secs(2);

pub(super) struct Striker {
    pub(super) cluster: &'static Cluster,
    pub(super) random: Rng,
}

impl Striker {
    /// A member, and half of the time the leader.
    pub(super) fn victim(&mut self) -> MachineId {
        let anyone = self.random.usize(self.cluster.members());
        let prefers_leader = self.random.bool();
        self.cluster.leaders().pop_first().filter(|_| prefers_leader).unwrap_or(anyone)
    }

    /// Whether nothing else is wrong or has been lately. Only then can the other members be sure to notice some faults.
    pub(super) fn is_all_well(&self) -> bool {
        let cluster = self.cluster;
        !cluster.effects.is_frozen()
            && cluster.effects.is_calm()
            && cluster.effects.reserved_until.get() < now()
            && cluster.effects.have_spared(&cluster.members().collect(), now().saturating_sub(CALM))
            && cluster.members().all(|member| disk::change(member, |disk| disk.armed.is_none()))
    }

    /// Notes that the voters may be changed in this way, unless members that have lost their data would then be no minority.
    pub(super) fn may_come_to(&self, change: impl Fn(&mut Members) -> bool) -> Option<()> {
        let cluster = self.cluster;
        let mut changed = cluster.possible_voters.borrow().clone();
        changed.iter_mut().for_each(|voters| _ = change(voters));
        // The newcomer has no data to lose.
        let intact = cluster.intact();
        let is_lost = |member: &&usize| {
            !intact.contains(member) && cluster.process(**member).damaged_at.get().is_some()
        };
        changed.iter().all(|voters| 2 * voters.iter().filter(is_lost).count() < voters.len()).then_some(())?;
        cluster.possible_voters.borrow_mut().extend(changed);
        Some(())
    }

    pub(super) fn other_than(&mut self, member: MachineId) -> Option<MachineId> {
        self.random.choice(self.cluster.members().filter(|&other| other != member).collect::<Vec<_>>())
    }

    /// Shorter than an election, about as long, or to the end of the run.
    pub(super) fn duration(&mut self) -> Duration {
        let range = [20..300, 300..3000, 1000..6000, 5000..30_000][self.random.usize(..4)].clone();
        Duration::from_millis(self.random.u64(range))
    }

    pub(super) async fn hold(&mut self, effects: &[Effect]) -> Option<()> {
        effects.first()?;
        self.cluster.effects.hold(effects, self.duration()).await;
        Some(())
    }

    pub(super) async fn hold_on(&mut self, member: MachineId, fault: MemberFault) -> Option<()> {
        self.hold(&[Effect::Member(member, fault)]).await
    }
}

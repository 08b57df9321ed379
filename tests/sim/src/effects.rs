//! The faults that are in force. The world's state is worked out from this list, so faults may overlap freely.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::Duration;

use crate::trace;
use crate::world::disk;
use crate::world::executor::{self, now, wait};
use crate::world::machine::{self, MACHINES, MachineId, Members};
use crate::world::network::{self, Links};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkFault {
    Cut,
    DropsLargePackets,
    DropsNewConnections,
    RefusesNewConnections,
    Delay(Duration),
    BytesPerSecond(u32),
    ResolvesTo(MachineId),
    ResolvesAfter(Duration),
    /// The far end is missing from the replicas that the near end discovers.
    Unlisted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemberFault {
    /// Its process is not started again.
    Down,
    /// Its machine has no power.
    Off,
    Paused,
    HungDisk,
    SlowDisk(Duration),
    FullDisk,
    NearlyFullDisk,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// On the way from one machine to another.
    Link(MachineId, MachineId, LinkFault),
    Member(MachineId, MemberFault),
}

impl Effect {
    /// The machines at its two ends.
    fn ends(self) -> (MachineId, MachineId) {
        match self {
            Self::Link(from, to, _) => (from.min(to), from.max(to)),
            Self::Member(member, _) => (member, member),
        }
    }
}

#[derive(Default)]
pub struct Effects {
    active: RefCell<Vec<(u64, Effect)>>,
    last_number: Cell<u64>,
    changes: Cell<u64>,
    /// Whether faults have stopped beginning and ending by themselves.
    is_frozen: Cell<bool>,
    /// Until when a fault needs all else to be well.
    pub reserved_until: Cell<Duration>,
    hung_until: Cell<Duration>,
    /// For each pair of machines, and for each machine with itself, when a fault was last there.
    disturbed_until: RefCell<BTreeMap<(MachineId, MachineId), Duration>>,
}

impl Effects {
    /// Puts `effects` in force, and returns the number that ends them.
    pub fn begin(&self, effects: &[Effect]) -> u64 {
        let number = self.last_number.replace(self.last_number.get() + 1);
        trace::say(format!("  begins {effects:?}"));
        self.active.borrow_mut().extend(effects.iter().map(|&effect| (number, effect)));
        self.apply();
        number
    }

    pub fn end(&self, number: u64) {
        self.remove(|it, _| it == number);
    }

    /// Keeps `effects` in force for `duration`, or for good if faults are frozen meanwhile.
    pub async fn hold(&self, effects: &[Effect], duration: Duration) {
        let number = self.begin(effects);
        wait(duration).await;
        if !self.is_frozen() {
            self.end(number);
        }
    }

    /// How often the faults in force have changed.
    pub fn changes(&self) -> u64 {
        self.changes.get()
    }

    pub fn is_frozen(&self) -> bool {
        self.is_frozen.get()
    }

    pub fn has_unlisted(&self) -> bool {
        self.active.borrow().iter().any(|(_, effect)| matches!(effect, Effect::Link(.., LinkFault::Unlisted)))
    }

    pub fn is_calm(&self) -> bool {
        self.active.borrow().is_empty()
    }

    /// Ends the faults that lie wholly within `members`, and leaves every other in place for good.
    pub fn heal_within(&self, members: &Members) {
        self.is_frozen.set(true);
        members.iter().for_each(|&member| disk::change(member, |disk| disk.armed = None));
        self.remove(|_, effect| members.contains(&effect.ends().0) && members.contains(&effect.ends().1));
    }

    pub fn keeps_down(&self, member: MachineId) -> bool {
        self.has(member, MemberFault::Down) || self.has(member, MemberFault::Off)
    }

    /// Notes a fault between two machines that is over at once, and whose consequences may last for `aftermath`.
    pub fn disturb(&self, one: MachineId, other: MachineId, aftermath: Duration) {
        let mut disturbed_until = self.disturbed_until.borrow_mut();
        let until = disturbed_until.entry((one.min(other), one.max(other))).or_default();
        *until = (now() + aftermath).max(*until);
    }

    /// Whether no fault has been within `members` since `time`.
    pub fn have_spared(&self, members: &Members, time: Duration) -> bool {
        let is_within =
            |(one, other): (MachineId, MachineId)| members.contains(&one) && members.contains(&other);
        !self.active.borrow().iter().any(|(_, effect)| is_within(effect.ends()))
            && !self.disturbed_until.borrow().iter().any(|(&ends, &until)| is_within(ends) && until >= time)
    }

    /// Whether the only faults since `time` have been members that stopped outright.
    pub fn have_been_clean(&self, time: Duration) -> bool {
        let is_partial = |effect: Effect| {
            matches!(
                effect,
                Effect::Link(..) | Effect::Member(_, MemberFault::HungDisk | MemberFault::SlowDisk(_))
            )
        };
        !self.active.borrow().iter().any(|&(_, effect)| is_partial(effect))
            && self.hung_until.get() < time
            && !self
                .disturbed_until
                .borrow()
                .iter()
                .any(|((one, other), &until)| one != other && until >= time)
    }

    fn has(&self, member: MachineId, fault: MemberFault) -> bool {
        self.active.borrow().iter().any(|&(_, effect)| effect == Effect::Member(member, fault))
    }

    fn remove(&self, is_over: impl Fn(u64, Effect) -> bool) {
        let ended: Vec<Effect> = self
            .active
            .borrow_mut()
            .extract_if(.., |(number, effect)| is_over(*number, *effect))
            .map(|it| it.1)
            .collect();
        if !ended.is_empty() {
            trace::say(format!("  ends {ended:?}"));
        }
        for effect in ended {
            if matches!(effect, Effect::Member(_, MemberFault::HungDisk | MemberFault::SlowDisk(_))) {
                self.hung_until.set(now());
            }
            // What is on its way, or is being resolved, still bears the fault.
            let lingers = matches!(
                effect,
                Effect::Member(_, MemberFault::SlowDisk(_))
                    | Effect::Link(
                        ..,
                        LinkFault::Delay(_) | LinkFault::BytesPerSecond(_) | LinkFault::ResolvesAfter(_)
                    )
            );
            self.disturb(effect.ends().0, effect.ends().1, Duration::from_secs(if lingers { 3 } else { 0 }));
        }
        self.apply();
    }

    fn apply(&self) {
        self.changes.set(self.changes.get() + 1);
        for member in 1..MACHINES {
            machine::change(member, |machine| {
                machine.is_paused = self.has(member, MemberFault::Paused);
                machine.is_off = self.has(member, MemberFault::Off);
            });
            disk::change(member, |disk| {
                disk.delay = Duration::ZERO;
                disk.is_hung = self.has(member, MemberFault::HungDisk);
                disk.is_full = self.has(member, MemberFault::FullDisk);
                disk.is_nearly_full = self.has(member, MemberFault::NearlyFullDisk);
            });
        }
        let mut links = Links::default();
        for &(_, effect) in self.active.borrow().iter() {
            if let Effect::Member(member, MemberFault::SlowDisk(delay)) = effect {
                disk::change(member, |disk| disk.delay = delay);
            }
            let Effect::Link(from, to, fault) = effect else { continue };
            let link = &mut links[from][to];
            match fault {
                LinkFault::Cut => link.is_cut = true,
                LinkFault::DropsLargePackets => link.drops_large_packets = true,
                LinkFault::DropsNewConnections => link.drops_new_connections = true,
                LinkFault::RefusesNewConnections => link.refuses_new_connections = true,
                LinkFault::Delay(delay) => link.delay = delay,
                LinkFault::BytesPerSecond(rate) => link.bytes_per_second = Some(rate),
                LinkFault::ResolvesTo(machine) => link.wrong_address = Some(machine),
                LinkFault::Unlisted => link.is_unlisted = true,
                LinkFault::ResolvesAfter(delay) => link.resolution_delay = delay,
            }
        }
        network::set_links(&links);
        executor::resume_unpaused();
    }
}

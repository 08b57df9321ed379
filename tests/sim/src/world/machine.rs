//! The state of each machine.

use std::cell::RefCell;
use std::collections::BTreeSet;

/// Numbers the machines. The first is the simulator's own, which no fault strikes.
pub type MachineId = usize;

pub type Members = BTreeSet<MachineId>;

pub const MACHINES: usize = 12;

#[derive(Clone, Copy, Default)]
pub struct Machine {
    /// By how many millionths its monotonic clock runs fast.
    pub drift_ppm: i64,
    pub wall_clock_offset_ms: i64,
    /// Its tasks stand still, and its clocks do not.
    pub is_paused: bool,
    /// It neither sends nor refuses anything.
    pub is_off: bool,
    /// Its process has died. What the process does until its tasks are gone has no effect.
    pub(super) is_dead: bool,
    pub(super) process: usize,
}

thread_local! {
    static ALL: RefCell<[Machine; MACHINES]> = RefCell::new([Machine::default(); MACHINES]);
    static DEATHS: RefCell<Vec<(MachineId, bool)>> = const { RefCell::new(Vec::new()) };
}

pub fn get(id: MachineId) -> Machine {
    ALL.with_borrow(|all| all[id])
}

pub fn change(id: MachineId, change: impl FnOnce(&mut Machine)) {
    ALL.with_borrow_mut(|all| change(&mut all[id]));
}

/// Ends a process at once, in the middle of its own step.
pub(super) fn die(id: MachineId, loses_power: bool) {
    change(id, |machine| machine.is_dead = true);
    DEATHS.with_borrow_mut(|deaths| deaths.push((id, loses_power)));
}

pub(super) fn next_death() -> Option<(MachineId, bool)> {
    DEATHS.with_borrow_mut(Vec::pop)
}

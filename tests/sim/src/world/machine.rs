//! Machines: their clocks, and the one process that runs on each.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use zabra_host::time::{Clocks, Instant, Sleep};

use super::{Simulated, disk, executor, memory, network};

/// Numbers the machines. The first is the simulator's own, which no fault strikes.
pub type MachineId = usize;

pub const MACHINES: usize = 12;

/// When every run begins, in milliseconds since 1970: the first day of 2030.
pub const START_MS: i64 = 1_893_456_000_000;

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
    static PROCESSES: Cell<usize> = const { Cell::new(0) };
    static ORIGIN: std::time::Instant = std::time::Instant::now() - executor::now();
}

pub fn get(id: MachineId) -> Machine {
    ALL.with_borrow(|all| all[id])
}

pub fn change(id: MachineId, change: impl FnOnce(&mut Machine)) {
    ALL.with_borrow_mut(|all| change(&mut all[id]));
    executor::resume_unpaused();
}

/// Starts a process that runs `main`, and ends when that does.
pub fn start(id: MachineId, main: impl Future<Output = ()> + 'static) {
    PROCESSES.set(PROCESSES.get() + 1);
    change(id, |machine| (machine.is_dead, machine.process) = (false, PROCESSES.get()));
    executor::spawn_on(id, async move {
        main.await;
        die(false);
    });
}

pub fn is_running(id: MachineId) -> bool {
    get(id).process != 0
}

/// The bytes that its process has allocated.
pub fn memory(id: MachineId) -> usize {
    if is_running(id) { memory::held_by(get(id).process) } else { 0 }
}

/// Ends the calling process at once, in the middle of its step.
pub(super) fn die(loses_power: bool) {
    let id = executor::current_machine();
    change(id, |machine| machine.is_dead = true);
    executor::after_this_step(move || kill(id, loses_power));
}

/// Ends another machine's process. If the machine loses power too, it loses what is not synced or has not been sent.
pub fn kill(id: MachineId, loses_power: bool) {
    change(id, |machine| machine.is_dead = true);
    executor::drop_tasks_of(id);
    network::close_all_of(id, loses_power);
    disk::release(id, loses_power);
    change(id, |machine| machine.process = 0);
}

/// The wall clock of the machine that calls.
pub(super) fn wall_clock_ms() -> i64 {
    START_MS + executor::now().as_millis() as i64 + get(executor::current_machine()).wall_clock_offset_ms
}

/// How many nanoseconds the calling machine counts in a million.
fn rate() -> u128 {
    (1_000_000 + get(executor::current_machine()).drift_ppm) as u128
}

impl Clocks for Simulated {
    fn now(&self) -> Instant {
        let counted = executor::now().as_nanos() * rate() / 1_000_000;
        Instant(ORIGIN.with(|origin| *origin + Duration::from_nanos(counted as u64)))
    }

    fn wall_clock_ms(&self) -> i64 {
        wall_clock_ms()
    }

    fn sleep_until(&self, deadline: Instant) -> Sleep {
        let counted = ORIGIN.with(|origin| deadline - Instant(*origin)).as_nanos();
        Box::pin(executor::wait_until(Duration::from_nanos((counted * 1_000_000).div_ceil(rate()) as u64)))
    }
}

//! The one process that runs on each machine.

use std::cell::Cell;

use super::machine::{self, MachineId};
use super::{disk, executor, memory, network};

thread_local! {
    static STARTED: Cell<usize> = const { Cell::new(0) };
}

/// Starts a process that runs `main`, and ends when that does.
pub fn start(id: MachineId, main: impl Future<Output = ()> + 'static) {
    STARTED.set(STARTED.get() + 1);
    machine::change(id, |machine| {
        machine.is_dead = false;
        machine.process = STARTED.get();
    });
    executor::spawn_on(id, async move {
        main.await;
        machine::die(id, false);
    });
}

pub fn is_running(id: MachineId) -> bool {
    machine::get(id).process != 0
}

/// The bytes that a machine's process has allocated.
pub fn memory(id: MachineId) -> usize {
    if is_running(id) { memory::held_by(machine::get(id).process) } else { 0 }
}

/// Ends another machine's process. If the machine loses power too, it loses what is not synced or has not been sent.
pub fn kill(id: MachineId, loses_power: bool) {
    machine::change(id, |machine| machine.is_dead = true);
    executor::drop_tasks_of(id);
    network::close_all_of(id, loses_power);
    disk::release(id, loses_power);
    machine::change(id, |machine| machine.process = 0);
}

/// Clears away the processes that have [died](machine::die) during the last step.
pub fn bury_the_dead() {
    while let Some((id, loses_power)) = machine::next_death() {
        kill(id, loses_power);
    }
}

//! What zabra needs of the machine that it runs on: clocks, entropy, tasks, network and disk.
//!
//! Members and clients reach all of these through the functions of this crate, which ask the thread's [`Host`]. That is
//! the operating system, unless a simulator has [installed](install) itself. The host belongs to the thread, and is not
//! passed around, because openraft and hyper ask for time and tasks through functions that take no argument.

pub mod entropy;
pub mod fs;
pub mod net;
mod real;
pub mod task;
pub mod thread;
pub mod time;

use std::cell::Cell;

/// A machine, real or simulated.
pub trait Host:
    time::Clocks + entropy::Entropy + task::Executor + thread::Threads + net::Network + fs::Disk
{
}

thread_local! {
    static HOST: Cell<&'static dyn Host> = const { Cell::new(&real::OperatingSystem) };
}

/// Makes `host` the machine of everything that runs on this thread from now on.
pub fn install(host: &'static dyn Host) {
    HOST.set(host);
}

#[inline]
fn host() -> &'static dyn Host {
    HOST.get()
}

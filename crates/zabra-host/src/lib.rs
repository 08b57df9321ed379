//! What zabra needs of the machine that it runs on: clocks, entropy, tasks, network and disk.
//!
//! Members and clients reach all of these through the functions of this crate, which ask the thread's [`Host`]. That is
//! the operating system, unless a simulator has [installed](install) itself. The host belongs to the thread, and is not
//! passed around, because openraft and hyper ask for time and tasks through functions that take no argument.

mod current;
pub mod entropy;
pub mod fs;
mod interface;
pub mod net;
mod real;
pub mod task;
pub mod thread;
pub mod time;

pub use current::install;
pub use interface::Host;

/// How much memory this process may use.
pub fn memory_bytes() -> u64 {
    current::host().memory_bytes()
}

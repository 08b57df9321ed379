//! Checks zabra's promises while processes, links and disks fail.
//!
//! A run has three parts. Workloads record what their clients see in a history, the nemesis strikes the
//! cluster with faults meanwhile, and checks then judge the history alone. [`Shim`] and [`Disk`]
//! are public because benchmarks and scripted tests use them too.

mod cluster;
mod command;
mod damage;
mod episode;
mod faults;
mod lone;
mod nemesis;
mod probe;
mod run;
mod seeds;
mod shim;
mod shipped;
mod soak;
mod target;
mod timeline;

pub use command::main;
pub use shim::{Control, Disk, Loss, Shim};

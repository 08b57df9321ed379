//! Workloads, their histories and the checkers of zabra's promises.
//!
//! A workload's clients record what they see in a history, and [`judge`] then decides from the history alone. The
//! clients run on the [host](zabra_host), so the simulator and the harness for real processes share all of it.

#![allow(missing_docs, reason = "the fields of a history's records are named for what they hold")]

mod connection;
pub mod history;
mod inference;
mod judge;
#[cfg(test)]
mod judge_tests;
mod newer_peer;
mod session;
mod verdict;
mod workload;
pub mod workloads;

pub use judge::judge;
pub use newer_peer::NewerPeer;
pub use session::{Session, Stage};
pub use verdict::{Promise, Verdict};

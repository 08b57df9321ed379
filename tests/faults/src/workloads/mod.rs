//! What clients do during a run. Each workload is one file, with its own check, and one line in [`ALL`].

mod bank;
mod locks;
mod mirror;
mod once;
mod pipeline;
mod proxied;
mod register;
mod sequence;
pub(crate) mod sessions;
mod set;
mod watches;

#[cfg(test)]
mod tests;

use std::time::Duration;

use crate::history::History;
use crate::session::Session;
use crate::verdict::Verdict;

/// The fewest successes of a kind from which a check may conclude anything.
const ENOUGH: usize = 10;

/// How long a healed ensemble has for a workload's last reads.
const LAST_READ_PATIENCE: Duration = Duration::from_secs(20);

pub(crate) struct Workload {
    pub(crate) name: &'static str,
    /// Created in this order before the run, each holding 0.
    pub(crate) znodes: &'static [&'static str],
    /// Each runs on a thread of its own until its session says that the run is over.
    pub(crate) clients: &'static [fn(&mut Session<'_>)],
    /// Runs once all is healed and the clients have stopped.
    pub(crate) conclude: fn(&mut Session<'_>),
    pub(crate) check: fn(&History, &mut Verdict),
}

pub(crate) const ALL: &[&Workload] = &[
    &set::WORKLOAD,
    &register::WORKLOAD,
    &bank::WORKLOAD,
    &sequence::WORKLOAD,
    &pipeline::WORKLOAD,
    &watches::WORKLOAD,
    &sessions::WORKLOAD,
    &locks::WORKLOAD,
    &once::WORKLOAD,
    &mirror::WORKLOAD,
];

/// The workloads that ZooKeeper cannot serve.
pub(crate) const NEED_EXTENSIONS: [&str; 2] = [once::WORKLOAD.name, mirror::WORKLOAD.name];

pub(crate) fn named(name: &str) -> Option<&'static Workload> {
    ALL.iter().copied().find(|workload| workload.name == name)
}

//! What clients do during a run. Each workload is one file, with its own check, and one line in [`ALL`].

mod bank;
mod links;
mod locks;
mod mirror;
mod once;
mod pipeline;
mod proxied;
mod register;
mod sequence;
pub mod sessions;
mod set;
mod watches;

#[cfg(test)]
mod tests;

use std::time::Duration;

use anyhow::Context;
use futures_util::future::LocalBoxFuture;
use zabra_harness::request;

use crate::history::History;
use crate::session::Session;
use crate::verdict::Verdict;

/// The fewest successes of a kind from which a check may conclude anything.
const ENOUGH: usize = 10;

/// How long a healed ensemble has for a workload's last reads.
const LAST_READ_PATIENCE: Duration = Duration::from_secs(20);

/// What one client does.
pub type Script = for<'a> fn(&'a mut Session<'_>) -> LocalBoxFuture<'a, ()>;

pub struct Workload {
    pub name: &'static str,
    /// Created in this order before the run, each holding 0.
    pub znodes: &'static [&'static str],
    /// Each runs until its session says that the run is over.
    pub clients: &'static [Script],
    /// Runs once all is healed and the clients have stopped.
    pub conclude: Script,
    pub check: fn(&History, &mut Verdict),
}

pub const ALL: &[&Workload] = &[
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
pub const NEED_EXTENSIONS: [&str; 2] = [once::WORKLOAD.name, mirror::WORKLOAD.name];

/// Creates the znodes of `workloads`. Each may take `patience`.
pub async fn prepare(
    session: &mut Session<'_>,
    workloads: &[&Workload],
    patience: Duration,
) -> anyhow::Result<()> {
    for path in workloads.iter().flat_map(|workload| workload.znodes) {
        let create = async |session: &mut Session<'_>| match session
            .call(request::create(request::node(path, "0")))
            .await
        {
            None => session.call(request::exists(path)).await,
            created => created,
        };
        session.insist(patience, create).await.with_context(|| format!("cannot create {path}"))?;
    }
    Ok(())
}

pub fn named(name: &str) -> Option<&'static Workload> {
    ALL.iter().copied().find(|workload| workload.name == name)
}

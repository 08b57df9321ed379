//! What clients do during a run. Each workload is one file, with its own check, and one line in [`ALL`].

mod bank;
mod barrier;
mod links;
mod locks;
mod mirror;
mod once;
mod pipeline;
mod proxied;
mod register;
mod secrets;
mod sequence;
pub mod sessions;
mod set;
mod watches;

use std::time::Duration;

use anyhow::Context;
use zabra_harness::request;

use crate::session::Session;
pub use crate::workload::{Script, Workload};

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
    &secrets::WORKLOAD,
    &barrier::WORKLOAD,
];

/// The workloads that ZooKeeper cannot serve, since they count on zabra's streams or on writes that apply exactly once.
pub const NEED_EXTENSIONS: [&str; 4] =
    [once::WORKLOAD.name, mirror::WORKLOAD.name, secrets::WORKLOAD.name, barrier::WORKLOAD.name];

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

//! Heavy work, which must cost only the one who asks for it. Each case prints what it has cost the others, and fails if
//! that is beyond its bound.

mod bystanders;
mod catching_up;
mod requests;
mod room;
mod values;

use clap::ValueEnum;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Case {
    /// wchs, wchc and wchp with 400,000 watches
    WatchListings,
    /// dump with 500,000 ephemerals, and the end of their session
    LargeSession,
    /// 50,000 znodes deleted at once under 600 recursive watchers
    WatchedDelete,
    /// A single server that stands still for 3 s
    Stall,
    /// A follower restarts beside a tree of 570 MiB and 80 MB/s of writes
    BusyCatchUp,
    /// A follower restarts behind a link of 15 MiB/s, beside a tree of 128 MiB and 8 MiB/s of writes
    NarrowCatchUp,
    /// A snapshot of 8 MiB over a link of 512 KiB/s
    SlowSnapshot,
    /// 400 values of 1 MB under `ulimit -d`, a restart, and their deletion
    LargeValues,
    /// More clients than `ulimit -n 1024` has room for
    Descriptors,
    /// A disk of 600 MiB fills up. It mounts a tmpfs, which takes root
    FullDisk,
}

pub(crate) fn run(cases: &[Case]) -> anyhow::Result<()> {
    let mut failed = Vec::new();
    for &case in if cases.is_empty() { Case::value_variants() } else { cases } {
        println!("{case:?}");
        let outcome = match case {
            Case::WatchListings => requests::watch_listings(),
            Case::LargeSession => requests::large_session(),
            Case::WatchedDelete => requests::watched_delete(),
            Case::Stall => requests::stall(),
            Case::BusyCatchUp => catching_up::busy(),
            Case::NarrowCatchUp => catching_up::narrow(),
            Case::SlowSnapshot => catching_up::slow_snapshot(),
            Case::LargeValues => room::large_values(),
            Case::Descriptors => room::descriptors(),
            Case::FullDisk => room::full_disk(),
        };
        if let Err(error) = outcome {
            println!("  FAILED: {error:#}");
            failed.push(case);
        }
    }
    anyhow::ensure!(failed.is_empty(), "these cases have failed: {failed:?}");
    Ok(())
}

//! Heavy work, which must cost only the one who asks for it. Each case prints what it has cost the others, and fails if
//! that is beyond its bound.

mod bystanders;
mod catching_up;
mod herds;
mod large_trees;
mod requests;
mod room;
pub(crate) mod soak;
mod values;

use std::panic::catch_unwind;

use clap::ValueEnum;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Case {
    /// wchs, wchc and wchp with 400,000 watches
    WatchListings,
    /// dump with 500,000 ephemerals, and the end of their session
    LargeSession,
    /// 50,000 znodes deleted at once under 600 recursive watchers
    WatchedDelete,
    /// A parent with 1,000,000 children is listed, counted and given a quota, again and again
    WideParent,
    /// 10 clients each delete 100,000 znodes in one write, after many attempts that are undone
    LargeDeletes,
    /// 1,000,000 TTL znodes come to their end
    Reaping,
    /// A backup of 1,000,000 znodes
    Backup,
    /// 1,800 clients list 9,000 children at once, again and again
    ListingHerd,
    /// 600 clients write and read values of 1 MB at once
    ValueHerd,
    /// 15,000 clients of one member watch one znode, and then their sessions expire
    WatcherHerd,
    /// 100 sessions with 10,000 ephemerals each close at once
    ClosingHerd,
    /// 1,000 clients with 2,000 watches each come back to one member at once
    ReconnectingHerd,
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

/// `scale` multiplies the one size that each case is about.
pub(crate) fn run(cases: &[Case], scale: usize) -> anyhow::Result<()> {
    let mut failed = Vec::new();
    for &case in if cases.is_empty() { Case::value_variants() } else { cases } {
        println!("{case:?}");
        let run = || match case {
            Case::WatchListings => requests::watch_listings(scale),
            Case::LargeSession => requests::large_session(scale),
            Case::WatchedDelete => requests::watched_delete(scale),
            Case::WideParent => large_trees::wide_parent(scale),
            Case::LargeDeletes => large_trees::deletes(scale),
            Case::Reaping => large_trees::reaping(scale),
            Case::Backup => large_trees::backup(scale),
            Case::ListingHerd => herds::listings(scale),
            Case::ValueHerd => herds::values(scale),
            Case::WatcherHerd => herds::watchers(scale),
            Case::ClosingHerd => herds::closings(scale),
            Case::ReconnectingHerd => herds::reconnections(scale),
            Case::Stall => requests::stall(scale),
            Case::BusyCatchUp => catching_up::busy(scale),
            Case::NarrowCatchUp => catching_up::narrow(scale),
            Case::SlowSnapshot => catching_up::slow_snapshot(scale),
            Case::LargeValues => room::large_values(scale),
            Case::Descriptors => room::descriptors(scale),
            Case::FullDisk => room::full_disk(scale),
        };
        // The harness panics where a request that must succeed does not.
        if let Err(error) = catch_unwind(run).unwrap_or_else(|_| Err(anyhow::anyhow!("it has panicked"))) {
            println!("  FAILED: {error:#}");
            failed.push(case);
        }
    }
    anyhow::ensure!(failed.is_empty(), "these cases have failed: {failed:?}");
    Ok(())
}

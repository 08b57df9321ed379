//! Trials that look for whatever does not scale.

use std::time::{Duration, Instant};

use anyhow::ensure;
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use zabra_harness::{Ensemble, request};
use zabra_load::{Connection, Keys, Workload};
use zabra_types::{EventKind, Request, Response};

use crate::comparison::{VALUE_BYTES, await_znode, workload};
use crate::report::{Unit, summary};
use crate::system::{System, counter, epoch, hosts, median, memory_mib, typical_memory_mib};
use crate::{in_process, slowness};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Trial {
    /// Reads through an embedded node
    InProcess,
    /// Lock hand-overs, embedded and with Curator
    Locks,
    /// One change, told to 5,000 connections
    FanOut,
    /// 10,000 sessions that only ping
    IdleSessions,
    /// A parent with 1M children
    WideParent,
    /// Random writes over 1M znodes, across checkpoints
    RandomWrites,
    /// 10M znodes on a single node
    TenMillion,
    /// Pipelined writes when each sync takes 2 ms longer
    SlowSync,
    /// 100 ms between members
    DistantMembers,
    /// Ten minutes of saturating load, with default settings
    Saturation,
}

impl Trial {
    pub(crate) async fn run(self, systems: &[System]) -> anyhow::Result<()> {
        match self {
            Self::InProcess => in_process::reads().await,
            Self::Locks => in_process::locks(systems).await,
            Self::FanOut => stream::iter(systems).map(Ok).try_for_each(|&system| fan_out(system)).await,
            Self::IdleSessions => {
                stream::iter(systems).map(Ok).try_for_each(|&system| idle_sessions(system)).await
            }
            Self::WideParent => wide_parent().await,
            Self::RandomWrites => random_writes().await,
            Self::TenMillion => ten_million().await,
            Self::SlowSync => slowness::slow_sync().await,
            Self::DistantMembers => slowness::distant_members().await,
            Self::Saturation => saturation().await,
        }
    }
}

async fn connect_many(ensemble: &Ensemble, count: usize) -> anyhow::Result<Vec<Connection>> {
    let hosts = hosts(ensemble);
    // ZooKeeper's backlog of unaccepted connections is 50.
    Ok(stream::iter(hosts.iter().cycle().take(count))
        .map(|host| Connection::open(host))
        .buffered(48)
        .try_collect()
        .await?)
}

async fn fan_out(system: System) -> anyhow::Result<()> {
    let ensemble = system.ensemble(3)?.start();
    let mut writer = Connection::open(&hosts(&ensemble)[0]).await?;
    let (mut watchers, watch, mut times) =
        (connect_many(&ensemble, 5000).await?, request::watch_data("/"), Vec::new());
    for _ in 0..21 {
        let replies = try_join_all(watchers.iter_mut().map(|watcher| watcher.call(&watch))).await?;
        ensure!(replies.iter().all(|reply| reply.result.is_ok()), "a watch was refused");
        let started = Instant::now();
        writer.call(&request::set_data("/", "x")).await?.result?;
        for watcher in &mut watchers {
            let event = watcher.event().await?;
            ensure!((event.kind, event.path.as_str()) == (EventKind::DataChanged, "/"), "a wrong event");
        }
        times.push(started.elapsed().as_secs_f64());
    }
    println!(
        "One change told to 5,000 connections, {}: {}",
        system.name(),
        Unit::Seconds.show(median(times))
    );
    Ok(())
}

/// The processor time that all members have used.
fn processor_time(ensemble: &mut Ensemble) -> anyhow::Result<Duration> {
    let mut ticks = 0;
    for member in 0..ensemble.size() {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", ensemble.process(member).id()))?;
        ticks += stat.split_whitespace().skip(13).take(2).map(str::parse::<u64>).sum::<Result<u64, _>>()?;
    }
    Ok(Duration::from_millis(10 * ticks))
}

async fn idle_sessions(system: System) -> anyhow::Result<()> {
    const PING_INTERVAL: Duration = Duration::from_secs(10);
    let mut ensemble = system.ensemble(3)?.start();
    let mut sessions = connect_many(&ensemble, 10_000).await?;
    let (started, used_before) = (Instant::now(), processor_time(&mut ensemble)?);
    let ping_twice = async |(turn, session): (u32, &mut Connection)| {
        for round in 0..2 {
            tokio::time::sleep_until(
                (started + PING_INTERVAL * round + PING_INTERVAL * turn / 10_000).into(),
            )
            .await;
            session.call(&Request::Ping).await?.result?;
        }
        anyhow::Ok(())
    };
    stream::iter((0..).zip(&mut sessions))
        .map(ping_twice)
        .buffer_unordered(10_000)
        .try_collect::<()>()
        .await?;
    let share =
        (processor_time(&mut ensemble)? - used_before).as_secs_f64() / started.elapsed().as_secs_f64() / 3.0;
    let memory = Unit::Mebibytes.show(typical_memory_mib(&mut ensemble, "VmRSS")?);
    println!(
        "10,000 idle sessions, {}: {memory} and {:.1}% of a core, a member",
        system.name(),
        100.0 * share
    );
    Ok(())
}

async fn wide_parent() -> anyhow::Result<()> {
    const COUNT: u32 = 1_000_000;
    let ensemble = System::Zabra.ensemble(3)?.start();
    let (keys, host) = (Keys::new("/wide", COUNT, COUNT, VALUE_BYTES), &hosts(&ensemble)[0]);
    let rate = f64::from(COUNT) / keys.create(host).await?.as_secs_f64();
    let (mut connection, started) = (Connection::open(host).await?, Instant::now());
    let listed = connection.call(&request::get_children("/wide/0000000")).await?.result?;
    ensure!(matches!(listed, Response::Children { names, .. } if names.len() == COUNT as usize));
    println!(
        "1M children of one parent: created at {}, listed whole in {:.0?}",
        Unit::PerSecond.show(rate),
        started.elapsed()
    );

    let (zk, is_listed) = (zabra::Client::connect(host).await?, std::cell::Cell::new(false));
    let list = async {
        let (started, mut listing, mut count) =
            (Instant::now(), zk.list("/wide/0000000", zabra::Detail::Name), 0);
        while listing.next().await?.is_some() {
            count += 1;
        }
        is_listed.set(true);
        ensure!(count == COUNT);
        Ok(started.elapsed())
    };
    let write = async {
        let mut longest = Duration::ZERO;
        while !is_listed.get() {
            let started = Instant::now();
            connection.call(&request::set_data("/wide", "x")).await?.result?;
            longest = longest.max(started.elapsed());
        }
        anyhow::Ok(longest)
    };
    let (took, longest) = tokio::try_join!(list, write)?;
    println!("The same in pages: {took:.0?}, while the slowest write on that member took {longest:.1?}");
    Ok(())
}

async fn random_writes() -> anyhow::Result<()> {
    let mut ensemble = System::Zabra.ensemble(3)?.start();
    let keys = Keys::new("/million", 1_000_000, 1000, VALUE_BYTES);
    keys.create(&hosts(&ensemble)[0]).await?;
    let before = counter(&ensemble, 0, "zk_checkpoints")?;
    let measured = Workload { duration: Duration::from_secs(60), ..workload(9, 128, 0) }
        .run(&hosts(&ensemble), &keys)
        .await?;
    let checkpoints = counter(&ensemble, 0, "zk_checkpoints")? - before;
    ensure!(checkpoints >= 3, "the run spanned only {checkpoints} checkpoints");
    let peak = (0..ensemble.size())
        .try_fold(0.0, |peak, member| memory_mib(&mut ensemble, member, "VmHWM").map(|mib| mib.max(peak)))?;
    println!(
        "Random writes over 1M znodes, through {checkpoints} checkpoints: {}, peak {peak:.0} MiB",
        summary(measured)
    );
    Ok(())
}

async fn ten_million() -> anyhow::Result<()> {
    let mut ensemble = System::Zabra.ensemble(1)?.start();
    let keys = |million: u32| Keys::new(&format!("/m{million}"), 1_000_000, 1000, VALUE_BYTES);
    for million in 1..=10 {
        let took = keys(million).create(&hosts(&ensemble)[0]).await?;
        let bytes = memory_mib(&mut ensemble, 0, "VmRSS")? * 1.048_576 / f64::from(million);
        println!(
            "Million {million} on a single node: {:.2?} a znode, {bytes:.0} bytes a znode",
            took / 1_000_000
        );
    }
    ensemble.kill_all();
    let started = Instant::now();
    ensemble.spawn(0);
    await_znode(&ensemble, &keys(10).path(999_999)).await?;
    println!("Restart with 10M znodes: {:.1?}", started.elapsed());
    Ok(())
}

/// More writes are in flight than the members take, and reads use up the rest of the processor. A bystander on
/// each member must keep the shortest session that it can get, and the epoch must not move.
async fn saturation() -> anyhow::Result<()> {
    let ensemble = System::Zabra.ensemble(3)?.start();
    let keys = Keys::new("/load", 10_000, 1000, VALUE_BYTES);
    keys.create(&hosts(&ensemble)[0]).await?;
    let (hosts, mut guards) = (hosts(&ensemble), Vec::new());
    for host in &hosts {
        let bystander =
            zabra::Client::connector(host).session_timeout(Duration::from_secs(4)).connect().await?;
        guards.push(bystander.lock(&format!("/held/{host}")).await?);
    }
    let before = epoch(&ensemble)?;
    let run = |workload| Workload { duration: Duration::from_secs(600), ..workload }.run(&hosts, &keys);
    let (writes, reads) = tokio::try_join!(run(workload(90, 2048, 0)), run(workload(9, 128, 100)))?;
    let (elections, lost) =
        (epoch(&ensemble)? - before, guards.iter().filter(|guard| !guard.is_held()).count());
    println!(
        "Ten minutes of writes ({}) and reads ({}): {elections} elections, {lost} locks lost",
        summary(writes),
        summary(reads)
    );
    ensure!(writes.max < Duration::from_secs(10), "a connection was starved");
    ensure!(elections == 0 && lost == 0, "the load alone caused an election or cost a session");
    Ok(())
}

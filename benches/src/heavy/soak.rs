//! A long run of mixed sizes, churn and restarts, which must leave memory and disk flat.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::ensure;
use fastrand::Rng;
use zabra_harness::request::{add_watch, create, delete, ephemeral, get_children, node, set_data};
use zabra_harness::{Client, Ensemble};
use zabra_host::fs::length_below;
use zabra_types::{Code, Create, Request, WatchMode};

use crate::heavy::values::noise;
use crate::system::{System, median, memory_mib};

/// This member is never restarted, since a restart would hide a leak.
const STEADY: usize = 0;

const RESTART_INTERVAL: Duration = Duration::from_secs(90);

/// How long a member stays down. The log that it needs is sometimes purged by then.
const ABSENCES: [Duration; 3] = [Duration::ZERO, Duration::from_secs(10), Duration::from_secs(45)];

/// The median of the last quarter may be so many times that of the second, plus so many MiB.
const FLAT_FACTOR: f64 = 1.1;
const FLAT_SLACK_MIB: f64 = 8.0;

/// One kind of client. Each session sends ten of its bursts, a pause apart.
struct Habit {
    pause: Duration,
    burst: fn(&mut Rng, Duration) -> Vec<Request>,
}

const HABITS: [Habit; 4] = [
    Habit { pause: Duration::from_millis(50), burst: |random, _| churn(random, "small", 50_000, 0..12, 40) },
    Habit { pause: Duration::from_millis(100), burst: |random, _| churn(random, "large", 500, 13..20, 2) },
    Habit { pause: Duration::from_millis(20), burst: |random, _| visit(random) },
    Habit { pause: Duration::from_millis(250), burst: tide },
];

/// Creates, overwrites and deletes some of a fixed set of znodes. The lengths of values are spread evenly over `powers` of 2.
fn churn(
    random: &mut Rng,
    name: &str,
    znodes: usize,
    powers: std::ops::Range<u32>,
    count: usize,
) -> Vec<Request> {
    let request = |_| {
        let path = format!("/{name}-{}", random.usize(..znodes));
        let least = 1 << random.u32(powers.clone());
        let value = noise(random.usize(least..2 * least).min(1_000_000));
        match random.u8(..4) {
            0 => delete(&path),
            1 => set_data(&path, value),
            _ => create(node(&path, value)),
        }
    };
    (0..count).map(request).collect()
}

/// Leaves ephemerals and watches behind, under names that never come again.
fn visit(random: &mut Rng) -> Vec<Request> {
    vec![
        create(node("/visitors", "")),
        create(Create { sequential: true, ..ephemeral("/visitors/") }),
        add_watch(&format!("/missing-{}", random.u64(..)), WatchMode::Persistent),
        add_watch("/visitors", WatchMode::Recursive),
        get_children("/visitors"),
    ]
}

/// Adds about 100 MB in one minute, and deletes them in the next two.
fn tide(random: &mut Rng, elapsed: Duration) -> Vec<Request> {
    let path = |random: &mut Rng| format!("/tide-{}", random.usize(..300));
    match elapsed.as_secs() % 180 {
        ..60 => (0..2).map(|_| create(node(&path(random), noise(400_000)))).collect(),
        _ => (0..10).map(|_| delete(&path(random))).collect(),
    }
}

/// One session, or as much of it as its member is up for. One in ten is left to expire.
fn live_once(
    address: SocketAddr,
    habit: &Habit,
    random: &mut Rng,
    started: Instant,
    done: &AtomicU64,
) -> Option<()> {
    let mut client = Client::connect_with_timeout(address, Duration::from_secs(10)).ok()?;
    for _ in 0..10 {
        let requests = (habit.burst)(random, started.elapsed());
        client.send(&requests).ok()?;
        for _ in &requests {
            match client.next_reply().ok()?.result {
                Ok(_) => _ = done.fetch_add(1, Ordering::Relaxed),
                Err(Code::NoNode | Code::NodeExists) => {}
                Err(Code::SessionExpired) => return None,
                Err(code) => panic!("a request has failed with {code:?}"),
            }
        }
        thread::sleep(habit.pause);
    }
    (random.u8(..10) > 0).then(|| client.try_call(Request::CloseSession).ok().map(drop))?
}

/// Kills or stops the other two members in turn, and samples the steady one's memory and the largest disk each second.
fn watch(ensemble: &mut Ensemble, duration: Duration) -> anyhow::Result<Vec<[f64; 2]>> {
    let started = Instant::now();
    let mut samples = Vec::new();
    let mut restarts = 0;
    let mut returns_at = None;
    while started.elapsed() < duration {
        thread::sleep(Duration::from_secs(1));
        let victim = 1 + restarts % 2;
        match returns_at {
            None if started.elapsed() > RESTART_INTERVAL * (1 + restarts as u32) => {
                if restarts % 4 < 2 {
                    ensemble.kill(victim)
                } else {
                    _ = ensemble.terminate(victim)
                }
                returns_at = Some(Instant::now() + ABSENCES[restarts % ABSENCES.len()]);
            }
            Some(time) if Instant::now() >= time => {
                ensemble.start(victim);
                returns_at = None;
                restarts += 1;
            }
            _ => {}
        }
        let disk_bytes = (0..3).map(|member| length_below(ensemble.layout(member).home())).max().unwrap_or(0);
        samples.push([memory_mib(ensemble, STEADY, "VmRSS")?, disk_bytes as f64 / f64::from(1 << 20)]);
    }
    println!("members were restarted {restarts} times");
    Ok(samples)
}

pub(crate) fn run(duration: Duration) -> anyhow::Result<()> {
    let mut ensemble = System::Zabra.ensemble(3)?.start();
    let addresses: Vec<SocketAddr> = (0..3).map(|member| ensemble.address(member)).collect();
    let started = Instant::now();
    let is_over = AtomicBool::new(false);
    let done = AtomicU64::new(0);
    let keep = |seed: u64, habit: &Habit| {
        let mut random = Rng::with_seed(seed);
        while !is_over.load(Ordering::Relaxed) && started.elapsed() < duration {
            if live_once(addresses[random.usize(..3)], habit, &mut random, started, &done).is_none() {
                thread::sleep(habit.pause);
            }
        }
    };
    let samples = thread::scope(|scope| {
        for (seed, habit) in (0..).zip(&HABITS) {
            scope.spawn(move || keep(seed, habit));
        }
        let samples = watch(&mut ensemble, duration);
        is_over.store(true, Ordering::Relaxed);
        samples
    })?;
    let done = done.into_inner();
    println!("{done} requests succeeded; medians and maxima by quarter, in MiB:");
    ensure!(done > 100 * duration.as_secs(), "that is too little work to show a leak");
    let mut are_all_flat = true;
    for (column, name) in ["memory", "disk"].into_iter().enumerate() {
        let quarters = samples
            .chunks(samples.len().div_ceil(4))
            .map(|quarter| quarter.iter().map(|sample| sample[column]));
        let medians: Vec<f64> = quarters.clone().map(|values| median(values.collect())).collect();
        let maxima: Vec<f64> = quarters.map(|values| values.fold(0.0, f64::max)).collect();
        println!("  {name}: {medians:.0?} and {maxima:.0?}");
        are_all_flat &= medians[3] <= FLAT_FACTOR * medians[1] + FLAT_SLACK_MIB;
    }
    ensure!(are_all_flat, "memory or disk grows");
    Ok(())
}

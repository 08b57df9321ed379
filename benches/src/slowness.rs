//! Disks and networks that are slower than this machine's.

use std::time::Duration;

use anyhow::ensure;
use zabra_faults::Shim;
use zabra_harness::Proxy;
use zabra_load::{Keys, Workload};

use crate::comparison::{Runs, VALUE_BYTES, workload};
use crate::report::{Unit, summary};
use crate::system::{System, epoch, hosts};

const SYNC_DELAY: Duration = Duration::from_millis(2);

const DEPTHS: [usize; 2] = [128, 512];

/// Between any two members, each way.
const LINK_DELAY: Duration = Duration::from_millis(100);

pub(crate) async fn slow_sync() -> anyhow::Result<()> {
    let (shim, keys) = (Shim::build()?, Keys::new("/load", 10_000, 1000, VALUE_BYTES));
    let mut rates = Vec::new();
    for delay in [Duration::ZERO, SYNC_DELAY] {
        let variables = shim.slow_sync_environment(delay).into_iter().filter(|_| !delay.is_zero());
        let ensemble = variables
            .fold(System::Zabra.ensemble(3)?, |builder, (name, value)| builder.environment(name, value))
            .start();
        keys.create(&hosts(&ensemble)[0]).await?;
        let lone = workload(1, 1, 0).run(&hosts(&ensemble), &keys).await?;
        ensure!(lone.p50 >= delay, "the syncs were not delayed");
        for depth in DEPTHS {
            let rate = Runs::of(workload(9, depth, 0), &hosts(&ensemble), &keys).await?.rate();
            println!(
                "setData, 9 x {depth}, with {delay:?} added to each sync: {}",
                Unit::PerSecond.show(rate)
            );
            rates.push(rate);
        }
    }
    let (fast, slow) = rates.split_at(DEPTHS.len());
    ensure!(
        fast.iter().zip(slow).all(|(fast, slow)| 2.0 * slow >= *fast),
        "slow syncs more than halve a rate"
    );
    Ok(())
}

pub(crate) async fn distant_members() -> anyhow::Result<()> {
    let mut ensemble = System::Zabra.ensemble(3)?.prepare();
    let mut proxies = Vec::new();
    for (from, to) in (0..3).flat_map(|from| (0..3).map(move |to| (from, to))).filter(|(from, to)| from != to)
    {
        let (file, direct) = (&ensemble.layout(from).config_file, ensemble.layout(to).peer_address);
        let proxy = Proxy::with_delay(direct, LINK_DELAY)?;
        std::fs::write(
            file,
            std::fs::read_to_string(file)?.replace(&direct.to_string(), &proxy.address().to_string()),
        )?;
        proxies.push(proxy);
    }
    ensemble.start_all();
    let keys = Keys::new("/load", 1000, 1000, VALUE_BYTES);
    keys.create(&hosts(&ensemble)[0]).await?;
    let before = epoch(&ensemble)?;
    tokio::time::sleep(Duration::from_secs(30)).await;
    let measured = Workload { duration: Duration::from_secs(30), ..workload(9, 128, 0) }
        .run(&hosts(&ensemble), &keys)
        .await?;
    let elections = epoch(&ensemble)? - before;
    println!(
        "{LINK_DELAY:?} each way between members, 30 s idle and 30 s of writes: {}; {elections} elections",
        summary(measured)
    );
    ensure!(measured.p50 >= 2 * LINK_DELAY, "the links were not delayed");
    ensure!(elections == 0, "distance alone caused an election");
    Ok(())
}

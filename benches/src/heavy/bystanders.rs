//! Clients that hold a lock, read and write while another does heavy work, and what that work has cost them.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{anyhow, ensure};
use zabra_harness::request::{create, ephemeral, get_data, set_data};
use zabra_harness::{Client, ConnectError, Ensemble};
use zabra_host::fs::length_below;
use zabra_types::Zxid;

use crate::system::memory_mib;

/// The shortest session that ZooKeeper's sample configuration grants.
const SESSION_TIMEOUT: Duration = Duration::from_secs(4);

/// No bystander may wait so long.
const MAX_WAIT: Duration = Duration::from_secs(1);

const PAUSE: Duration = Duration::from_millis(10);

pub(super) struct Bystanders {
    is_over: Arc<AtomicBool>,
    threads: Vec<JoinHandle<Harm>>,
}

#[derive(Default)]
struct Harm {
    elections: Zxid,
    drops: usize,
    expiries: usize,
    worst_wait: Duration,
}

impl Bystanders {
    /// One on each member that is up.
    pub(super) fn start(ensemble: &Ensemble) -> anyhow::Result<Self> {
        let is_over = Arc::new(AtomicBool::new(false));
        let mut threads = Vec::new();
        for member in ensemble.running() {
            let address = ensemble.address(member);
            let mut client = Client::connect_with_timeout(address, SESSION_TIMEOUT)
                .map_err(|error| anyhow!("{error:?}"))?;
            let lock = format!("/lock-{:x}", client.session().id);
            client.must(create(ephemeral(&lock)));
            let is_over = is_over.clone();
            threads.push(thread::spawn(move || stand_by(client, address, &lock, &is_over)));
        }
        Ok(Self { is_over, threads })
    }

    /// Prints what they have suffered and what the members have used, and fails unless they have been left alone.
    pub(super) fn finish(self, ensemble: &mut Ensemble) -> anyhow::Result<()> {
        self.is_over.store(true, Ordering::Relaxed);
        let mut all = Harm::default();
        for thread in self.threads {
            let harm = thread.join().map_err(|_| anyhow!("a bystander has panicked"))?;
            all.elections = all.elections.max(harm.elections);
            all.drops += harm.drops;
            all.expiries += harm.expiries;
            all.worst_wait = all.worst_wait.max(harm.worst_wait);
        }
        let Harm { elections, drops, expiries, worst_wait } = all;
        let disk_mib = ensemble
            .running()
            .map(|member| length_below(ensemble.layout(member).home()) >> 20)
            .max()
            .unwrap_or(0);
        println!(
            "  {elections} elections, {drops} drops, {expiries} expiries, worst wait {worst_wait:.0?}, peak memory {:.0} MiB, disk {disk_mib} MiB",
            highest_memory_mib(ensemble, "VmHWM")?
        );
        ensure!(
            elections == 0 && drops == 0 && expiries == 0 && worst_wait < MAX_WAIT,
            "the bystanders were disturbed"
        );
        Ok(())
    }
}

pub(super) fn highest_memory_mib(ensemble: &mut Ensemble, field: &str) -> anyhow::Result<f64> {
    let members: Vec<usize> = ensemble.running().collect();
    members.into_iter().try_fold(0.0, |highest, member| Ok(memory_mib(ensemble, member, field)?.max(highest)))
}

fn stand_by(mut client: Client, address: SocketAddr, lock: &str, is_over: &AtomicBool) -> Harm {
    let first_epoch = client.session().last_zxid >> 32;
    let mut harm = Harm::default();
    let mut requests = [set_data(lock, ""), get_data(lock)].into_iter().cycle();
    while let Some(request) = requests.next().filter(|_| !is_over.load(Ordering::Relaxed)) {
        let asked_at = Instant::now();
        let answer = client.try_call(request);
        harm.worst_wait = harm.worst_wait.max(asked_at.elapsed());
        harm.elections = (client.session().last_zxid >> 32) - first_epoch;
        if !answer.is_ok_and(|reply| reply.result.is_ok()) {
            harm.drops += 1;
            match Client::resume(address, client.session()) {
                Ok(resumed) => client = resumed,
                Err(ConnectError::Unanswered(_)) => {}
                Err(ConnectError::Expired) => return Harm { expiries: 1, ..harm },
            }
        }
        thread::sleep(PAUSE);
    }
    harm
}

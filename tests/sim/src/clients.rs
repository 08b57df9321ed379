//! The clients of a run: the workloads that are shared with the harness for real processes, a flood of writes, and a crowd of ephemerals.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use zabra::{Client, CreateMode};
use zabra_checks::history::{Record, Recorder};
use zabra_checks::{Session, Stage, judge, workloads};
use zabra_host::time::timeout;

use crate::cluster::{CLIENT_MACHINES, Cluster, client_address, connect_string};
use crate::probe::{ENSEMBLE_PATIENCE, until};
use crate::world::executor::{now, spawn_on, wait, wait_until};
use crate::{crowd, trace};

/// So many writers each send so many bytes ten times a second, which makes 40 MiB a second.
const FLOOD_WRITERS: usize = 16;
const FLOOD_WRITE_BYTES: usize = 256 << 10;

pub struct Clients {
    cluster: &'static Cluster,
    stage: &'static Stage<'static>,
    /// Each running client holds a clone.
    running: Rc<Cell<bool>>,
    is_crowd_gone: Rc<Cell<bool>>,
}

impl Clients {
    /// Starts them as soon as the ensemble has taken their znodes.
    pub fn start(cluster: &'static Cluster) -> Self {
        let (plan, recorder) = (&cluster.plan, &*Box::leak(Box::new(Recorder::default())));
        let names = plan.workloads.iter().map(|workload| workload.name.to_owned()).collect();
        recorder.record(Record::Began {
            seed: plan.seed,
            members: plan.voters,
            is_zookeeper: false,
            workloads: names,
        });
        let scripts: Vec<_> =
            plan.workloads.iter().flat_map(|it| it.clients.iter().map(|script| (it.name, script))).collect();
        let members = (1..=cluster.newcomer()).map(client_address).collect();
        let stage = &*Box::leak(Box::new(Stage {
            slowness: plan.slowness,
            ..Stage::new(recorder, members, scripts.len())
        }));
        let running = Rc::new(Cell::new(false));
        let has_begun = running.clone();
        spawn_on(0, async move {
            let mut random = Rng::with_seed(plan.seed);
            let mut session = Session::new(stage, "preparation", scripts.len(), random.u64(..));
            _ = workloads::prepare(&mut session, &plan.workloads, Duration::MAX).await;
            has_begun.set(true);
            for (number, (name, script)) in scripts.into_iter().enumerate() {
                let (mut session, running) =
                    (Session::new(stage, name, number, random.u64(..)), has_begun.clone());
                spawn_on(CLIENT_MACHINES[number % CLIENT_MACHINES.len()], async move {
                    script(&mut session).await;
                    drop(running);
                });
            }
        });
        if plan.has_flood {
            spawn_on(0, flood(cluster, stage));
        }
        let is_crowd_gone = Rc::new(Cell::new(!plan.has_crowd));
        if plan.has_crowd {
            let is_gone = is_crowd_gone.clone();
            spawn_on(0, async move {
                wait(plan.storm / 2).await;
                crowd::run(cluster).await;
                is_gone.set(true);
            });
        }
        Self { cluster, stage, running, is_crowd_gone }
    }

    pub fn have_begun(&self) -> bool {
        self.running.get()
    }

    /// Stops them, makes the last reads, and judges what they saw.
    pub async fn finish(self) {
        let Self { cluster, stage, running, is_crowd_gone } = self;
        stage.is_over.store(true, Ordering::Relaxed);
        if timeout(ENSEMBLE_PATIENCE, until(|| is_crowd_gone.get())).await.is_err() {
            trace::violate(
                "watches",
                "a client has not been told that all ephemerals of a large session are gone",
            );
        }
        while Rc::strong_count(&running) > 1 {
            wait(Duration::from_millis(100)).await;
        }
        for workload in &cluster.plan.workloads {
            let mut session =
                Session::new(stage, workload.name, stage.last_success.len() - 1, cluster.plan.seed);
            (workload.conclude)(&mut session).await;
        }
        stage.recorder.record(Record::Ended);
        let history = stage.recorder.finish();
        history.operations().for_each(|it| trace::absorb(&format!("{} {:?}", it.end, it.outcome)));
        trace::count("operations", history.operations().count());
        // One short run need not show every promise. A large run must, so the evidence is counted.
        let verdict = judge(&history);
        verdict.evidence().for_each(|(promise, evidence)| trace::count(&promise.to_string(), evidence));
        verdict.violations().for_each(|(promise, detail)| trace::violate(promise, detail));
    }
}

async fn flood(cluster: &'static Cluster, stage: &Stage<'_>) {
    let client = loop {
        if let Ok(client) = Client::connect(&connect_string(cluster.founders())).await {
            break client;
        }
    };
    let data = vec![b'.'; FLOOD_WRITE_BYTES];
    let write = async |_| {
        while !stage.is_over.load(Ordering::Relaxed) && !trace::has_failed() {
            let next = now() + Duration::from_millis(100);
            if client.set("/flood", &data).await.is_err() {
                _ = client.create("/flood", "", CreateMode::Persistent).await;
            }
            wait_until(next).await;
        }
    };
    join_all((0..FLOOD_WRITERS).map(write)).await;
}

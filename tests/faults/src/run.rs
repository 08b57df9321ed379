//! One seed, from starting the members to the finished history.

use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::ensure;
use fastrand::Rng;
use futures_util::future::join_all;
use zabra_checks::Promise;
use zabra_checks::history::{History, Record, Recorder, micros};
use zabra_checks::workloads::{self, Workload};
use zabra_checks::{Session, Stage};
use zabra_harness::four_letter_word;

use crate::cluster::{Cluster, Setup};
use crate::faults::{self, Fault};
use crate::lone;
use crate::nemesis::Nemesis;
use crate::target::Target;
use zabra_harness::Member;

/// About a second of a run's writes, so that checkpoints, purges and snapshots happen all the time.
const CHECKPOINT_BYTES: u64 = 32 << 10;

/// How long an ensemble with nothing wrong has to show progress of any one kind.
const RECOVERY_MS: u64 = 40_000;

/// The calm before the first fault and after recovery, in which every workload gets some work done.
const CALM_MS: u64 = 1500;

/// What to run. Whatever is left empty, the seed chooses.
#[derive(Clone)]
pub(crate) struct Plan<'a> {
    pub(crate) target: &'a Target,
    pub(crate) seed: u64,
    pub(crate) duration: Duration,
    pub(crate) members: Option<usize>,
    pub(crate) workloads: Vec<&'static Workload>,
    pub(crate) faults: Vec<&'static Fault>,
}

impl Plan<'_> {
    /// Always the first, which loses nothing, and four others.
    fn choose_workloads(&self, random: &mut Rng) -> Vec<&'static Workload> {
        let mut chosen = workloads::ALL.to_vec();
        chosen.retain(|it| !self.target.is_zookeeper() || !workloads::NEED_EXTENSIONS.contains(&it.name));
        random.shuffle(&mut chosen[1..]);
        chosen.truncate(5);
        if self.workloads.is_empty() { chosen } else { self.workloads.clone() }
    }

    /// The faults in the order that they strike. Consecutive seeds begin with different ones.
    fn deal_faults(&self, random: &mut Rng) -> Vec<&'static Fault> {
        let mut deck =
            if self.faults.is_empty() { faults::ALL.iter().collect() } else { self.faults.clone() };
        deck.retain(|fault| fault.works_on_zookeeper || !self.target.is_zookeeper());
        if !deck.is_empty() {
            let first = self.seed as usize % deck.len();
            deck.swap(0, first);
            random.shuffle(&mut deck[1..]);
        }
        deck
    }
}

/// Runs `plan` with the members' files in `directory`. An error is the harness's own failure.
pub(crate) fn run(plan: &Plan<'_>, directory: &Path) -> anyhow::Result<History> {
    let (recorder, mut random) = (Recorder::default(), Rng::with_seed(plan.seed));
    let (workloads, deck) = (plan.choose_workloads(&mut random), plan.deal_faults(&mut random));
    ensure!(!deck.is_empty(), "none of those faults works on ZooKeeper");
    let size = plan.members.unwrap_or(if random.u8(..4) == 0 { 5 } else { 3 });
    recorder.record(Record::Began {
        seed: plan.seed,
        members: size,
        is_zookeeper: plan.target.is_zookeeper(),
        workloads: workloads.iter().map(|workload| workload.name.to_owned()).collect(),
    });
    let target = plan.target;
    let setup = Setup { target, size, checkpoint_bytes: CHECKPOINT_BYTES, has_faulty_disks: true };
    fs::create_dir_all(directory)?;
    let mut nemesis = Nemesis::new(Cluster::prepare(setup, directory)?, &recorder, random.fork())?;
    ensure!(nemesis.tend_until(RECOVERY_MS, Nemesis::is_whole), "the ensemble did not form");

    let clients: Vec<_> =
        workloads.iter().flat_map(|it| it.clients.iter().map(|client| (it.name, client))).collect();
    let members = nemesis.cluster.client_addresses().iter().map(ToString::to_string).collect();
    let stage = Stage::new(&recorder, members, clients.len());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let mut session = |name: &str, number: usize| Session::new(&stage, name, number, random.u64(..));
    let patience = Duration::from_millis(RECOVERY_MS);
    runtime.block_on(workloads::prepare(&mut session("preparation", clients.len()), &workloads, patience))?;
    let mut sessions: Vec<Session<'_>> =
        (0..).zip(&clients).map(|(number, (name, _))| session(name, number)).collect();
    thread::scope(|scope| {
        let _end = EndOfRun(&stage.is_over);
        scope.spawn(|| {
            runtime.block_on(join_all(clients.iter().zip(&mut sessions).map(|((_, script), it)| script(it))))
        });
        torment(&mut nemesis, &deck, plan.duration)?;
        demand_progress(&mut nemesis, &stage, &clients.iter().map(|(name, _)| *name).collect::<Vec<&str>>());
        anyhow::Ok(())
    })?;
    drop(sessions);
    for workload in &workloads {
        runtime.block_on((workload.conclude)(&mut session(workload.name, clients.len())));
    }
    compare_members(&mut nemesis);

    let was_damaged = nemesis.conditions.iter().any(|condition| condition.is_damaged);
    drop(nemesis);
    if was_damaged {
        lone::damage_a_single_node(setup, &directory.join("single"), &recorder, &mut random)?;
    }
    recorder.record(Record::Ended);
    Ok(recorder.finish())
}

/// Stops the clients however the nemesis ends.
struct EndOfRun<'a>(&'a AtomicBool);

impl Drop for EndOfRun<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

fn torment(nemesis: &mut Nemesis<'_>, deck: &[&Fault], duration: Duration) -> anyhow::Result<()> {
    let end = nemesis.recorder.now() + micros(duration);
    nemesis.wait(CALM_MS);
    // The first is tried alone until it strikes, so that consecutive seeds reach every kind.
    while !nemesis.episode(&deck[..1])? && nemesis.recorder.now() < end {}
    let mut faults = deck.iter().copied().cycle().skip(1).peekable();
    loop {
        // Often too short to recover in.
        let rest_ms = nemesis.random.u64(200..2000);
        nemesis.tend_until(rest_ms, |_| false);
        let Some(first) = faults.next().filter(|_| nemesis.recorder.now() < end) else { return Ok(()) };
        let mut episode = vec![first];
        while !first.stands_alone && episode.len() < deck.len().min(3) && nemesis.random.u8(..5) < 2 {
            episode.extend(faults.next_if(|next| !next.stands_alone));
        }
        nemesis.episode(&episode)?;
    }
}

/// With all healed, every member must vote again and every client must get something done.
fn demand_progress(nemesis: &mut Nemesis<'_>, stage: &Stage<'_>, clients: &[&str]) {
    let recorder = stage.recorder;
    let is_whole = nemesis.tend_until(RECOVERY_MS, Nemesis::is_whole);
    let record = if is_whole { Recorder::kept } else { Recorder::broken };
    let detail = format!("after healing, the members stand at {:?}", nemesis.status());
    if nemesis.conditions.iter().any(|condition| condition.has_lost_data) {
        record(recorder, Promise::DamageIsNeverServed, detail.clone());
    }
    record(recorder, Promise::Progress, detail);

    let healed_at = recorder.now();
    nemesis.tend_until(CALM_MS, |_| false);
    let has_succeeded = |client: usize| stage.last_success[client].load(Ordering::Relaxed) > healed_at;
    nemesis.tend_until(if is_whole { RECOVERY_MS } else { 0 }, |_| (0..clients.len()).all(has_succeeded));
    for (client, workload) in clients.iter().enumerate() {
        let record = if has_succeeded(client) { Recorder::kept } else { Recorder::broken };
        record(
            recorder,
            Promise::Progress,
            format!("client {client} of {workload} was to succeed after healing"),
        );
    }
}

/// A member's last zxid and its digest there. ZooKeeper has no word for its digest, so a count stands in.
fn fingerprint(member: &Member, is_zookeeper: bool) -> Option<(String, String)> {
    let (word, keys) = if is_zookeeper {
        ("srvr", ["Zxid:", "Node count:"])
    } else {
        ("mntr", ["zk_last_zxid", "zk_digest\t"])
    };
    let answer = four_letter_word(member.layout.client_address, word).ok()?;
    let [zxid, digest] =
        keys.map(|key| Some(answer.lines().find_map(|line| line.strip_prefix(key))?.trim().to_owned()));
    zxid.zip(digest)
}

fn compare_members(nemesis: &mut Nemesis<'_>) {
    let (recorder, is_zookeeper) = (nemesis.recorder, nemesis.cluster.setup.target.is_zookeeper());
    let mut prints: Vec<Option<(String, String)>> = Vec::new();
    let are_level = nemesis.tend_until(RECOVERY_MS / 2, |nemesis| {
        prints =
            nemesis.cluster.ensemble.members.iter().map(|member| fingerprint(member, is_zookeeper)).collect();
        prints.iter().all(|print| print.as_ref().zip(prints[0].as_ref()).is_some_and(|(a, b)| a.0 == b.0))
    });
    if are_level {
        recorder.record(Record::Digests(prints.into_iter().flatten().map(|(_, digest)| digest).collect()));
    } else {
        recorder.broken(Promise::Progress, format!("the members never reached one zxid: {prints:?}"));
    }
    for (member, condition) in nemesis.cluster.ensemble.members.iter().zip(&nemesis.conditions) {
        let output = member.outputs().collect::<String>();
        let complaints = [
            (Promise::OneOrder, "its tree differs from", false),
            // No crash, power cut or failed write may leave files that look damaged.
            (Promise::Durable, "looking for a quorum among the other members", condition.is_damaged),
            (Promise::Progress, "panicked at", condition.is_damaged),
        ];
        for (promise, words, is_excused) in complaints {
            if let Some(line) = output.lines().find(|line| !is_excused && line.contains(words)) {
                recorder.broken(promise, format!("member {} said: {line}", member.layout.id));
            }
        }
    }
}

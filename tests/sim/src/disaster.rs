//! The end of some runs: the ensemble is lost, twice, and an operator restores a backup or recovers the survivors.

use std::cell::Cell;
use std::io::Write;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use zabra::{Client, CreateMode, Error};
use zabra_host::fs::{self, Access, File};
use zabra_host::time::timeout;

use crate::cluster::{Cluster, Members, admin, connect_string};
use crate::effects::{Effect, MemberFault};
use crate::plan::Origin;
use crate::probe::{ENSEMBLE_PATIENCE, demand_all_members, write_through};
use crate::world::disk::{self, Image, Mishap};
use crate::world::executor::{now, wait};
use crate::world::machine::{self, MachineId};
use crate::world::process;
use crate::{logs, migration, trace};

const BACKUP: &str = "/backup";

pub async fn strike(cluster: &'static Cluster, random: &mut Rng) {
    cluster.expects_elections_until.set(Duration::MAX);
    let outcome = timeout(4 * ENSEMBLE_PATIENCE, lose_and_rebuild(cluster, random)).await;
    if let Err(cause) = outcome.map_err(anyhow::Error::from).flatten() {
        trace::violate("disaster", format!("at {:.3?}, {cause:#}", now()));
    }
}

async fn connect(cluster: &Cluster) -> Result<Client, Error> {
    Client::connect(&connect_string(cluster.founders())).await
}

async fn lose_and_rebuild(cluster: &'static Cluster, random: &mut Rng) -> anyhow::Result<()> {
    if cluster.plan.origin == Origin::Imported && random.bool() {
        return migrate_again(cluster).await;
    }
    let members: Members = cluster.founders().collect();
    connect(cluster).await?.create("/backed-up", "", CreateMode::Persistent).await?;
    admin(cluster.founders()).backup(BACKUP, |_, _| {}).await?;
    let backup: &'static [u8] = fs::read(Path::new(BACKUP))?.leak();
    for round in 0..2 {
        let latest = format!("/latest-{round}");
        let token = connect(cluster).await?.create(&latest, "", CreateMode::Persistent).await?.stat.czxid;
        let down = keep_all_down(cluster);
        cluster.has_newcomer.set(false);
        cluster.has_lone_founder.set(false);
        for member in 1..=cluster.newcomer() {
            process::kill(member, true);
            cluster.process(member).damaged_at.set(Some(now()));
            let may_be_wrong = member == 1 && cluster.plan.voters >= 3;
            let offset_ms = if may_be_wrong { random.i64(-100_000..100_000) } else { 0 };
            machine::change(member, |machine| machine.wall_clock_offset_ms = offset_ms);
        }
        let is_restore = random.bool();
        let unlucky = random.usize(1..=cluster.plan.voters);
        trace::say(format!("a disaster, followed by a {}", if is_restore { "restore" } else { "recovery" }));
        for &member in &members {
            // A recovery keeps every acknowledged write only if a member of every majority survives.
            if is_restore || (member == unlucky && cluster.plan.voters >= 3) {
                disk::replace(member, Image::default());
            }
            match (is_restore, member == unlucky && (is_restore || cluster.plan.voters >= 3)) {
                (true, true) => operate(cluster, member, Some(backup), random).await?,
                (false, false) => operate(cluster, member, None, random).await?,
                _ => {}
            }
        }
        cluster.effects.end(down);
        let next_token = write_through(&members).await;
        anyhow::ensure!(next_token > token, "zxid {next_token:#x} follows {token:#x}");
        let client = connect(cluster).await?;
        let due = if is_restore { "/backed-up" } else { &latest };
        anyhow::ensure!(client.exists(due).await?.is_some(), "{due} is lost");
        demand_all_members(cluster).await;
    }
    if members.len() == 1 {
        damage_a_single_server(cluster, random).await?;
    }
    Ok(())
}

/// Stops the members, lets `alter` at their files, starts them again, and gives them time to serve.
async fn restart_after(cluster: &Cluster, loses_power: bool, alter: impl FnOnce()) {
    let down = keep_all_down(cluster);
    for member in cluster.members() {
        if loses_power { process::kill(member, true) } else { cluster.terminate(member) }
    }
    wait(Duration::from_secs(1)).await;
    alter();
    cluster.effects.end(down);
    // Long enough that a member which is not ready by then has refused to serve.
    let deadline = now() + Duration::from_secs(10);
    while now() < deadline && !cluster.members().all(|member| cluster.is_ready(member)) {
        wait(Duration::from_millis(100)).await;
    }
}

/// Returns the number that ends that.
fn keep_all_down(cluster: &Cluster) -> u64 {
    let effects: Vec<Effect> =
        cluster.members().map(|member| Effect::Member(member, MemberFault::Down)).collect();
    cluster.effects.begin(&effects)
}

/// With nobody to heal it, a server whose log is damaged or too new must stop, unless it has lost nothing.
async fn damage_a_single_server(cluster: &Cluster, random: &mut Rng) -> anyhow::Result<()> {
    let client = connect(cluster).await?;
    // Several syncs in a row, of which a power cut can leave no trace in the marker.
    for _ in 0..5 {
        client.set("/", [b'.'; 300]).await?;
    }
    client.create("/the-last", "", CreateMode::Persistent).await?;
    cluster.expects_refusals.set(true);
    let is_too_new = random.u8(..4) == 0;
    let alter = || match is_too_new {
        true => _ = logs::make_unknown(1, "/the-last"),
        false => disk::flip_a_bit(1, &logs::directory()),
    };
    restart_after(cluster, random.bool(), alter).await;
    if cluster.is_ready(1) {
        anyhow::ensure!(
            connect(cluster).await?.exists("/the-last").await?.is_some(),
            "a damaged log is served"
        );
    }
    Ok(())
}

/// The operator goes back to ZooKeeper, which takes a write, and then migrates again. No member may hide that write.
async fn migrate_again(cluster: &Cluster) -> anyhow::Result<()> {
    cluster.expects_refusals.set(true);
    let is_untouched = |&member: &MachineId| cluster.process(member).damaged_at.get().is_none();
    let importers: Members = cluster.founders().filter(is_untouched).collect();
    restart_after(cluster, false, || importers.iter().copied().for_each(migration::go_back_to_zookeeper))
        .await;
    anyhow::ensure!(!importers.iter().any(|&member| cluster.is_ready(member)), "an earlier import is served");
    Ok(())
}

/// Runs `restore` with a backup, or `recover` without. The first attempt may lose power at any step.
async fn operate(
    cluster: &'static Cluster,
    member: MachineId,
    backup: Option<&'static [u8]>,
    random: &mut Rng,
) -> anyhow::Result<()> {
    for armed in [Some((Mishap::PowerCut, random.u32(..150))), None] {
        disk::change(member, |disk| disk.armed = armed);
        let outcome: Rc<Cell<Option<anyhow::Result<()>>>> = Rc::default();
        let slot = outcome.clone();
        let command = async move {
            let Some(backup) = backup else { return Ok(cluster.builder(member).recover().await.map(drop)?) };
            File::open(Path::new(BACKUP), Access::Replace)?.write_all(backup)?;
            Ok(cluster.builder(member).restore(BACKUP).await.map(drop)?)
        };
        process::start(member, async move { slot.set(Some(command.await)) });
        while process::is_running(member) {
            wait(Duration::from_millis(10)).await;
        }
        let was_interrupted = armed.is_some() && disk::change(member, |disk| disk.armed.take()).is_none();
        match outcome.take() {
            _ if was_interrupted => trace::count("restore or recovery interrupted", 1),
            // The attempt before had done all its work.
            Some(Err(error)) if armed.is_none() && error.to_string().contains("holds no data") => {}
            outcome => return outcome.unwrap_or(Ok(())),
        }
    }
    Ok(())
}

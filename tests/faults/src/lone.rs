//! A single node has no peers to heal from. With damaged files it must stop and name one, or serve all its data.

use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use fastrand::Rng;
use zabra_checks::Promise;
use zabra_checks::history::Recorder;
use zabra_harness::{Client, PATIENCE, request};
use zabra_types::{Request, Response};

use crate::cluster::{Cluster, Setup};
use crate::damage::{self, Damage};

const ZNODES: usize = 100;

enum Start {
    Serving(Box<Client>),
    Stopped { code: Option<i32>, last_words: String },
}

fn start(cluster: &mut Cluster<'_>) -> anyhow::Result<Start> {
    cluster.start(0);
    let (node, deadline) = (&mut cluster.ensemble.members[0], Instant::now() + PATIENCE);
    while Instant::now() < deadline {
        if let Some(status) = node.take_exit() {
            let last_words =
                node.outputs().next_back().unwrap_or_default().lines().last().unwrap_or_default().to_owned();
            return Ok(Start::Stopped { code: status.code(), last_words });
        }
        if let Ok(client) = Client::connect(node.layout.client_address) {
            return Ok(Start::Serving(Box::new(client)));
        }
        thread::sleep(Duration::from_millis(20));
    }
    bail!("a single node neither serves nor stops")
}

fn contents(number: usize) -> String {
    format!("{number:0>500}")
}

fn has_everything(client: &mut Client) -> bool {
    (0..ZNODES).all(|number| {
        let read = client.try_call(request::get_data(&format!("/{number}"))).map(|reply| reply.result);
        matches!(read, Ok(Ok(Response::Data { data: Some(data), .. })) if data == contents(number))
    })
}

/// Damages the same files in several ways, one at a time.
pub(crate) fn damage_a_single_node(
    setup: Setup<'_>,
    directory: &Path,
    recorder: &Recorder,
    random: &mut Rng,
) -> anyhow::Result<()> {
    let mut cluster = Cluster::prepare(Setup { size: 1, has_faulty_disks: true, ..setup }, directory)?;
    let Start::Serving(mut client) = start(&mut cluster)? else { bail!("a new single node stopped") };
    for number in 0..ZNODES {
        let create: Request = request::create(request::node(&format!("/{number}"), contents(number)));
        client.try_call(create)?.result.context("a single node refused a write")?;
    }
    cluster.ensemble.members[0].kill();
    let data_dir = cluster.ensemble.layout(0).data_dir.clone();
    let read = |file: std::path::PathBuf| std::fs::read(&file).map(|contents| (file, contents));
    let intact = damage::files_under(&data_dir).into_iter().map(read).collect::<Result<Vec<_>, _>>()?;
    for round in 0..8 {
        let place = if round < 2 { damage::LOG } else { damage::choose_place(random) };
        let kind = [Damage::FlipBit, Damage::Truncate][round % 2];
        let Some(how) = damage::inflict(kind, &data_dir.join(place), random)? else { continue };
        let (is_kept, outcome) = match start(&mut cluster)? {
            Start::Serving(mut client) => match has_everything(&mut client) {
                true => (true, "serves all its data".to_owned()),
                false => (false, "serves without all its data".to_owned()),
            },
            Start::Stopped { code, last_words } => {
                let names_it = last_words.contains(&data_dir.join(place).display().to_string());
                (
                    names_it && !matches!(code, None | Some(0 | 101)),
                    format!("stops with {code:?}: {last_words}"),
                )
            }
        };
        let record = if is_kept { Recorder::kept } else { Recorder::broken };
        record(recorder, Promise::DamageIsNeverServed, format!("after {how}, a single node {outcome}"));
        cluster.ensemble.members[0].kill();
        cluster.wipe(0)?;
        for (file, contents) in &intact {
            std::fs::create_dir_all(file.parent().unwrap_or(&data_dir))?;
            std::fs::write(file, contents)?;
        }
    }
    Ok(())
}

//! Runs whose members take over from ZooKeeper servers.

use std::path::Path;

use zabra::Client;
use zabra_harness::zookeeper_files::{create, log};

use crate::cluster::{Cluster, LOG_DIR, connect_string};
use crate::world::disk;
use crate::world::machine::MachineId;

/// How many znodes the ZooKeeper ensemble had acknowledged.
const ZNODES: i64 = 20;

fn path_of(number: i64) -> String {
    format!("/from-zookeeper-{number}")
}

/// Gives a member the log of a ZooKeeper server that had come as far as creating `znodes` znodes.
fn put_log(member: MachineId, znodes: i64) {
    let creates: Vec<Vec<u8>> =
        (1..=znodes).map(|number| create(1 << 32 | number, &path_of(number), number as i32)).collect();
    disk::put(member, &Path::new(LOG_DIR).join("version-2/log.100000001"), &log(&creates));
}

/// Puts ZooKeeper's files in place. The first member had fallen behind, unless it is needed for a majority.
pub fn prepare(cluster: &Cluster) {
    for member in cluster.founders() {
        put_log(member, if member == 1 && cluster.plan.voters >= 3 { ZNODES / 2 } else { ZNODES });
    }
}

pub async fn check_nothing_is_lost(cluster: &Cluster) -> anyhow::Result<()> {
    let client = Client::connect(&connect_string(cluster.members())).await?;
    for path in (1..=ZNODES).map(path_of) {
        anyhow::ensure!(client.exists(&path).await?.is_some(), "{path} is lost");
    }
    Ok(())
}

/// What a stopped member's files are after the operator has gone back to ZooKeeper, which has taken one more write.
pub fn go_back_to_zookeeper(member: MachineId) {
    put_log(member, ZNODES + 1);
}

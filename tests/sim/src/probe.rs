//! The simulator's own clients, which demand service.

use crate::cluster::{Cluster, Members, admin, connect_string};
use crate::trace;
use crate::world::executor::{now, wait};
use std::time::Duration;
use zabra::{Client, CreateMode, Error, MemberRole, MemberStatus, Zxid};
use zabra_host::time::timeout;

/// How long a healed majority has to serve its clients.
pub const MAJORITY_PATIENCE: Duration = Duration::from_secs(20);

/// How long a healed ensemble has to bring every member back.
pub const ENSEMBLE_PATIENCE: Duration = Duration::from_secs(30);

/// A client is served if it gets so many writes in a row through, a quarter of a second apart. They are too large for
/// one packet.
const PROBE_WRITES: u32 = 4;
const PROBE_BYTES: usize = 4000;

/// Tries until a client of `members` is served, and returns the zxid of its last write.
pub async fn write_through(members: &Members) -> Zxid {
    let attempt = async || -> Result<Zxid, Error> {
        let client = Client::connector(&connect_string(members.iter().copied()))
            .session_timeout(Duration::from_secs(4));
        let (client, mut zxid) = (client.connect().await?, 0);
        for _ in 0..PROBE_WRITES {
            zxid = client
                .create("/probe-", [b'.'; PROBE_BYTES], CreateMode::EphemeralSequential)
                .await?
                .stat
                .czxid;
            wait(Duration::from_millis(250)).await;
        }
        Ok(zxid)
    };
    loop {
        match timeout(MAJORITY_PATIENCE / 2, attempt()).await {
            Ok(Ok(zxid)) => return zxid,
            Ok(Err(error)) => trace::say(format!("a probe failed: {error}")),
            Err(_) => trace::say("a probe gave up"),
        }
        wait(Duration::from_millis(100)).await;
    }
}

/// Every member that the leader lists must serve, with the leader's tree.
pub async fn demand_all_members(cluster: &Cluster) {
    let is_back = |status: &MemberStatus| {
        let is_sound = status.health.as_ref().is_ok_and(|it| it.is_ready && it.digest_agrees == Some(true));
        is_sound && status.role != MemberRole::Joining
    };
    let mut statuses: Vec<MemberStatus> = Vec::new();
    let all_back = async {
        while statuses.is_empty() || !statuses.iter().all(is_back) {
            wait(Duration::from_millis(250)).await;
            if let Some(leader) = cluster.leaders().pop_first() {
                statuses = admin([leader]).status().await.unwrap_or_default();
            }
        }
    };
    if timeout(ENSEMBLE_PATIENCE, all_back).await.is_err() {
        statuses.retain(|status| !is_back(status));
        trace::violate(
            "progress",
            format!("by {:.3?}, with all healed, these are not back: {statuses:?}", now()),
        );
    }
}

pub async fn until(condition: impl Fn() -> bool) {
    while !condition() {
        wait(Duration::from_millis(100)).await;
    }
}

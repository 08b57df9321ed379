//! The simulator's own clients, which demand service.

use crate::cluster::{Cluster, Edit, Members, admin, connect_string};
use crate::world::executor::{now, wait};
use crate::world::machine::MachineId;
use crate::{discovery, trace};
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

/// Every member that the leader lists must serve with the leader's tree, and they must be the right members.
pub async fn demand_all_members(cluster: &Cluster) {
    let is_back = |status: &MemberStatus| {
        let is_sound = status.health.as_ref().is_ok_and(|it| it.is_ready && it.digest_agrees == Some(true));
        is_sound && status.role != MemberRole::Joining
    };
    let are_all_back = |statuses: &[MemberStatus]| {
        let status_of = |member| statuses.iter().find(|status| status.id == cluster.id_of(member));
        if cluster.is_discovered() {
            // A replica that was emptied has a new id, and its old one may be listed still.
            return discovery::has_all_voters(cluster, statuses)
                && cluster.members().all(|it| status_of(it).is_some_and(is_back));
        }
        let is_as_expected =
            |&(member, is_member): &(MachineId, bool)| status_of(member).is_some() == is_member;
        !statuses.is_empty()
            && statuses.iter().all(is_back)
            && expected_members(cluster).iter().all(is_as_expected)
    };
    let mut statuses: Vec<MemberStatus> = Vec::new();
    let all_back = async {
        while !are_all_back(&statuses) {
            wait(Duration::from_millis(250)).await;
            if let Some(leader) = cluster.leaders().pop_first() {
                statuses = admin([leader]).status().await.unwrap_or_default();
            }
        }
    };
    if timeout(ENSEMBLE_PATIENCE, all_back).await.is_err() {
        let roles: Vec<String> =
            statuses.iter().map(|status| format!("{} {}", status.id, status.role)).collect();
        statuses.retain(|status| !is_back(status));
        let expected = expected_members(cluster);
        let detail = format!(
            "the members are {roles:?} where {expected:?} is expected, and these are not back: {statuses:?}"
        );
        trace::violate("progress", format!("by {:.3?}, with all healed, {detail}", now()));
    }
}

/// Whether each of some members must be in the ensemble. No file that is not edited may undo an order, and an edit must take effect.
fn expected_members(cluster: &Cluster) -> Vec<(MachineId, bool)> {
    let orders = cluster.orders.borrow();
    let edited = cluster.edit.get().map(|edit| match edit {
        Edit::AddNewcomer => (cluster.newcomer(), true),
        Edit::Remove(member) => (member, false),
    });
    let is_alone = |member: MachineId, count: usize| count == 1 && edited.is_none_or(|(it, _)| it != member);
    let ordered = orders.iter().filter(|(member, it)| is_alone(**member, it.count));
    // A member that has lost its files does not know that its lines were edited.
    let is_undamaged = cluster.members().all(|member| cluster.process(member).damaged_at.get().is_none());
    let edited = edited.filter(|_| is_undamaged && cluster.possible_voters.borrow().len() == 2);
    ordered.filter_map(|(&member, it)| Some((member, it.last_done?))).chain(edited).collect()
}

pub async fn until(condition: impl Fn() -> bool) {
    while !condition() {
        wait(Duration::from_millis(100)).await;
    }
}

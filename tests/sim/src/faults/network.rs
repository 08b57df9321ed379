//! Faults of links, connections and names.

use std::time::Duration;

use super::striker::Striker;
use crate::cluster::CLIENT_MACHINES;
use crate::effects::{Effect, LinkFault};
use crate::world::machine::MachineId;
use crate::world::network;

impl Striker {
    /// Some of one member's links: those from it, those to it, or both.
    fn some_links(&mut self) -> Vec<(MachineId, MachineId)> {
        let (victim, directions, odds) = (self.victim(), self.random.u8(..4), self.random.u8(1..=3));
        let mut links = Vec::new();
        for other in self.cluster.members().filter(|&other| other != victim && self.random.u8(..3) < odds) {
            links.extend((directions != 0).then_some((victim, other)));
            links.extend((directions != 1).then_some((other, victim)));
        }
        links
    }

    async fn afflict(&mut self, links: &[(MachineId, MachineId)], fault: LinkFault) -> Option<()> {
        self.hold(&links.iter().map(|&(from, to)| Effect::Link(from, to, fault)).collect::<Vec<Effect>>())
            .await
    }

    async fn afflict_some(&mut self, fault: LinkFault) -> Option<()> {
        let links = self.some_links();
        self.afflict(&links, fault).await
    }

    fn reset(&self, caller: MachineId, callee: MachineId) {
        crate::trace::say(format!("  resets the connections from {caller} to {callee}"));
        self.cluster.effects.disturb(caller, callee, Duration::ZERO);
        network::reset(caller, callee);
    }

    /// A fault of new connections shows only when one is needed, so half of the time the old ones are reset.
    async fn afflict_new_connections(
        &mut self,
        links: &[(MachineId, MachineId)],
        fault: LinkFault,
    ) -> Option<()> {
        if self.random.bool() {
            links.iter().for_each(|&(caller, callee)| self.reset(caller, callee));
        }
        self.afflict(links, fault).await
    }
}

fn both_ways(group: &[MachineId], other_group: &[MachineId]) -> Vec<(MachineId, MachineId)> {
    group
        .iter()
        .flat_map(|&one| other_group.iter().flat_map(move |&other| [(one, other), (other, one)]))
        .collect()
}

pub(super) async fn cut_links(mut it: Striker) -> Option<()> {
    it.afflict_some(LinkFault::Cut).await
}

/// Cuts about half of all links between members, whoever is at their ends.
pub(super) async fn tear_the_mesh(mut it: Striker) -> Option<()> {
    let pairs = it.cluster.members().flat_map(|one| (1..one).map(move |other| (one, other)));
    let links: Vec<_> = pairs
        .filter(|_| it.random.u8(..5) < 3)
        .flat_map(|(one, other)| both_ways(&[one], &[other]))
        .collect();
    it.afflict(&links, LinkFault::Cut).await
}

/// Splits all machines in two, those of the clients included.
pub(super) async fn partition(mut it: Striker) -> Option<()> {
    let victim = it.victim();
    let machines = it.cluster.members().chain(CLIENT_MACHINES);
    let (near, far): (Vec<_>, Vec<_>) =
        machines.partition(|&machine| machine == victim || it.random.u8(..3) == 0);
    it.afflict(&both_ways(&near, &far), LinkFault::Cut).await
}

pub(super) async fn cut_off_clients(mut it: Striker) -> Option<()> {
    let clients = it.random.choice(CLIENT_MACHINES)?;
    let members: Vec<_> = it.cluster.members().filter(|_| it.random.u8(..4) > 0).collect();
    it.afflict(&both_ways(&[clients], &members), LinkFault::Cut).await
}

pub(super) async fn drop_large_packets(mut it: Striker) -> Option<()> {
    it.afflict_some(LinkFault::DropsLargePackets).await
}

pub(super) async fn drop_new_connections(mut it: Striker) -> Option<()> {
    let links = it.some_links();
    it.afflict_new_connections(&links, LinkFault::DropsNewConnections).await
}

/// One member's calls to another are turned away, as while a proxy between them restarts.
pub(super) async fn refuse(mut it: Striker) -> Option<()> {
    let callee = it.victim();
    let caller = it.other_than(callee)?;
    it.reset(caller, callee);
    it.afflict(&[(caller, callee)], LinkFault::RefusesNewConnections).await
}

pub(super) async fn stall_one_connection(mut it: Striker) -> Option<()> {
    let links = it.some_links();
    let (caller, callee) = it.random.choice(links)?;
    crate::trace::say(format!("  stalls a connection from {caller} to {callee}"));
    // The connection may be idle now, and be found dead only when it is next needed.
    it.cluster.effects.disturb(caller, callee, Duration::from_secs(3600));
    network::stall_one(caller, callee);
    Some(())
}

pub(super) async fn reset(mut it: Striker) -> Option<()> {
    let (links, victim) = (it.some_links(), it.victim());
    let of_clients =
        CLIENT_MACHINES.map(|clients| (clients, victim)).into_iter().filter(|_| it.random.bool());
    links
        .into_iter()
        .chain(of_clients)
        .collect::<Vec<_>>()
        .into_iter()
        .for_each(|(caller, callee)| it.reset(caller, callee));
    Some(())
}

pub(super) async fn delay(mut it: Striker) -> Option<()> {
    let delay = Duration::from_millis(1 << it.random.u8(3..=10));
    it.afflict_some(LinkFault::Delay(delay)).await
}

pub(super) async fn narrow(mut it: Striker) -> Option<()> {
    let rate = 1 << it.random.u8(13..=18);
    it.afflict_some(LinkFault::BytesPerSecond(rate)).await
}

pub(super) async fn resolve_wrongly(mut it: Striker) -> Option<()> {
    let caller = it.victim();
    let callee = it.other_than(caller)?;
    let wrong = it.other_than(callee)?;
    it.afflict_new_connections(&[(caller, callee)], LinkFault::ResolvesTo(wrong)).await
}

pub(super) async fn resolve_late(mut it: Striker) -> Option<()> {
    let (links, delay) = (it.some_links(), Duration::from_millis(it.random.u64(50..3000)));
    it.afflict_new_connections(&links, LinkFault::ResolvesAfter(delay)).await
}

//! The links between members: each member reaches each other one through proxies of its own.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use crate::{Direction, Proxy};

/// The two ports of a `server.N` line. Only ZooKeeper uses the second.
pub(crate) type PeerPorts = [SocketAddr; 2];

pub(crate) struct Network {
    /// By the member that connects and the member that accepts.
    links: BTreeMap<(usize, usize), [Proxy; 2]>,
}

impl Network {
    pub(crate) fn new(members: &[PeerPorts]) -> io::Result<Self> {
        let mut links = BTreeMap::new();
        for (callee, &[first, second]) in members.iter().enumerate() {
            for caller in (0..members.len()).filter(|&caller| caller != callee) {
                links.insert((caller, callee), [Proxy::start(first)?, Proxy::start(second)?]);
            }
        }
        Ok(Self { links })
    }

    /// Where `caller` finds another member.
    pub(crate) fn route(&self, caller: usize, callee: usize) -> Option<PeerPorts> {
        self.links.get(&(caller, callee)).map(|proxies| proxies.each_ref().map(Proxy::address))
    }

    fn proxies(&self, caller: usize, callee: usize) -> impl Iterator<Item = &Proxy> {
        self.links.get(&(caller, callee)).into_iter().flatten()
    }

    /// No byte gets from one member to the other, whichever of them connected.
    pub(crate) fn silence(&self, from: usize, to: usize) {
        self.proxies(from, to).for_each(|proxy| proxy.set_held(Direction::ToTarget, true));
        self.proxies(to, from).for_each(|proxy| proxy.set_held(Direction::FromTarget, true));
    }

    /// One member's calls to the other stall, as behind a firewall, while calls the other way work.
    pub(crate) fn block_calls(&self, caller: usize, callee: usize) {
        self.proxies(caller, callee).for_each(|proxy| proxy.set_held(Direction::ToTarget, true));
    }

    /// Nothing passes between the two groups.
    pub(crate) fn separate(&self, group: &[usize], other_group: &[usize]) {
        for &member in group {
            for &other in other_group {
                self.silence(member, other);
                self.silence(other, member);
            }
        }
    }

    pub(crate) fn delay(&self, caller: usize, callee: usize, one_way: Duration) {
        self.proxies(caller, callee).for_each(|proxy| proxy.set_delay(one_way));
    }

    /// Returns how many connections that ended.
    pub(crate) fn cut_connections(&self, caller: usize, callee: usize) -> usize {
        self.proxies(caller, callee).map(Proxy::cut_connections).sum()
    }

    pub(crate) fn heal(&self) {
        for proxy in self.links.values().flatten() {
            proxy.set_delay(Duration::ZERO);
            proxy.set_held(Direction::ToTarget, false);
            proxy.set_held(Direction::FromTarget, false);
        }
    }
}

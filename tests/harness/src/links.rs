//! The links between members: each member reaches each other one through proxies of its own.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use crate::{Direction, MemberLayout, Proxy};

/// The proxies between the members of an ensemble, which are named by their index.
#[derive(Debug, Default)]
pub struct Links {
    /// By the member that connects and the member that accepts, for the two ports of a `server.N` line.
    links: BTreeMap<(usize, usize), [Proxy; 2]>,
}

impl Links {
    pub(crate) fn new(members: &[MemberLayout]) -> io::Result<Self> {
        let mut links = BTreeMap::new();
        for (callee, layout) in members.iter().enumerate() {
            for caller in (0..members.len()).filter(|&caller| caller != callee) {
                links.insert(
                    (caller, callee),
                    [Proxy::start(layout.peer_address)?, Proxy::start(layout.election_address)?],
                );
            }
        }
        Ok(Self { links })
    }

    /// A member as `caller` finds it.
    pub(crate) fn route(&self, caller: usize, callee: &MemberLayout) -> MemberLayout {
        let Some([first, second]) = self.links.get(&(caller, callee.id - 1)) else { return callee.clone() };
        MemberLayout { peer_address: first.address(), election_address: second.address(), ..callee.clone() }
    }

    /// The proxy through which one zabra member calls another.
    pub fn proxy(&self, caller: usize, callee: usize) -> &Proxy {
        &self.links[&(caller, callee)][0]
    }

    fn proxies(&self, caller: usize, callee: usize) -> impl Iterator<Item = &Proxy> {
        self.links.get(&(caller, callee)).into_iter().flatten()
    }

    /// No byte gets from one member to the other, whichever of them connected.
    pub fn silence(&self, from: usize, to: usize) {
        self.proxies(from, to).for_each(|proxy| proxy.set_held(Direction::ToTarget, true));
        self.proxies(to, from).for_each(|proxy| proxy.set_held(Direction::FromTarget, true));
    }

    /// One member's calls to the other stall, as behind a firewall, while calls the other way work.
    pub fn block_calls(&self, caller: usize, callee: usize) {
        self.proxies(caller, callee).for_each(|proxy| proxy.set_held(Direction::ToTarget, true));
    }

    /// Nothing passes between the two groups.
    pub fn separate(&self, group: &[usize], other_group: &[usize]) {
        for &member in group {
            for &other in other_group {
                self.silence(member, other);
                self.silence(other, member);
            }
        }
    }

    /// Delays the calls of one member to another, and their answers.
    pub fn delay(&self, caller: usize, callee: usize, one_way: Duration) {
        self.proxies(caller, callee).for_each(|proxy| proxy.set_delay(one_way));
    }

    /// Ends the connections that one member has made to another, and returns how many there were.
    pub fn cut_connections(&self, caller: usize, callee: usize) -> usize {
        self.proxies(caller, callee).map(Proxy::cut_connections).sum()
    }

    /// Ends every delay and every silence.
    pub fn heal(&self) {
        for proxy in self.links.values().flatten() {
            proxy.set_delay(Duration::ZERO);
            proxy.set_held(Direction::ToTarget, false);
            proxy.set_held(Direction::FromTarget, false);
        }
    }
}

//! Access control: shared lists, and who they let in.

use std::net::IpAddr;
use std::sync::Arc;

use hashbrown::HashTable;
use ipnet::IpNet;
use xxhash_rust::xxh3::xxh3_64_with_seed;
use zabra_types::{Acl, Code, Identity, Permissions, SessionId};

use crate::ConnectionId;

/// Who is asking.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Caller {
    /// The caller's session.
    pub session: SessionId,
    /// The connection that the request came through.
    pub connection: ConnectionId,
    /// Everything the connection has authenticated as.
    pub identities: Vec<Identity>,
    /// Whether ACLs do not apply to it.
    pub is_super: bool,
    /// Whether the member that took the request holds writes to hard quotas.
    pub enforces_quotas: bool,
}

/// An access control list, shared by all znodes that have it.
#[derive(Debug)]
pub struct AclList {
    entries: Vec<Acl>,
    hash: u64,
    /// What everyone may do, which settles most checks without a look at the entries.
    open_to_all: Permissions,
}

impl AclList {
    /// Its entries, in the order given.
    pub fn entries(&self) -> &[Acl] {
        &self.entries
    }

    pub(crate) fn hash(&self) -> u64 {
        self.hash
    }

    /// Whether `caller` has any of the `wanted` rights.
    pub fn allows(&self, caller: &Caller, wanted: Permissions) -> bool {
        self.open_to_all.intersects(wanted)
            || caller.is_super
            || self.entries.iter().any(|entry| {
                entry.permissions.intersects(wanted)
                    && caller.identities.iter().any(|held| matches(held, &entry.identity))
            })
    }

    pub(crate) fn require(&self, caller: &Caller, wanted: Permissions) -> Result<(), Code> {
        if self.allows(caller, wanted) { Ok(()) } else { Err(Code::NoAuth) }
    }
}

fn matches(held: &Identity, listed: &Identity) -> bool {
    if held.scheme == "ip" && listed.scheme == "ip" {
        let range_and_address = parse_ip_range(&listed.id).zip(held.id.parse::<IpAddr>().ok());
        return range_and_address.is_some_and(|(range, address)| range.contains(&address));
    }
    held == listed
}

/// Reads the id of an `ip` entry: an address, or an address and a prefix length.
pub fn parse_ip_range(id: &str) -> Option<IpNet> {
    id.parse().ok().or_else(|| id.parse::<IpAddr>().ok().map(IpNet::from))
}

/// Hands out one [`AclList`] for each distinct list.
#[derive(Default)]
pub(crate) struct AclInterner {
    lists: HashTable<Arc<AclList>>,
    sweep_at: usize,
}

impl AclInterner {
    pub(crate) fn intern(&mut self, entries: Vec<Acl>) -> Arc<AclList> {
        let hash = entries.iter().fold(0, |hash: u64, Acl { permissions, identity }| {
            let hash = xxh3_64_with_seed(identity.scheme.as_bytes(), hash ^ permissions.0 as u64);
            xxh3_64_with_seed(identity.id.as_bytes(), hash)
        });
        if let Some(list) = self.lists.find(hash, |list| list.entries == entries) {
            return list.clone();
        }
        // Unused lists go whenever the table has doubled, which keeps the cost of an insert constant.
        if self.lists.len() >= self.sweep_at {
            self.lists.retain(|list| Arc::strong_count(list) > 1);
            self.sweep_at = 2 * self.lists.len() + 16;
        }
        // Only data that ZooKeeper wrote can have an empty list, and there it means no restriction.
        let unlisted = if entries.is_empty() { Permissions::ALL } else { Permissions(0) };
        let world =
            entries.iter().filter(|entry| entry.identity.scheme == "world" && entry.identity.id == "anyone");
        let open_to_all = world.fold(unlisted, |all, entry| all | entry.permissions);
        let list = Arc::new(AclList { entries, hash, open_to_all });
        self.lists.insert_unique(hash, list.clone(), |list| list.hash);
        list
    }
}

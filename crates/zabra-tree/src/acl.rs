//! Access control: shared lists, and who they let in.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use hashbrown::{HashMap, HashTable};
use ipnet::IpNet;
use xxhash_rust::xxh3::xxh3_64_with_seed;
use zabra_types::{Acl, Code, Identity, Permissions, SessionId};

/// Names one client connection among all that the ensemble has had.
pub type ConnectionId = u64;

/// Roughly the memory that a list, and each of its entries, takes beside the strings.
const OVERHEAD_BYTES: usize = 192;

/// Unused lists are left alone while all lists together take less than this.
const MIN_SWEEP_BYTES: u64 = 64 << 10;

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
    /// The entries by whom they name, so that a check takes no longer on a long list.
    by_identity: HashMap<Identity, Permissions>,
    by_range: HashMap<IpNet, Permissions>,
    prefix_lengths: Vec<u8>,
    bytes: u64,
    /// How many znodes of the tree have it. Frozen pages and the history hold it without being counted.
    znodes: AtomicUsize,
}

impl AclList {
    fn new(entries: Vec<Acl>, hash: u64) -> Self {
        // Only data that ZooKeeper wrote can have an empty list, and there it means no restriction.
        let mut open_to_all = if entries.is_empty() { Permissions::ALL } else { Permissions(0) };
        let (mut by_identity, mut by_range) = (HashMap::new(), HashMap::new());
        for Acl { permissions, identity } in &entries {
            let granted = match (identity.scheme.as_str(), identity.id.as_str()) {
                ("world", "anyone") => &mut open_to_all,
                ("ip", range) => match parse_ip_range(range) {
                    Some(range) => by_range.entry(range.trunc()).or_insert(Permissions(0)),
                    None => continue,
                },
                _ => by_identity.entry(identity.clone()).or_insert(Permissions(0)),
            };
            *granted = *granted | *permissions;
        }
        let mut prefix_lengths: Vec<u8> = by_range.keys().map(IpNet::prefix_len).collect();
        prefix_lengths.sort_unstable();
        prefix_lengths.dedup();
        let (bytes, znodes) = (bytes_of(&entries), AtomicUsize::new(0));
        Self { entries, hash, open_to_all, by_identity, by_range, prefix_lengths, bytes, znodes }
    }

    /// Its entries, in the order given.
    pub fn entries(&self) -> &[Acl] {
        &self.entries
    }

    pub(crate) fn hash(&self) -> u64 {
        self.hash
    }

    pub(crate) fn is_open_to_all(&self, wanted: Permissions) -> bool {
        self.open_to_all.intersects(wanted)
    }

    /// Whether `caller` has any of the `wanted` rights.
    pub fn allows(&self, caller: &Caller, wanted: Permissions) -> bool {
        self.is_open_to_all(wanted)
            || caller.is_super
            || caller.identities.iter().any(|held| self.grants(held, wanted))
    }

    fn grants(&self, held: &Identity, wanted: Permissions) -> bool {
        let suffices = |granted: &Permissions| granted.intersects(wanted);
        if held.scheme != "ip" {
            return self.by_identity.get(held).is_some_and(suffices);
        }
        let Ok(address) = held.id.parse::<IpAddr>() else { return false };
        let ranges = self.prefix_lengths.iter().filter_map(|&length| IpNet::new(address, length).ok());
        ranges.filter_map(|range| self.by_range.get(&range.trunc())).any(suffices)
    }

    /// Counts one more znode that has it, and returns the bytes that this adds to the tree.
    pub(crate) fn enter(&self) -> u64 {
        if self.znodes.fetch_add(1, Relaxed) == 0 { self.bytes } else { 0 }
    }

    /// The reverse of [`Self::enter`].
    pub(crate) fn leave(&self) -> u64 {
        self.znodes.fetch_sub(1, Relaxed);
        self.unused_bytes()
    }

    /// Its size if no znode has it, and otherwise nothing.
    pub(crate) fn unused_bytes(&self) -> u64 {
        if self.znodes.load(Relaxed) == 0 { self.bytes } else { 0 }
    }

    pub(crate) fn require(&self, caller: &Caller, wanted: Permissions) -> Result<(), Code> {
        if self.allows(caller, wanted) { Ok(()) } else { Err(Code::NoAuth) }
    }
}

fn bytes_of(entries: &[Acl]) -> u64 {
    let of_entry =
        |Acl { identity, .. }: &Acl| OVERHEAD_BYTES + 2 * (identity.scheme.len() + identity.id.len());
    (OVERHEAD_BYTES + entries.iter().map(of_entry).sum::<usize>()) as u64
}

fn hash_of(entries: &[Acl]) -> u64 {
    entries.iter().fold(0, |hash: u64, Acl { permissions, identity }| {
        let hash = xxh3_64_with_seed(identity.scheme.as_bytes(), hash ^ permissions.0 as u64);
        xxh3_64_with_seed(identity.id.as_bytes(), hash)
    })
}

/// Reads the id of an `ip` entry: an address, or an address and a prefix length.
pub fn parse_ip_range(id: &str) -> Option<IpNet> {
    id.parse().ok().or_else(|| id.parse::<IpAddr>().ok().map(IpNet::from))
}

/// Hands out one [`AclList`] for each distinct list.
#[derive(Default)]
pub(crate) struct AclInterner {
    lists: HashTable<Arc<AclList>>,
    bytes: u64,
    sweep_at_bytes: u64,
}

impl AclInterner {
    pub(crate) fn is_in_use(&self, entries: &[Acl]) -> bool {
        let known = self.lists.find(hash_of(entries), |list| list.entries == entries);
        known.is_some_and(|list| list.znodes.load(Relaxed) > 0)
    }

    pub(crate) fn intern(&mut self, entries: Vec<Acl>) -> Arc<AclList> {
        let hash = hash_of(&entries);
        if let Some(list) = self.lists.find(hash, |list| list.entries == entries) {
            return list.clone();
        }
        // Unused lists go whenever the table has doubled, which keeps the cost of an insert constant.
        if self.bytes >= self.sweep_at_bytes {
            self.lists.retain(|list| Arc::strong_count(list) > 1);
            self.bytes = self.lists.iter().map(|list| list.bytes).sum();
            self.sweep_at_bytes = 2 * self.bytes + MIN_SWEEP_BYTES;
        }
        let list = Arc::new(AclList::new(entries, hash));
        self.bytes += list.bytes;
        self.lists.insert_unique(hash, list.clone(), |list| list.hash);
        list
    }
}

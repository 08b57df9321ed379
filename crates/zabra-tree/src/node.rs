//! A znode as it is held in memory: 88 bytes, and one allocation for its name and data.

use std::sync::Arc;

use bytes::Bytes;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};
use zabra_types::{SessionId, Stat, Zxid};

use crate::AclList;
use crate::arena::Fingerprint;

/// A znode's slot in the tree.
pub type NodeId = u32;

/// Data this long is shared with a reply; anything shorter is cheaper to copy.
const SHARE_FROM_BYTES: usize = 1024;

/// What ends a znode's life, other than a delete.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lifetime {
    /// Nothing.
    Persistent,
    /// The end of this session.
    Ephemeral(SessionId),
    /// Losing its last child.
    Container,
    /// Being childless and unchanged for this many milliseconds.
    Ttl(i64),
}

/// The stored part of a [`Stat`]. The rest follows from the znode's data and children.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[expect(missing_docs, reason = "the fields are Stat's")]
// Unpadded, which saves every znode eight bytes.
#[repr(Rust, packed(4))]
pub struct Meta {
    pub czxid: Zxid,
    pub mzxid: Zxid,
    pub pzxid: Zxid,
    pub ctime: i64,
    pub mtime: i64,
    pub version: i32,
    pub aversion: i32,
    /// How many children were ever created under it: the next sequence number.
    pub creates: i32,
}

/// A znode. Cloning one copies no data.
#[derive(Clone, Debug)]
pub struct Node {
    /// Its times and counters.
    pub meta: Meta,
    /// Its parent's slot. The root is its own parent.
    pub parent: NodeId,
    /// Its access control list.
    pub acl: Arc<AclList>,
    /// The name, the data, and then the session of an ephemeral znode or the time to live of a TTL one.
    body: Arc<[u8]>,
    /// Of the name and data. Kept so that changing `meta` need not hash them again.
    body_hash: u32,
    /// The name's length, above a flag for null data and two bits for the kind of lifetime.
    shape: u32,
}

const LIFETIME_BITS: u32 = 0b011;
const HAS_OWNER_BIT: u32 = 0b001;
const NULL_DATA_BIT: u32 = 0b100;
const NAME_LENGTH_SHIFT: u32 = 3;

impl Node {
    /// A znode from its parts.
    pub fn new(
        parent: NodeId,
        name: &str,
        data: Option<&[u8]>,
        acl: Arc<AclList>,
        lifetime: Lifetime,
        meta: Meta,
    ) -> Self {
        let (tag, owner): (u32, &[u8]) = match lifetime {
            Lifetime::Persistent => (0, &[]),
            Lifetime::Ephemeral(session) => (1, &session.to_le_bytes()),
            Lifetime::Container => (2, &[]),
            Lifetime::Ttl(ttl_ms) => (3, &ttl_ms.to_le_bytes()),
        };
        let null = if data.is_none() { NULL_DATA_BIT } else { 0 };
        let shape = (name.len() as u32) << NAME_LENGTH_SHIFT | null | tag;
        let (body, body_hash) = join(name.as_bytes(), data.unwrap_or_default(), owner);
        Self { meta, parent, acl, body, body_hash, shape }
    }

    pub(crate) fn set_data(&mut self, data: Option<&[u8]>) {
        let owner = &self.body[self.data_end()..];
        (self.body, self.body_hash) = join(self.name_bytes(), data.unwrap_or_default(), owner);
        self.shape = if data.is_none() { self.shape | NULL_DATA_BIT } else { self.shape & !NULL_DATA_BIT };
    }

    fn name_length(&self) -> usize {
        (self.shape >> NAME_LENGTH_SHIFT) as usize
    }

    fn data_end(&self) -> usize {
        self.body.len() - if self.shape & HAS_OWNER_BIT == 0 { 0 } else { size_of::<i64>() }
    }

    fn owner(&self) -> i64 {
        self.body[self.data_end()..].try_into().map_or(0, i64::from_le_bytes)
    }

    pub(crate) fn name_bytes(&self) -> &[u8] {
        &self.body[..self.name_length()]
    }

    /// The last part of its path. The root's is empty.
    pub fn name(&self) -> &str {
        str::from_utf8(self.name_bytes()).expect("a name is copied from a str")
    }

    /// Its data, or `None` if that is null.
    pub fn data(&self) -> Option<&[u8]> {
        (self.shape & NULL_DATA_BIT == 0).then(|| &self.body[self.name_length()..self.data_end()])
    }

    /// Its data, to keep.
    pub fn shared_data(&self) -> Option<Bytes> {
        self.data().map(|data| match data.len() {
            ..SHARE_FROM_BYTES => Bytes::copy_from_slice(data),
            _ => Bytes::from_owner(self.body.clone()).slice(self.name_length()..self.data_end()),
        })
    }

    /// What ends its life.
    pub fn lifetime(&self) -> Lifetime {
        match self.shape & LIFETIME_BITS {
            0 => Lifetime::Persistent,
            1 => Lifetime::Ephemeral(self.owner()),
            2 => Lifetime::Container,
            _ => Lifetime::Ttl(self.owner()),
        }
    }

    /// The bytes of its name and data.
    pub fn size(&self) -> u64 {
        self.data_end() as u64
    }

    pub(crate) fn stat(&self, children: usize) -> Stat {
        let Meta { czxid, mzxid, pzxid, ctime, mtime, version, aversion, creates } = self.meta;
        let num_children = children as i32;
        Stat {
            czxid,
            mzxid,
            ctime,
            mtime,
            version,
            // Each child that is gone was created once and deleted once.
            cversion: creates.wrapping_mul(2).wrapping_sub(num_children),
            aversion,
            ephemeral_owner: if let Lifetime::Ephemeral(session) = self.lifetime() { session } else { 0 },
            data_length: (self.data_end() - self.name_length()) as i32,
            num_children,
            pzxid,
        }
    }
}

/// A body, in one allocation, and its hash.
fn join(name: &[u8], data: &[u8], owner: &[u8]) -> (Arc<[u8]>, u32) {
    let data_end = name.len() + data.len();
    let mut body: Arc<[u8]> = std::iter::repeat_n(0, data_end + owner.len()).collect();
    let bytes = Arc::make_mut(&mut body);
    bytes[..name.len()].copy_from_slice(name);
    bytes[name.len()..data_end].copy_from_slice(data);
    bytes[data_end..].copy_from_slice(owner);
    let hash = xxh3_64(&bytes[..data_end]) as u32;
    (body, hash)
}

impl Fingerprint for Node {
    fn fingerprint(&self, slot: u32) -> u64 {
        let Meta { czxid, mzxid, pzxid, ctime, mtime, version, aversion, creates } = self.meta;
        let pair = |high: u32, low: u32| i64::from(high) << 32 | i64::from(low);
        let words = [
            czxid,
            mzxid,
            pzxid,
            ctime,
            mtime,
            self.owner(),
            self.acl.hash() as i64,
            pair(version as u32, aversion as u32),
            pair(creates as u32, self.parent),
            pair(self.body_hash, self.shape),
        ];
        xxh3_64_with_seed(words.map(i64::to_le_bytes).as_flattened(), slot.into())
    }
}

// With eight bytes more, a page would just miss the size of 6 KiB that allocators have, and take 7.
const _: () = assert!(size_of::<Option<Node>>() <= 88);

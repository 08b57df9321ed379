//! A znode as it is held in memory: 96 bytes, and one allocation for its name and data.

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
    /// The name, then the data.
    body: Arc<[u8]>,
    /// Kept so that changing `meta` need not hash the data again.
    body_hash: u32,
    /// The name's length, above a flag for null data and two bits that say what `owner` means.
    shape: u32,
    owner: i64,
}

const LIFETIME_BITS: u32 = 0b011;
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
        let (tag, owner) = match lifetime {
            Lifetime::Persistent => (0, 0),
            Lifetime::Ephemeral(session) => (1, session),
            Lifetime::Container => (2, 0),
            Lifetime::Ttl(ttl_ms) => (3, ttl_ms),
        };
        let null = if data.is_none() { NULL_DATA_BIT } else { 0 };
        let shape = (name.len() as u32) << NAME_LENGTH_SHIFT | null | tag;
        let body = join(name.as_bytes(), data.unwrap_or_default());
        Self { meta, parent, acl, body_hash: xxh3_64(&body) as u32, body, shape, owner }
    }

    pub(crate) fn set_data(&mut self, data: Option<&[u8]>) {
        self.body = join(self.name_bytes(), data.unwrap_or_default());
        self.body_hash = xxh3_64(&self.body) as u32;
        self.shape = if data.is_none() { self.shape | NULL_DATA_BIT } else { self.shape & !NULL_DATA_BIT };
    }

    fn name_length(&self) -> usize {
        (self.shape >> NAME_LENGTH_SHIFT) as usize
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
        (self.shape & NULL_DATA_BIT == 0).then(|| &self.body[self.name_length()..])
    }

    /// Its data, to keep.
    pub fn shared_data(&self) -> Option<Bytes> {
        self.data().map(|data| match data.len() {
            ..SHARE_FROM_BYTES => Bytes::copy_from_slice(data),
            _ => Bytes::from_owner(self.body.clone()).slice(self.name_length()..),
        })
    }

    /// What ends its life.
    pub fn lifetime(&self) -> Lifetime {
        match self.shape & LIFETIME_BITS {
            0 => Lifetime::Persistent,
            1 => Lifetime::Ephemeral(self.owner),
            2 => Lifetime::Container,
            _ => Lifetime::Ttl(self.owner),
        }
    }

    /// The bytes of its name and data.
    pub(crate) fn size(&self) -> u64 {
        self.body.len() as u64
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
            data_length: (self.body.len() - self.name_length()) as i32,
            num_children,
            pzxid,
        }
    }
}

/// `name` then `data`, in one allocation.
fn join(name: &[u8], data: &[u8]) -> Arc<[u8]> {
    let mut body: Arc<[u8]> = std::iter::repeat_n(0, name.len() + data.len()).collect();
    let (front, back) = Arc::make_mut(&mut body).split_at_mut(name.len());
    front.copy_from_slice(name);
    back.copy_from_slice(data);
    body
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
            self.owner,
            self.acl.hash() as i64,
            pair(version as u32, aversion as u32),
            pair(creates as u32, self.parent),
            pair(self.body_hash, self.shape),
        ];
        xxh3_64_with_seed(words.map(i64::to_le_bytes).as_flattened(), slot.into())
    }
}

const _: () = assert!(size_of::<Option<Node>>() <= 96);

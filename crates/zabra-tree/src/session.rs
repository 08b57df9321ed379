//! Sessions as replicated state. When one expires is for the leader to decide, not for the tree.

use std::collections::BTreeSet;

use hashbrown::HashMap;
use xxhash_rust::xxh3::xxh3_64_with_seed;
use zabra_types::SessionId;

use crate::arena::{Arena, Fingerprint};
use crate::{ConnectionId, NodeId, Replies};

/// The length of a session's password.
pub const PASSWORD_BYTES: usize = 16;

/// A client's session.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Session {
    /// Its id.
    pub id: SessionId,
    /// How long it outlives silence.
    pub timeout_ms: u32,
    /// A longer timeout that an earlier connection was granted, or 0. An answer on that connection promised the
    /// client this much life, so a new leader must wait it out too.
    pub earlier_timeout_ms: u32,
    /// What a client must show to resume it.
    pub password: [u8; PASSWORD_BYTES],
    /// The only connection whose writes count, so that a delayed write cannot land after newer ones.
    pub connection: ConnectionId,
    /// Whether it is over, and is only kept until the rest of its ephemerals have been deleted.
    pub is_ending: bool,
    /// What its recent numbered writes came to.
    pub replies: Replies,
}

impl Session {
    /// A session that has written nothing.
    pub fn new(
        id: SessionId,
        timeout_ms: u32,
        password: [u8; PASSWORD_BYTES],
        connection: ConnectionId,
    ) -> Self {
        Self {
            id,
            timeout_ms,
            earlier_timeout_ms: 0,
            password,
            connection,
            is_ending: false,
            replies: Replies::default(),
        }
    }

    /// Compares every byte, so that the time taken says nothing about a near miss.
    pub fn has_password(&self, password: &[u8]) -> bool {
        let difference = self.password.iter().zip(password).fold(0, |bits, (a, b)| bits | (a ^ b));
        password.len() == PASSWORD_BYTES && difference == 0
    }
}

impl Fingerprint for Session {
    fn fingerprint(&self, slot: u32) -> u64 {
        let [last_sequence, kept_bytes] = self.replies.summary();
        // One word, so that a session without an earlier timeout has the fingerprint that version 1 gave it.
        let timeouts = u64::from(self.earlier_timeout_ms) << 32 | u64::from(self.timeout_ms);
        let words =
            [self.id as u64, timeouts, self.connection, last_sequence, kept_bytes].map(u64::to_le_bytes);
        let seed = u64::from(self.is_ending) << 32 | u64::from(slot);
        xxh3_64_with_seed(words.as_flattened(), xxh3_64_with_seed(&self.password, seed))
    }
}

pub(crate) struct Sessions {
    pub(crate) records: Arena<Session>,
    live: HashMap<SessionId, Live>,
}

struct Live {
    slot: u32,
    /// Ordered, so that every replica deletes them in the same order.
    ephemerals: BTreeSet<NodeId>,
    ephemeral_path_bytes: usize,
}

impl Sessions {
    pub(crate) fn new() -> Self {
        Self { records: Arena::new(), live: HashMap::new() }
    }

    pub(crate) fn get(&self, id: SessionId) -> Option<&Session> {
        Some(&self.records[self.live.get(&id)?.slot])
    }

    pub(crate) fn insert_at(&mut self, slot: u32, session: Session) {
        self.live.insert(session.id, Live { slot, ephemerals: BTreeSet::new(), ephemeral_path_bytes: 0 });
        self.records.replace(slot, Some(session));
    }

    pub(crate) fn update(&mut self, id: SessionId, change: impl FnOnce(&mut Session)) {
        if let Some(live) = self.live.get(&id) {
            self.records.update(live.slot, change);
        }
    }

    pub(crate) fn remove(&mut self, id: SessionId) {
        if let Some(live) = self.live.remove(&id) {
            self.records.replace(live.slot, None);
        }
    }

    /// Those in the slots from `first` on, in order.
    pub(crate) fn ephemerals(&self, id: SessionId, first: NodeId) -> impl Iterator<Item = NodeId> {
        self.live.get(&id).into_iter().flat_map(move |live| live.ephemerals.range(first..).copied())
    }

    pub(crate) fn ephemeral_count(&self, id: SessionId) -> usize {
        self.live.get(&id).map_or(0, |live| live.ephemerals.len())
    }

    pub(crate) fn ephemeral_path_bytes(&self, id: SessionId) -> usize {
        self.live.get(&id).map_or(0, |live| live.ephemeral_path_bytes)
    }

    pub(crate) fn own(&mut self, id: SessionId, node: NodeId, path_bytes: usize) {
        if let Some(live) = self.live.get_mut(&id) {
            live.ephemerals.insert(node);
            live.ephemeral_path_bytes += path_bytes;
        }
    }

    pub(crate) fn disown(&mut self, id: SessionId, node: NodeId, path_bytes: usize) {
        if let Some(live) = self.live.get_mut(&id) {
            live.ephemerals.remove(&node);
            live.ephemeral_path_bytes -= path_bytes;
        }
    }
}

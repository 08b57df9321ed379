//! What a request will cost, judged before it starts from the tree as it is then.

use bytes::Bytes;
use zabra_tree::{CLOSE_SLICE_ZNODES, SUBTREE_WRITE_ZNODES, Tree};
use zabra_types::{Acl, Op, Read, Request, SessionId};

/// The most weight of reads left for the apply loop, which can neither wait for a slow reader nor give way.
pub(super) const MAX_DEFERRED: usize = 32;

/// A read of one znode weighs one, and so does a listing of this many names.
const NAMES_PER_WEIGHT: usize = 64;

/// An answer with this many names is finished off the async threads.
const LONG_READ_NAMES: usize = 10_000;

/// Deleting a znode takes about as long as applying this many bytes of small writes.
const ZNODE_BYTES: usize = 64;

/// A longer name counts once for each so many bytes.
const NAME_BYTES: usize = 128;

/// Roughly how many names the answer has.
pub(crate) fn names(request: &Request, tree: &Tree, session: SessionId) -> usize {
    let names_of = |read: &Read| match read {
        Read::Children { path, .. } => {
            tree.child_count_at(path).max(tree.child_name_bytes_at(path) / NAME_BYTES)
        }
        Read::Ephemerals { .. } => {
            tree.ephemeral_count(session).max(tree.ephemeral_path_bytes(session) / NAME_BYTES)
        }
        _ => 0,
    };
    match request {
        Request::Read(read) => names_of(read),
        Request::MultiRead(reads) => reads.iter().map(names_of).sum(),
        _ => 0,
    }
}

pub(super) fn is_long_read(request: &Request, tree: &Tree, session: SessionId) -> bool {
    names(request, tree, session) >= LONG_READ_NAMES
}

/// What a request that is not a write counts for against [`MAX_DEFERRED`].
pub(super) fn read_weight(request: &Request, tree: &Tree, session: SessionId) -> usize {
    let weight = match request {
        Request::MultiRead(reads) => reads.len().max(1),
        Request::Read(Read::Page { path, .. }) => 1 + tree.child_count_at(path) / NAMES_PER_WEIGHT,
        Request::Read(Read::Walk { path, .. }) => 1 + tree.znode_count_at(path) / NAMES_PER_WEIGHT,
        Request::SetWatches(_) => MAX_DEFERRED,
        _ => 1,
    };
    weight + names(request, tree, session) / NAMES_PER_WEIGHT
}

/// What a write weighs beyond its length, in bytes, because it touches znodes that it does not name.
pub(super) fn extra_write_weight(request: &Request, tree: &Tree, session: SessionId) -> usize {
    let weigh = |op: &Op| match op {
        Op::DeleteTree { path, .. } => tree.znode_count_at(path).min(SUBTREE_WRITE_ZNODES) * ZNODE_BYTES,
        // Each new parent costs a walk from the root.
        Op::CreateAll(create) => create.path.matches('/').count() * (ZNODE_BYTES + create.path.len() / 8),
        _ => 0,
    };
    match request {
        Request::Write(op) => weigh(op),
        Request::Multi(ops) => ops.iter().map(weigh).sum::<usize>().min(SUBTREE_WRITE_ZNODES * ZNODE_BYTES),
        Request::Once { request, .. } => extra_write_weight(request, tree, session),
        Request::CloseSession => tree.ephemeral_count(session).min(CLOSE_SLICE_ZNODES) * ZNODE_BYTES,
        _ => 0,
    }
}

/// Roughly how long a write is.
pub(super) fn write_length(request: &Request) -> usize {
    match request {
        Request::Write(op) => op_length(op),
        Request::Multi(ops) => ops.iter().map(op_length).sum(),
        Request::Once { request, .. } => write_length(request),
        Request::Sync { path } => path.len(),
        _ => 0,
    }
}

/// Roughly what an operation or an ACL entry takes beside its strings.
pub(super) const OVERHEAD_BYTES: usize = 16;

fn op_length(op: &Op) -> usize {
    let acl_length =
        |acl: &[Acl]| acl.iter().map(|entry| entry.identity.id.len() + OVERHEAD_BYTES).sum::<usize>();
    let strings = match op {
        Op::Create(create) | Op::CreateAll(create) => {
            create.path.len() + create.data.as_ref().map_or(0, Bytes::len) + acl_length(&create.acl)
        }
        Op::SetAcl { path, acl, .. } => path.len() + acl_length(acl),
        Op::SetData { path, data, .. } => path.len() + data.as_ref().map_or(0, Bytes::len),
        Op::Delete { path, .. }
        | Op::DeleteTree { path, .. }
        | Op::Check { path, .. }
        | Op::CheckAbsent { path } => path.len(),
        Op::Refused(_) => 0,
    };
    OVERHEAD_BYTES + strings
}

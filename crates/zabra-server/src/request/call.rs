//! A request as it arrived, and what answering it may cost.

use zabra_tree::Tree;
use zabra_types::{Read, Request, SessionId};
use zabra_wire::RequestError;

use crate::leases::lease::Cover;

/// The most weight of reads left for the apply loop, which can neither wait for a slow reader nor give way.
pub(crate) const MAX_DEFERRED: usize = 32;

/// A read of one znode weighs one, and so does a listing of this many names, or this many bytes of paths.
const NAMES_PER_WEIGHT: usize = 16_384;
const PATH_BYTES_PER_WEIGHT: usize = 1 << 20;

pub(crate) struct Call {
    pub(crate) xid: i32,
    pub(crate) request: Result<Request, RequestError>,
}

impl Call {
    /// Whether it may be started under a lease that gives `cover`.
    pub(crate) fn is_allowed_by(&self, cover: Cover) -> bool {
        match cover {
            Cover::Everything => true,
            Cover::AllButPings => !matches!(self.request, Ok(Request::Ping)),
            Cover::Nothing => false,
        }
    }

    /// Whether its time is bounded by the lengths of the request and the reply.
    pub(crate) fn is_quick(&self) -> bool {
        matches!(self.request, Ok(Request::Read(Read::Data { .. } | Read::Exists { .. }) | Request::Ping))
    }

    /// What it counts for against [`MAX_DEFERRED`], with the tree as it is now.
    pub(crate) fn weight(&self, tree: &Tree, session: SessionId) -> usize {
        let weigh = |read: &Read| match read {
            Read::Children { path, .. } => 1 + tree.child_count_at(path) / NAMES_PER_WEIGHT,
            Read::DescendantCount { .. } => 1 + tree.totals().znodes / NAMES_PER_WEIGHT,
            Read::Ephemerals { .. } => 1 + tree.ephemeral_path_bytes(session) / PATH_BYTES_PER_WEIGHT,
            _ => 1,
        };
        match &self.request {
            Ok(Request::Read(read)) => weigh(read),
            Ok(Request::MultiRead(reads)) => reads.iter().map(weigh).sum::<usize>().max(1),
            _ => 1,
        }
    }
}

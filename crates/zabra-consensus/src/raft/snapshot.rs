//! The whole replicated state, as it passes through openraft.

use zabra_proto::Head;
use zabra_store::Pages;

use crate::raft::convert::{Convert, or_default};
use crate::raft::types::{SnapshotMeta, StoredMembership, Types};

/// A whole replicated state, on its way to or from another member.
pub(crate) struct Image {
    pub(crate) head: Head,
    pub(crate) pages: Pages<'static>,
}

pub(crate) type Snapshot = openraft::type_config::alias::SnapshotOf<Types, Image>;

impl Image {
    pub(crate) fn into_snapshot(self) -> Snapshot {
        Snapshot { meta: meta_of(&self.head), snapshot: self }
    }
}

pub(crate) fn meta_of(head: &Head) -> SnapshotMeta {
    let last_membership =
        StoredMembership::new(Convert::from_proto(head.membership_id), or_default(head.membership.clone()));
    SnapshotMeta { last_log_id: Convert::from_proto(head.applied), last_membership }
}

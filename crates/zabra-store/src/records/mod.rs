//! The stored forms of the tree's types: transactions in log entries, znodes and sessions in pages.

mod commands;
mod entries;
mod pages;
mod replies;

use std::path::Path;

pub use commands::{Command, decode_commands, encode_command};
pub use entries::decode_entry;
pub use pages::{decode_tree, encode_tree, move_tree_to_epoch, version_of_tree};
use zabra_proto as proto;
pub use zabra_tree::{FIRST_VERSION, LATEST_VERSION, REVISION_VERSION, Version};
use zabra_types::{Acl, Permissions};

use crate::StoreError;

/// Why intact bytes do not make a transaction or a tree.
#[derive(Clone, Debug, thiserror::Error)]
pub enum RecordError {
    /// A newer release wrote them.
    #[error("the data has version {0}, and this release knows up to {LATEST_VERSION}; upgrade this member")]
    TooNew(Version),
    /// They hold this thing, in a kind that only a newer release can have written.
    #[error("{0} is of a kind that this release does not know; upgrade this member")]
    UnknownKind(&'static str),
    /// They are not what this release writes.
    #[error("{0}")]
    Invalid(String),
    /// They could not be read.
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl RecordError {
    /// The same error, for bytes that came from the file at `path`.
    pub fn in_file(self, path: &Path) -> StoreError {
        let path = path.to_owned();
        match self {
            Self::TooNew(version) => StoreError::TooNew { path, version, latest: LATEST_VERSION },
            Self::UnknownKind(subject) => StoreError::UnknownKind { path, subject },
            Self::Invalid(detail) => StoreError::Damaged { path, detail },
            Self::Store(error) => error,
        }
    }
}

fn invalid(detail: impl ToString) -> RecordError {
    RecordError::Invalid(detail.to_string())
}

/// The variant of a protobuf enum that has this number. `subject` names what it is the kind of.
fn known_kind<K: TryFrom<i32>>(number: i32, subject: &'static str) -> Result<K, RecordError> {
    K::try_from(number).map_err(|_| RecordError::UnknownKind(subject))
}

fn require_known(version: Version) -> Result<(), RecordError> {
    if version > LATEST_VERSION { Err(RecordError::TooNew(version)) } else { Ok(()) }
}

fn encode_acl(acl: impl IntoIterator<Item = Acl>) -> Vec<proto::AclEntry> {
    let entry = |Acl { permissions, identity }| proto::AclEntry {
        permissions: permissions.0,
        scheme: identity.scheme,
        id: identity.id,
    };
    acl.into_iter().map(entry).collect()
}

fn decode_acl(entries: Vec<proto::AclEntry>) -> Vec<Acl> {
    entries
        .into_iter()
        .map(|entry| Acl::new(Permissions(entry.permissions), entry.scheme, entry.id))
        .collect()
}

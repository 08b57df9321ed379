//! The stored forms of the tree's types: transactions in log entries, znodes and sessions in pages.

mod commands;
mod pages;
mod replies;

pub use commands::{Command, decode_commands, encode_command};
pub use pages::{decode_tree, encode_tree};
use zabra_proto as proto;
use zabra_types::{Acl, Permissions};

use crate::StoreError;

/// The rules by which this release applies transactions and reads pages.
const RULES_VERSION: u32 = 1;

/// Why intact bytes do not make a transaction or a tree.
#[derive(Clone, Debug, thiserror::Error)]
pub enum RecordError {
    /// A newer release wrote them.
    #[error("the data has version {0}, and this release knows up to {RULES_VERSION}; upgrade this member")]
    TooNew(u32),
    /// They are not what this release writes.
    #[error("{0}")]
    Invalid(String),
    /// They could not be read.
    #[error(transparent)]
    Store(#[from] StoreError),
}

fn invalid(detail: impl ToString) -> RecordError {
    RecordError::Invalid(detail.to_string())
}

fn require_known(version: u32) -> Result<(), RecordError> {
    if version > RULES_VERSION { Err(RecordError::TooNew(version)) } else { Ok(()) }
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

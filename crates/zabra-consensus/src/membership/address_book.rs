//! Remembers where the members of this member's ensemble are, outside its log.
//!
//! A member's own file may list only the members that there were at first. When its log is damaged or out of date, this
//! is how it finds the others.

use std::sync::Arc;

use parking_lot::Mutex;
use zabra_proto as proto;
use zabra_store::{Note, StoreError};

use crate::raft::node::RaftNode;
use crate::raft::types::{Membership, current_members};
use crate::transport::peers::Peers;

/// A note with a line for each member: its id, a space and its address.
pub(crate) struct AddressBook(Mutex<Note>);

impl AddressBook {
    pub(crate) fn new(note: Note) -> Self {
        Self(Mutex::new(note))
    }

    pub(crate) fn members(&self) -> Result<Vec<proto::Member>, StoreError> {
        let member = |line: &str| {
            let (id, address) = line.split_once(' ')?;
            Some(proto::Member {
                id: id.parse().ok()?,
                address: address.to_owned(),
                ..proto::Member::default()
            })
        };
        Ok(self.0.lock().read()?.unwrap_or_default().lines().filter_map(member).collect())
    }

    /// Replaces the addresses with those in `membership`, if it has any that are of use.
    pub(crate) fn update(&self, membership: &Membership) -> Result<(), StoreError> {
        let members = current_members(membership);
        let text: String =
            members.iter().map(|(_, member)| format!("{} {}\n", member.id, member.address)).collect();
        let note = self.0.lock();
        if members.len() > 1 && note.read()?.as_ref() != Some(&text) {
            note.write(&text)?;
        }
        Ok(())
    }

    /// Keeps the addresses up to date, here and in `peers`.
    pub(crate) async fn run(self: Arc<Self>, node: Arc<RaftNode>, peers: Arc<Peers>) {
        let mut membership = node.view().membership;
        loop {
            peers.follow(membership.membership());
            if let Err(error) = self.update(membership.membership()) {
                node.signals.alarm.raise(error);
            }
            membership = node.view_where(|view| view.membership != membership).await.membership;
        }
    }
}

//! Notices that this member's server lines have been edited, and remembers that until the edit has taken effect.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use openraft::async_runtime::WatchReceiver;
use parking_lot::Mutex;
use prost::Message;
use zabra_host::time::wall_clock_ms;
use zabra_proto::{self as proto, ServerLines};
use zabra_store::{Note, StoreError};

use crate::Member;
use crate::membership::edits::{Wish, differences, line_of, record_of, wishes};
use crate::membership::rules::{Records, records_of};
use crate::raft::node::RaftNode;
use crate::raft::types::StoredMembership;

pub(crate) struct OwnLines {
    node: Arc<RaftNode>,
    note: Note,
    /// Nothing until this member belongs to an ensemble.
    lines: Mutex<Option<ServerLines>>,
}

fn has_changed(id: u64, before: &Records, after: &Records) -> bool {
    record_of(before, id).map(Member::from_record) != record_of(after, id).map(Member::from_record)
}

fn forget_edits(lines: &mut ServerLines, is_over: impl Fn(u64) -> bool) {
    lines.settled.retain(|line| !is_over(line.id));
    lines.settled.extend(lines.current.iter().filter(|line| is_over(line.id)).cloned());
    lines.settled.sort_by_key(|line| line.id);
}

/// Forgets the edits that are over: those that the members match, and those for a member that has changed since `at_start`.
/// Either the edit has done that in another spelling, or an operator has decided otherwise.
fn settle(own: u64, lines: &mut ServerLines, at_start: &Records, records: &Records) {
    let had_edits = !wishes(own, lines, at_start).is_empty();
    let wished = wishes(own, lines, records).into_iter().map(|(id, _)| id);
    let open: Vec<u64> = wished.filter(|&id| !has_changed(id, at_start, records)).collect();
    forget_edits(lines, |id| !open.contains(&id));

    let mut ids = records.keys().copied().chain(lines.current.iter().map(|line| line.id));
    let is_in_force = ids.all(|id| {
        differences(line_of(&lines.current, id), record_of(records, id))
            .iter()
            .all(|&wish| wish == Wish::Move)
    });
    if is_in_force || (had_edits && open.is_empty()) {
        lines.are_untried = false;
    }
}

impl OwnLines {
    pub(crate) fn new(node: Arc<RaftNode>, note: Note) -> Self {
        Self { node, note, lines: Mutex::default() }
    }

    pub(crate) fn get(&self) -> Option<ServerLines> {
        self.lines.lock().clone()
    }

    /// In words, what to do about an edit that leaves too few voters to agree to it.
    pub(crate) fn advice(&self) -> Option<String> {
        let lines = self.get()?;
        let records = records_of(self.node.view().membership.membership());
        let own = self.node.identity.member_id;
        let is_kept = |id: u64| id == own || line_of(&lines.current, id).is_some();
        let voters = records.values().filter(|(_, record)| record.wants_vote()).map(|(_, record)| record.id);
        let (kept, removed): (Vec<u64>, Vec<u64>) = voters.partition(|&id| is_kept(id));
        let is_edited = self.node.signals.has_edited_lines.load(Ordering::Relaxed);
        let first =
            removed.first().filter(|_| kept.len() <= removed.len() && (is_edited || kept.len() == 1))?;
        Some(format!(
            "the server lines keep only {} of the ensemble's {} voters; while a majority is up, remove the others with `zabra member \
             remove {first}` and so on, or if they are gone for good, stop this member and run `zabra recover`",
            kept.len(),
            kept.len() + removed.len()
        ))
    }

    pub(crate) async fn run(self: Arc<Self>) {
        if let Err(error) = self.track().await {
            self.node.signals.alarm.raise(error);
        }
    }

    async fn track(&self) -> Result<(), StoreError> {
        let node = &self.node;
        let mut stored = self.read()?;
        let Some((mut membership, _)) = self.next_membership(&Arc::default()).await else { return Ok(()) };
        let at_start = records_of(membership.membership());
        let mut records = at_start.clone();
        let mut lines = self.first_lines(stored.clone(), &at_start);
        loop {
            settle(node.identity.member_id, &mut lines, &at_start, &records);
            if stored.replace(lines.clone()).as_ref() != Some(&lines) {
                self.note.write(&BASE64_STANDARD.encode(lines.encode_to_vec()))?;
            }
            *self.lines.lock() = Some(lines.clone());
            let is_edited = lines.current != lines.settled;
            if !node.signals.has_edited_lines.swap(is_edited, Ordering::Relaxed) && is_edited {
                let usual =
                    "the server lines have been edited, which takes effect once most voters run with them";
                tracing::warn!("{}", self.advice().as_deref().unwrap_or(usual));
            }

            let Some((next, seen_at_ms)) = self.next_membership(&membership).await else { return Ok(()) };
            membership = next;
            let before = std::mem::replace(&mut records, records_of(membership.membership()));
            let changed =
                before.keys().chain(records.keys()).filter(|&&id| has_changed(id, &before, &records));
            lines.changed_at_ms.extend(changed.map(|&id| (id, seen_at_ms)));
        }
    }

    /// Waits for a committed membership other than `known`, since an edit is forgotten only for a change that cannot be lost.
    /// Also gives the time of day at which the change arrived.
    async fn next_membership(&self, known: &Arc<StoredMembership>) -> Option<(Arc<StoredMembership>, i64)> {
        let mut metrics = self.node.raft.server_metrics();
        loop {
            self.node.view_where(|view| view.membership != *known).await;
            let seen_at_ms = wall_clock_ms();
            loop {
                let current = metrics.borrow_watched().clone();
                if current.committed_membership_config != *known {
                    return Some((current.committed_membership_config, seen_at_ms));
                }
                metrics.changed().await.ok()?;
                if metrics.borrow_watched().membership_config == *known {
                    break;
                }
            }
        }
    }

    /// A damaged note counts as none.
    fn read(&self) -> Result<Option<ServerLines>, StoreError> {
        let bytes = self.note.read()?.and_then(|text| BASE64_STANDARD.decode(text).ok());
        Ok(bytes.and_then(|bytes| ServerLines::decode(&bytes[..]).ok()))
    }

    fn first_lines(&self, stored: Option<ServerLines>, records: &Records) -> ServerLines {
        let config = &self.node.config;
        let standalone_line = config.standalone_line.iter().filter(|_| records.len() > 1);
        let mut current: Vec<proto::Member> =
            config.members.iter().chain(standalone_line).map(Member::to_record).collect();
        current.sort_by_key(|line| line.id);
        let has_stood_alone =
            records.len() == 1 && records.values().all(|(_, record)| record.address.is_empty());
        match stored {
            _ if has_stood_alone => ServerLines { current, ..ServerLines::default() },
            Some(ServerLines { settled, are_untried, changed_at_ms, .. }) => {
                let mut lines = ServerLines { current, settled, are_untried, ..ServerLines::default() };
                // The file may have been edited long before this start, and an operator has had the last word since.
                let written_at_ms = config.lines_written_at_ms.unwrap_or(i64::MAX);
                forget_edits(&mut lines, |id| changed_at_ms.get(&id) > Some(&written_at_ms));
                lines
            }
            None => {
                ServerLines { settled: current.clone(), current, are_untried: true, ..ServerLines::default() }
            }
        }
    }
}

//! Notices that this member's server lines have been edited, and remembers that until the edit has taken effect.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use openraft::async_runtime::WatchReceiver;
use parking_lot::Mutex;
use prost::Message;
use zabra_proto::{self as proto, ServerLines};
use zabra_store::{Note, StoreError};

use crate::Member;
use crate::membership::edits::{Wish, differences, line_of, record_of, wishes};
use crate::membership::rules::{Records, records_of};
use crate::raft::node::RaftNode;

pub(crate) struct OwnLines {
    node: Arc<RaftNode>,
    note: Note,
    /// Nothing until this member belongs to an ensemble.
    lines: Mutex<Option<ServerLines>>,
}

/// Forgets the edits that are over: those that the members match, and those for a member that has changed since `at_start`.
/// Either the edit has done that in another spelling, or an operator has decided otherwise.
fn settle(own: u64, lines: &mut ServerLines, at_start: &Records, records: &Records) {
    let had_edits = !wishes(own, lines, at_start).is_empty();
    let is_untouched = |id: &u64| {
        let member = |records| record_of(records, *id).map(Member::from_record);
        member(at_start) == member(records)
    };
    let open: Vec<u64> =
        wishes(own, lines, records).into_iter().map(|(id, _)| id).filter(is_untouched).collect();
    lines.settled.retain(|line| open.contains(&line.id));
    lines.settled.extend(lines.current.iter().filter(|line| !open.contains(&line.id)).cloned());
    lines.settled.sort_by_key(|line| line.id);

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
        let own = node.identity.member_id;
        let mut metrics = node.raft.server_metrics();
        let mut at_start = None;
        let mut stored = self.read()?;
        let mut seen = None;
        loop {
            // An edit is forgotten only for a change that cannot be lost.
            let committed = metrics.borrow_watched().committed_membership_config.clone();
            if committed.nodes().next().is_some()
                && seen.replace(*committed.log_id()) != Some(*committed.log_id())
            {
                let records = records_of(committed.membership());
                let at_start = at_start.get_or_insert_with(|| records.clone());
                let mut lines = self.get().unwrap_or_else(|| self.first_lines(stored.as_ref(), &records));
                settle(own, &mut lines, at_start, &records);
                if stored.as_ref() != Some(&lines) {
                    self.note.write(&BASE64_STANDARD.encode(lines.encode_to_vec()))?;
                }
                let is_edited = lines.current != lines.settled;
                let is_over = !is_edited && !lines.are_untried;
                stored = Some(lines.clone());
                *self.lines.lock() = Some(lines);
                if !node.signals.has_edited_lines.swap(is_edited, Ordering::Relaxed) && is_edited {
                    let usual = "the server lines have been edited, which takes effect once most voters run with them";
                    tracing::warn!("{}", self.advice().as_deref().unwrap_or(usual));
                }
                if is_over {
                    return Ok(());
                }
            }
            if metrics.changed().await.is_err() {
                return Ok(());
            }
        }
    }

    /// A damaged note counts as none.
    fn read(&self) -> Result<Option<ServerLines>, StoreError> {
        let bytes = self.note.read()?.and_then(|text| BASE64_STANDARD.decode(text).ok());
        Ok(bytes.and_then(|bytes| ServerLines::decode(&bytes[..]).ok()))
    }

    fn first_lines(&self, stored: Option<&ServerLines>, records: &Records) -> ServerLines {
        let config = &self.node.config;
        let standalone_line = config.standalone_line.iter().filter(|_| records.len() > 1);
        let mut current: Vec<proto::Member> =
            config.members.iter().chain(standalone_line).map(Member::to_record).collect();
        current.sort_by_key(|line| line.id);
        let has_stood_alone =
            records.len() == 1 && records.values().all(|(_, record)| record.address.is_empty());
        match stored {
            _ if has_stood_alone => ServerLines { current, ..ServerLines::default() },
            Some(stored) => ServerLines { current, ..stored.clone() },
            None => ServerLines { settled: current.clone(), current, are_untried: true },
        }
    }
}

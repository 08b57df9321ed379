//! Has a leader with a quorum confirm that this member is up to date, and renew sessions on the way.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use zabra_host::task;
use zabra_host::time::{Instant, sleep, timeout};
use zabra_proto::{RenewRequest, RenewResponse};

use crate::proposals::flow_control::{REPORT_INTERVAL, TOLERATED_LAG};
use crate::raft::capacity::limit_of;
use crate::raft::node::RaftNode;
use crate::raft::view::Leader;
use crate::transport::peers::{CALL_TIMEOUT, Lane, Peers};
use crate::{CallError, Unavailable};

/// A leader's word, backed by a quorum, that sessions live.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Renewal {
    /// The sessions that it did not renew.
    pub refused: Vec<i64>,
}

/// What the read barriers so far have shown of the leader.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Contact {
    /// When a leader with a quorum last confirmed this member.
    pub(crate) confirmed_at: Option<Instant>,
    /// What the leader last said that it had yet to commit. Writes of this member may be waiting behind that.
    pub(crate) leaders_backlog_bytes: u64,
}

pub(crate) struct ReadBarrier {
    node: Arc<RaftNode>,
    peers: Arc<Peers>,
    contact: Mutex<Contact>,
    /// The ids of the members that the leader last said were silent.
    pub(crate) silent_members: Mutex<Vec<u64>>,
    longest_wait: Mutex<Duration>,
    lag_reporter: tokio::sync::Mutex<()>,
}

impl ReadBarrier {
    pub(crate) fn new(node: Arc<RaftNode>, peers: Arc<Peers>) -> Self {
        Self {
            node,
            peers,
            contact: Mutex::default(),
            silent_members: Mutex::default(),
            longest_wait: Mutex::default(),
            lag_reporter: tokio::sync::Mutex::default(),
        }
    }

    pub(crate) fn contact(&self) -> Contact {
        *self.contact.lock()
    }

    /// The longest that anyone has waited at the barrier since this was last called.
    pub(crate) fn take_longest_wait(&self) -> Duration {
        std::mem::take(&mut self.longest_wait.lock())
    }

    /// Whether a leader with a quorum has lately confirmed this member.
    pub(crate) fn is_in_touch(&self) -> bool {
        self.contact().confirmed_at.is_some_and(|confirmed_at| confirmed_at.elapsed() < CALL_TIMEOUT)
    }

    /// Waits until this member has applied all that a leader with a quorum had committed when it was called.
    pub(crate) async fn pass(&self) -> Result<(), Unavailable> {
        self.renew(Vec::new()).await.map(drop)
    }

    /// Passes the barrier, and has the leader renew `sessions`.
    pub(crate) async fn renew(&self, sessions: Vec<i64>) -> Result<Renewal, Unavailable> {
        let view = self.node.view();
        let is_member = view.membership.get_node(&self.node.identity.raft_id).is_some();
        let leader =
            view.leader.filter(|_| is_member).ok_or_else(|| Unavailable("none is known".to_owned()))?;
        let asked_at = Instant::now();
        let outcome = tokio::select! {
            outcome = timeout(CALL_TIMEOUT, self.confirm_with(&leader, sessions)) => match outcome {
                Ok(answered) => answered.map_err(|error| Unavailable(error.to_string())),
                Err(_) => Err(Unavailable("it was not confirmed in time".to_owned())),
            },
            _ = self.node.view_where(|view| view.leader.as_ref() != Some(&leader)) => Err(Unavailable("it changed".to_owned())),
        };
        let mut longest_wait = self.longest_wait.lock();
        *longest_wait = asked_at.elapsed().max(*longest_wait);
        outcome
    }

    async fn confirm_with(&self, leader: &Leader, sessions: Vec<i64>) -> Result<Renewal, CallError> {
        let signals = &self.node.signals;
        let RenewResponse { refused, committed_index, digest, backlog_bytes, max_data_bytes, silent } =
            self.ask(leader, sessions).await?;
        self.contact.lock().leaders_backlog_bytes = backlog_bytes;
        *self.silent_members.lock() = silent;
        self.node.machine.limit_data(max_data_bytes.unwrap_or(u64::MAX).min(limit_of(self.node.capacity())));
        let needed_index = digest.map_or(committed_index, |digest| digest.index.max(committed_index));
        let mut applied_end = signals.applied_end.subscribe();
        tokio::select! {
            biased;
            _ = applied_end.wait_for(|&end| end > needed_index) => {}
            never = self.report_lag(leader) => match never {},
        }
        if let Some(digest) = digest {
            signals.digests.compare(digest);
        }
        if leader.raft_id == self.node.identity.raft_id && self.contact().confirmed_at.is_none() {
            self.compare_with_a_follower().await;
        }
        signals.digests.undisputed().await;
        if let Some(objection) = signals.objection() {
            return Err(CallError::Refused(objection));
        }
        self.contact.lock().confirmed_at = Some(Instant::now());
        Ok(Renewal { refused })
    }

    /// A member that leads as soon as it has started has compared the tree from its disk with nobody's yet.
    async fn compare_with_a_follower(&self) {
        let view = self.node.view();
        let digests = &self.node.signals.digests;
        let followers = view.membership.voter_ids().filter(|&voter| voter != self.node.identity.raft_id);
        let records = followers.filter_map(|voter| view.membership.get_node(&voter));
        let mut reports: FuturesUnordered<_> = records.map(|record| self.peers.describe(record)).collect();
        let compare = async {
            while let Some(report) = reports.next().await {
                let own_index = digests.latest().map(|digest| digest.index);
                let mut theirs = report.into_iter().flat_map(|report| report.digests).rev();
                if let Some(digest) = theirs.find(|digest| Some(digest.index) <= own_index) {
                    return digests.compare(digest);
                }
            }
        };
        _ = timeout(CALL_TIMEOUT / 4, compare).await;
    }

    async fn ask(&self, leader: &Leader, sessions: Vec<i64>) -> Result<RenewResponse, CallError> {
        let has_edited_lines = self.node.signals.has_edited_lines.load(Ordering::Relaxed);
        if leader.raft_id == self.node.identity.raft_id {
            if has_edited_lines {
                self.node.signals.edit_reported.notify_one();
            }
            return self.node.renew_as_leader(&sessions).await;
        }
        let request = RenewRequest {
            sessions,
            is_behind: false,
            has_edited_lines,
            digest: self.node.signals.digests.latest(),
            capacity: Some(self.node.capacity()),
        };
        self.peers.connect(leader.raft_id, &leader.record, Lane::Control).renew(request).await
    }

    /// Once the wait for applying has grown long, keeps telling the leader so. Only a voter with clients to keep may
    /// slow the others down, and the leader cannot get ahead of itself.
    async fn report_lag(&self, leader: &Leader) -> Infallible {
        let own = self.node.identity.raft_id;
        let mut applied_end = self.node.signals.applied_end.subscribe();
        sleep(TOLERATED_LAG).await;
        let is_voter = self.node.view().is_voter(own);
        let has_clients = || self.is_in_touch() && self.node.machine.summary().local_sessions > 0;
        let _sole_reporter = self.lag_reporter.lock().await;
        // A member that applies nothing at all would gain nothing from a slower leader.
        while applied_end.changed().await.is_ok() && is_voter && leader.raft_id != own && has_clients() {
            let report = self
                .peers
                .connect(leader.raft_id, &leader.record, Lane::Control)
                .renew(RenewRequest { is_behind: true, ..RenewRequest::default() });
            // The answer takes a quorum, and nothing depends on it.
            task::detach(report);
            sleep(REPORT_INTERVAL).await;
        }
        std::future::pending().await
    }
}

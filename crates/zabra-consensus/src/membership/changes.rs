//! Carries out an operator's requests: changes of members and of the leader. A change only edits the member records, and
//! `reconcile.rs` then moves the voters to match.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use openraft::async_runtime::WatchReceiver;
use zabra_host::time::{Instant, sleep, timeout};
use zabra_proto::admin_request::Kind;
use zabra_proto::{self as proto, AdminRequest, Leave, MemberChange, Transfer};
use zabra_store::records::REVISION_VERSION;

use crate::election::failover;
use crate::health::read_barrier::ReadBarrier;
use crate::health::status::Reporter;
use crate::membership::rules::{Attendance, Records, differences, edited, records_of, require_quorum};
use crate::membership::seats::{self, Standing};
use crate::raft::node::{RaftNode, is_caught_up};
use crate::raft::types::{RaftId, revision_of};
use crate::transport::peers::Peers;
use crate::{CallError, Member, Role, View};

/// How long a request may take, elections included.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);

const RETRY_DELAY: Duration = Duration::from_millis(50);

pub(crate) struct Changes {
    pub(crate) node: Arc<RaftNode>,
    pub(crate) peers: Arc<Peers>,
    pub(crate) barrier: Arc<ReadBarrier>,
    pub(crate) reporter: Arc<Reporter>,
    /// On the leader, held from reading the members until a change of them is committed.
    pub(crate) turn: tokio::sync::Mutex<()>,
}

impl Changes {
    /// Has the leader carry out `request`.
    pub(crate) async fn execute(&self, request: AdminRequest) -> Result<(), CallError> {
        if request.relayed {
            return self.carry_out(request).await;
        }
        let deadline = Instant::now() + REQUEST_TIMEOUT;
        let mut first_asked: Option<RaftId> = None;
        let mut may_have_succeeded = false;
        loop {
            let leader = self.node.view().leader;
            let asked = leader.as_ref().map(|leader| leader.raft_id);
            first_asked = first_asked.or(asked);
            // A slow hand-over has happened after all. Asking again could hand the leadership back.
            if request.kind == Some(Kind::Transfer(Transfer { to: None }))
                && asked.is_some()
                && asked != first_asked
            {
                return Ok(());
            }
            let relayed = AdminRequest { relayed: true, ..request.clone() };
            let attempt = async {
                match leader {
                    Some(leader) if leader.raft_id == self.node.identity.raft_id => {
                        self.carry_out(relayed).await
                    }
                    Some(leader) => self.relay(relayed, &leader.record).await,
                    None => Err(CallError::try_again("the ensemble has no leader")),
                }
            };
            match timeout(REQUEST_TIMEOUT, attempt).await {
                Ok(Err(error @ (CallError::TryAgain(_) | CallError::Interrupted(_))))
                    if Instant::now() < deadline =>
                {
                    may_have_succeeded |= matches!(error, CallError::Interrupted(_));
                    sleep(RETRY_DELAY).await
                }
                Ok(Err(CallError::Invalid(cause) | CallError::WrongVersion(cause))) if may_have_succeeded => {
                    return Err(CallError::Unanswered(format!(
                        "{cause}; an interrupted attempt may have succeeded"
                    )));
                }
                Ok(outcome) => return outcome,
                Err(_) => {
                    return Err(CallError::Unanswered(
                        "the ensemble has not confirmed it; it may still happen".to_owned(),
                    ));
                }
            }
        }
    }

    async fn relay(&self, request: AdminRequest, leader: &proto::Member) -> Result<(), CallError> {
        let is_conditional = matches!(
            &request.kind,
            Some(Kind::Change(change)) if change.expected_version.is_some() || change.removes_others
        );
        // The first release would not see the condition, and would carry out the rest.
        if is_conditional
            && self.peers.greet(leader).await.map_err(CallError::try_again)?.supported_version == 0
        {
            return Err(CallError::Invalid(format!(
                "the leader cannot check this change; upgrade member {}",
                leader.id
            )));
        }
        self.peers.execute(leader, request).await
    }

    /// On the leader.
    async fn carry_out(&self, request: AdminRequest) -> Result<(), CallError> {
        self.confirm_leadership().await?;
        let attendance = self.attendance(&request).await;
        match request.kind {
            Some(Kind::Change(change)) => self.change_members(change, None, &attendance).await,
            Some(Kind::Leave(leave)) => {
                self.change_members(MemberChange::default(), Some(leave), &attendance).await
            }
            Some(Kind::Transfer(Transfer { to })) => self.transfer(to, &attendance.working).await,
            None => Err(CallError::Invalid("this member does not know that request".to_owned())),
        }
    }

    async fn attendance(&self, request: &AdminRequest) -> Attendance {
        let named = match &request.kind {
            Some(Kind::Change(change)) => &change.set[..],
            _ => &[],
        };
        let records = records_of(self.node.view().membership.membership());
        let newcomers =
            named.iter().filter(|member| records.get(&member.id).is_none_or(|(_, it)| it.generation == 0));
        let greet = async |member: &proto::Member| {
            let peer_info = self.peers.greet_at(&member.address).await.ok()?;
            (peer_info.member_id == member.id).then_some(member.id)
        };
        let (status, waiting) = tokio::join!(self.reporter.cluster_status(), join_all(newcomers.map(greet)));
        let reports = status.members.iter().filter_map(|member| member.report.as_ref());
        let is_working = |report: &&proto::Report| {
            report.in_touch
                && records.get(&report.member_id).is_some_and(|(raft_id, _)| *raft_id == report.raft_id)
        };
        let working =
            reports.filter(is_working).map(|report| report.member_id).chain([self.node.identity.member_id]);
        Attendance { working: working.collect(), waiting: waiting.into_iter().flatten().collect() }
    }

    async fn confirm_leadership(&self) -> Result<(), CallError> {
        self.node
            .renew_as_leader(&[])
            .await
            .map(drop)
            .map_err(|_| CallError::try_again("the ensemble has no leader with a quorum"))
    }

    /// Hands the leadership to one of the `eligible` members that votes.
    async fn transfer(&self, to: Option<u64>, eligible: &[u64]) -> Result<(), CallError> {
        if to == Some(self.node.identity.member_id) {
            return Ok(());
        }
        let successor = self
            .successor(|id| eligible.contains(&id) && to.is_none_or(|to| to == id))
            .ok_or_else(|| match to {
                Some(id) => CallError::Invalid(format!("member {id} is not a voter that answers")),
                None => CallError::Invalid("no other voter answers".to_owned()),
            })?;
        let is_done = failover::transfer_to(&self.node, successor).await
            && to.is_none_or(|id| self.node.view().leader_id() == Some(id));
        if is_done { Ok(()) } else { Err(CallError::try_again("the chosen member did not take over")) }
    }

    /// Another voter whose member id `is_eligible`.
    fn successor(&self, is_eligible: impl Fn(u64) -> bool) -> Option<RaftId> {
        let view = self.node.view();
        let mut others = records_of(view.membership.membership())
            .into_iter()
            .filter(|(id, _)| *id != self.node.identity.member_id);
        others
            .find(|(id, (raft_id, _))| view.is_voter(*raft_id) && is_eligible(*id))
            .map(|(_, (raft_id, _))| raft_id)
    }

    /// Takes a member out of `records`. Where the ensemble chooses its voters, an observer gets that member's vote at once.
    fn let_leave(
        &self,
        records: &mut Records,
        leave: Leave,
        attendance: &Attendance,
    ) -> Result<(), CallError> {
        let voters = |records: &Records| records.values().filter(|(_, record)| record.wants_vote()).count();
        let voters_before = voters(records);
        let Some((_, record)) = records.get_mut(&leave.member_id) else { return Ok(()) };
        record.leaving = true;
        if let Some(policy) = self.node.config.voter_policy {
            let metrics = self.node.raft.metrics().borrow_watched().clone();
            let is_fit = |(id, (raft_id, _)): &(&u64, &(RaftId, _))| {
                attendance.working.contains(id) && is_caught_up(&metrics, *raft_id)
            };
            let fit: Vec<u64> = records.iter().filter(is_fit).map(|(&id, _)| id).collect();
            let standing =
                |id| Standing { unfit_for: (!fit.contains(&id)).then_some(Duration::ZERO), silent_for: None };
            seats::assign(records, policy, self.node.identity.member_id, standing);
        }
        if leave.only_if_spare && voters(records) < voters_before {
            return Err(CallError::NoQuorum("no observer can take its vote".to_owned()));
        }
        Ok(())
    }

    /// Commits the member records that `change` and `leave` edit, and returns them.
    async fn edit_records(
        &self,
        change: MemberChange,
        leave: Option<Leave>,
        attendance: &Attendance,
    ) -> Result<BTreeMap<RaftId, proto::Member>, CallError> {
        let node = &self.node;
        let _turn = self.turn.lock().await;
        self.confirm_leadership().await?;
        let membership = node.raft.server_metrics().borrow_watched().membership_config.clone();
        if membership.log_id().is_some_and(|id| id.index >= node.applied_end()) {
            return Err(CallError::try_again("another change of members is under way"));
        }
        let version = node.machine.config_version();
        if let Some(expected) = change.expected_version.filter(|&expected| expected != version) {
            return Err(CallError::WrongVersion(format!(
                "the members are at version {version:x}, not {expected:x}"
            )));
        }
        let before = records_of(membership.membership());
        let mut after = edited(before.clone(), change.clone(), node.ensemble())?;
        if let Some(leave) = leave {
            self.let_leave(&mut after, leave, attendance)?;
        }
        let votes = |raft_id: &RaftId| membership.voter_ids().any(|voter| voter == *raft_id);
        require_quorum(&before, &after, &change, votes, attendance)?;

        let keeps_vote = |id: u64| after.get(&id).is_some_and(|(_, record)| record.wants_vote());
        // If no other voter stays, the reconciler hands over once a new one has caught up.
        if !keeps_vote(node.identity.member_id)
            && let Some(successor) = self.successor(|id| keeps_vote(id) && attendance.working.contains(&id))
        {
            failover::transfer_to(node, successor).await;
            return Err(CallError::try_again("the leader is leaving"));
        }
        let lines = |records: &Records| -> Vec<Member> {
            records.values().filter(|(_, it)| !it.leaving).map(|(_, it)| Member::from_record(it)).collect()
        };
        if change.is_reconfig
            && lines(&before) == lines(&after)
            && node.machine.summary().version >= REVISION_VERSION
            && let Some((_, own)) = after.get_mut(&node.identity.member_id)
        {
            own.revision = revision_of(membership.membership()) + 1;
        }
        let edits = differences(&before, &after);
        if !edits.is_empty() {
            node.set_records(&membership, edits.clone()).await?;
            node.view_where(|view| view.membership.log_id() > membership.log_id()).await;
        }
        Ok(edits)
    }

    async fn change_members(
        &self,
        change: MemberChange,
        leave: Option<Leave>,
        attendance: &Attendance,
    ) -> Result<(), CallError> {
        if self.node.config.is_single()
            && !self.node.view().has_peers()
            && !(change.add.is_empty() && change.set.is_empty())
        {
            let advice =
                "a single node has no peer port; give it a server line and standaloneEnabled=false first";
            return Err(CallError::Invalid(advice.to_owned()));
        }
        let edits = self.edit_records(change, leave, attendance).await?;
        // Waits for all that does not depend on a member yet to start.
        let is_settled = |view: &View| {
            view.membership.get_joint_config().len() == 1
                && view.membership.nodes().all(|(_, member)| !member.leaving)
                && edits.iter().all(|(raft_id, record)| match view.membership.get_node(raft_id) {
                    // A later change has the last word.
                    current if current != Some(record) => true,
                    _ if view.is_voter(*raft_id) => !record.observer,
                    _ => record.observer || !attendance.working.contains(&record.id),
                })
        };
        let view = self.node.view_where(|view| view.role != Role::Leader || is_settled(view)).await;
        if view.role != Role::Leader {
            return self.await_next_leader().await;
        }
        self.barrier.pass().await.map_err(|error| CallError::Unanswered(error.to_string()))
    }

    /// Waits until whoever leads now has finished removing members. This member may be one of them, and would never hear of it.
    fn await_next_leader(&self) -> BoxFuture<'_, Result<(), CallError>> {
        let nothing = AdminRequest { kind: Some(Kind::Change(MemberChange::default())), relayed: false };
        self.execute(nothing)
            .map(|outcome| outcome.map_err(|error| CallError::Unanswered(error.to_string())))
            .boxed()
    }
}

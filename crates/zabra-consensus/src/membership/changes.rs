//! Carries out an operator's requests: changes of members and of the leader. A change only edits the member records, and
//! `reconcile.rs` then moves the voters to match.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::errors::{ClientWriteError, RaftError};
use openraft::{ChangeMembers, Precondition};
use zabra_host::time::{Instant, sleep, timeout};
use zabra_proto::admin_request::Kind;
use zabra_proto::{self as proto, AdminRequest, Transfer};

use crate::election::failover;
use crate::health::read_barrier::ReadBarrier;
use crate::health::status::Reporter;
use crate::membership::rules::{Records, edited, require_quorum};
use crate::raft::node::RaftNode;
use crate::raft::types::{RaftId, current_members};
use crate::transport::peers::Peers;
use crate::{CallError, View};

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
        let status = self.reporter.cluster_status().await;
        let working = status
            .members
            .iter()
            .filter_map(|member| member.report.as_ref().filter(|report| report.in_touch));
        let mut working: Vec<RaftId> = working.map(|report| report.raft_id).collect();
        working.push(self.node.identity.raft_id);
        match request.kind {
            Some(Kind::Change(change)) => self.change_members(change, &working).await,
            Some(Kind::Transfer(Transfer { to })) => self.transfer(to, &working).await,
            None => Err(CallError::Invalid("this member does not know that request".to_owned())),
        }
    }

    async fn confirm_leadership(&self) -> Result<(), CallError> {
        self.node
            .renew_as_leader(&[])
            .await
            .map(drop)
            .map_err(|_| CallError::try_again("the ensemble has no leader with a quorum"))
    }

    async fn transfer(&self, to: Option<u64>, working: &[RaftId]) -> Result<(), CallError> {
        let view = self.node.view();
        if to == Some(self.node.identity.member_id) {
            return Ok(());
        }
        let is_wanted =
            |voter: &RaftId| view.membership.get_node(voter).is_some_and(|m| to.is_none_or(|id| id == m.id));
        let mut candidates = view
            .membership
            .voter_ids()
            .filter(|&voter| voter != self.node.identity.raft_id)
            .filter(is_wanted);
        let successor = candidates.find(|voter| working.contains(voter)).ok_or_else(|| match to {
            Some(id) => CallError::Invalid(format!("member {id} is not a voter that answers")),
            None => CallError::Invalid("no other voter answers".to_owned()),
        })?;
        let is_done = failover::transfer_to(&self.node, successor).await
            && to.is_none_or(|id| self.node.view().leader_id() == Some(id));
        if is_done { Ok(()) } else { Err(CallError::try_again("the chosen member did not take over")) }
    }

    /// Commits the member records that `change` edits, and returns them.
    ///
    /// The entry is appended only if the last membership in the log is still the one that was checked here. So each
    /// check holds at the change's own place in the log, whoever else changes the members and whoever leads.
    async fn edit_records(
        &self,
        change: proto::MemberChange,
        working: &[RaftId],
    ) -> Result<BTreeMap<RaftId, proto::Member>, CallError> {
        let _turn = self.turn.lock().await;
        self.confirm_leadership().await?;
        let membership = self.node.raft.server_metrics().borrow_watched().membership_config.clone();
        let last_membership_log_id = *membership.log_id();
        if last_membership_log_id.is_some_and(|id| id.index >= self.node.applied_end()) {
            return Err(CallError::try_again("another change of members is under way"));
        }
        let version = self.node.machine.config_version();
        if let Some(expected) = change.expected_version.filter(|&expected| expected != version) {
            return Err(CallError::WrongVersion(format!(
                "the members are at version {version:x}, not {expected:x}"
            )));
        }
        let current = current_members(membership.membership());
        let before: Records =
            current.into_iter().map(|(raft_id, record)| (record.id, (raft_id, record.clone()))).collect();
        let after = edited(before.clone(), change, self.node.ensemble())?;
        let votes = |raft_id: &RaftId| membership.voter_ids().any(|voter| voter == *raft_id);
        require_quorum(&before, &after, votes, working)?;
        if after.get(&self.node.identity.member_id).is_none_or(|(_, own)| !own.wants_vote()) {
            self.transfer(None, working).await?;
            return Err(CallError::try_again("the leader is leaving"));
        }
        let edits = after.iter().filter(|(id, record)| before.get(id) != Some(record));
        let edits: BTreeMap<RaftId, proto::Member> = edits.map(|(_, record)| record.clone()).collect();
        if edits.is_empty() {
            return Ok(edits);
        }
        let unchanged = Precondition::LastMembershipLogId { last_membership_log_id };
        match self
            .node
            .raft
            .change_membership_if(ChangeMembers::SetNodes(edits.clone()), true, [unchanged])
            .await
        {
            Ok(_) => Ok(edits),
            Err(RaftError::APIError(
                refusal @ (ClientWriteError::ChangeMembershipError(_)
                | ClientWriteError::PreconditionFailed(_)),
            )) => Err(CallError::try_again(refusal.to_string())),
            Err(error) => Err(CallError::Interrupted(error.to_string())),
        }
    }

    async fn change_members(&self, change: proto::MemberChange, working: &[RaftId]) -> Result<(), CallError> {
        if self.node.config.members.is_empty() {
            return Err(CallError::Invalid(
                "a single node has no peer port; list it in a server line first".to_owned(),
            ));
        }
        let edits = self.edit_records(change, working).await?;
        // Waits for all that does not depend on a member yet to start.
        let is_settled = |view: &View| {
            view.membership.get_joint_config().len() == 1
                && edits.iter().all(|(raft_id, record)| match view.is_voter(*raft_id) {
                    _ if record.leaving => view.membership.nodes().all(|(_, member)| member.id != record.id),
                    true => !record.observer,
                    false => record.observer || !working.contains(raft_id),
                })
        };
        self.node.view_where(is_settled).await;
        self.barrier.pass().await.map_err(|error| CallError::Unanswered(error.to_string()))
    }
}

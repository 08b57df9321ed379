//! An operator's orders: changes of members and of the leader. A change only edits the member records; the
//! reconciler then moves the voters to match.

use std::collections::BTreeMap;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::errors::{ClientWriteError, RaftError};
use openraft::{ChangeMembers, Precondition};
use zabra_host::time::{Instant, sleep, timeout};
use zabra_proto::instruction::Kind;
use zabra_proto::{self as proto, Instruction, Transfer};

use crate::call_error::CallError;
use crate::election::failover;
use crate::membership::rules::{Records, edited, require_quorum};
use crate::raft::{RaftId, current_members};
use crate::{Consensus, Member, View};

/// How long an order may take, elections included.
const ORDER_TIMEOUT: Duration = Duration::from_secs(15);

const RETRY_DELAY: Duration = Duration::from_millis(50);

/// What an operator wants done.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AdminRequest {
    /// Makes room for a new member. It votes, unless it is an observer, once it has caught up.
    Add(Member),
    /// Lets an observer vote.
    Promote(u64),
    /// Adds or changes some members and removes others.
    Change(MemberChange),
    /// Hands the leadership to this member, or to any other voter that is up.
    Transfer(Option<u64>),
}

/// A change of several members at once.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MemberChange {
    /// The members to add, or to change to match.
    pub set: Vec<Member>,
    /// The ids of the members to remove.
    pub remove: Vec<u64>,
    /// Whether to remove every member that is not in `set`, as they are at the change's place in the log.
    pub removes_others: bool,
    /// The [version](crate::Machine::config_version) that the members must have at that place.
    pub expected_version: Option<i64>,
}

/// Why an [`AdminRequest`] was not carried out.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AdminRequestError {
    /// It makes no sense. Nothing changed.
    #[error("{0}")]
    Invalid(String),
    /// It would leave too few working voters. Nothing changed.
    #[error("{0}")]
    NoQuorum(String),
    /// The members are not at the expected version. Nothing changed.
    #[error("{0}")]
    WrongVersion(String),
    /// No answer came. It may have been carried out.
    #[error("{0}")]
    Unanswered(String),
}

impl AdminRequest {
    pub(crate) fn into_instruction(self) -> Instruction {
        let (mut change, records) = (proto::MemberChange::default(), |members: &[Member]| {
            members.iter().map(Member::to_record).collect()
        });
        match self {
            Self::Add(member) => change.add = records(&[member]),
            Self::Promote(id) => change.promote = vec![id],
            Self::Change(MemberChange { set, remove, removes_others, expected_version }) => {
                change = proto::MemberChange {
                    set: records(&set),
                    remove,
                    removes_others,
                    expected_version,
                    ..change
                };
            }
            Self::Transfer(to) => {
                return Instruction { kind: Some(Kind::Transfer(Transfer { to })), relayed: false };
            }
        }
        Instruction { kind: Some(Kind::Change(change)), relayed: false }
    }
}

impl AdminRequestError {
    pub(crate) fn of(error: impl Into<CallError>) -> Self {
        match error.into() {
            CallError::Invalid(cause) => Self::Invalid(cause),
            CallError::NoQuorum(cause) => Self::NoQuorum(cause),
            CallError::WrongVersion(cause) => Self::WrongVersion(cause),
            other => Self::Unanswered(other.to_string()),
        }
    }
}

fn ask_again(cause: impl Into<String>) -> CallError {
    CallError::TryAgain(cause.into())
}

impl Consensus {
    /// Has the leader carry out `order`.
    pub async fn order(&self, order: AdminRequest) -> Result<(), AdminRequestError> {
        self.instruct(order.into_instruction()).await.map_err(AdminRequestError::of)
    }

    pub(crate) async fn instruct(&self, instruction: Instruction) -> Result<(), CallError> {
        if instruction.relayed {
            return self.carry_out(instruction).await;
        }
        let deadline = Instant::now() + ORDER_TIMEOUT;
        let mut first_asked: Option<RaftId> = None;
        let mut may_have_succeeded = false;
        loop {
            let leader = self.view().borrow().leader.clone();
            let asked = leader.as_ref().map(|leader| leader.raft_id);
            first_asked = first_asked.or(asked);
            // A slow hand-over has happened after all. Asking again could hand the leadership back.
            if instruction.kind == Some(Kind::Transfer(Transfer { to: None }))
                && asked.is_some()
                && asked != first_asked
            {
                return Ok(());
            }
            let relayed = Instruction { relayed: true, ..instruction.clone() };
            let attempt = async {
                match leader {
                    Some(leader) if leader.raft_id == self.identity.raft_id => self.carry_out(relayed).await,
                    Some(leader) => self.relay(relayed, &leader.record).await,
                    None => Err(ask_again("the ensemble has no leader")),
                }
            };
            match timeout(ORDER_TIMEOUT, attempt).await {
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

    async fn relay(&self, instruction: Instruction, leader: &proto::Member) -> Result<(), CallError> {
        let is_conditional = matches!(
            &instruction.kind,
            Some(Kind::Change(change)) if change.expected_version.is_some() || change.removes_others
        );
        // The first release would not see the condition, and would carry out the rest.
        if is_conditional && self.peers.greet(leader).await.map_err(ask_again)?.supported_version == 0 {
            return Err(CallError::Invalid(format!(
                "the leader cannot check this change; upgrade member {}",
                leader.id
            )));
        }
        self.peers.order(leader, instruction).await
    }

    /// On the leader.
    async fn carry_out(&self, instruction: Instruction) -> Result<(), CallError> {
        self.confirm_leadership().await?;
        let survey = self.survey().await;
        let working = survey
            .members
            .iter()
            .filter_map(|standing| standing.report.as_ref().filter(|report| report.in_touch));
        let mut working: Vec<RaftId> = working.map(|report| report.raft_id).collect();
        working.push(self.identity.raft_id);
        match instruction.kind {
            Some(Kind::Change(change)) => self.change_members(change, &working).await,
            Some(Kind::Transfer(Transfer { to })) => self.transfer(to, &working).await,
            None => Err(CallError::Invalid("this member does not know that order".to_owned())),
        }
    }

    async fn confirm_leadership(&self) -> Result<(), CallError> {
        self.renew_as_leader(&[])
            .await
            .map(drop)
            .map_err(|_| ask_again("the ensemble has no leader with a quorum"))
    }

    async fn transfer(&self, to: Option<u64>, working: &[RaftId]) -> Result<(), CallError> {
        let view = self.view().borrow().clone();
        if to == Some(self.identity.member_id) {
            return Ok(());
        }
        let is_wanted =
            |voter: &RaftId| view.membership.get_node(voter).is_some_and(|m| to.is_none_or(|id| id == m.id));
        let mut candidates =
            view.membership.voter_ids().filter(|&voter| voter != self.identity.raft_id).filter(is_wanted);
        let successor = candidates.find(|voter| working.contains(voter)).ok_or_else(|| match to {
            Some(id) => CallError::Invalid(format!("member {id} is not a voter that answers")),
            None => CallError::Invalid("no other voter answers".to_owned()),
        })?;
        let is_done = failover::transfer_to(self, successor).await
            && to.is_none_or(|id| self.view().borrow().leader_id() == Some(id));
        if is_done { Ok(()) } else { Err(ask_again("the chosen member did not take over")) }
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
        let _turn = self.member_changes.lock().await;
        self.confirm_leadership().await?;
        let membership = self.raft.server_metrics().borrow_watched().membership_config.clone();
        let last_membership_log_id = *membership.log_id();
        if last_membership_log_id.is_some_and(|id| id.index >= *self.signals.applied_end.borrow()) {
            return Err(ask_again("another change of members is under way"));
        }
        let version = self.machine.config_version();
        if let Some(expected) = change.expected_version.filter(|&expected| expected != version) {
            return Err(CallError::WrongVersion(format!(
                "the members are at version {version:x}, not {expected:x}"
            )));
        }
        let current = current_members(membership.membership());
        let before: Records =
            current.into_iter().map(|(raft_id, record)| (record.id, (raft_id, record.clone()))).collect();
        let after = edited(before.clone(), change, self.ensemble())?;
        let votes = |raft_id: &RaftId| membership.voter_ids().any(|voter| voter == *raft_id);
        require_quorum(&before, &after, votes, working)?;
        if after.get(&self.identity.member_id).is_none_or(|(_, own)| !own.wants_vote()) {
            self.transfer(None, working).await?;
            return Err(ask_again("the leader is leaving"));
        }
        let edits = after.iter().filter(|(id, record)| before.get(id) != Some(record));
        let edits: BTreeMap<RaftId, proto::Member> = edits.map(|(_, record)| record.clone()).collect();
        if edits.is_empty() {
            return Ok(edits);
        }
        let unchanged = Precondition::LastMembershipLogId { last_membership_log_id };
        match self.raft.change_membership_if(ChangeMembers::SetNodes(edits.clone()), true, [unchanged]).await
        {
            Ok(_) => Ok(edits),
            Err(RaftError::APIError(
                refusal @ (ClientWriteError::ChangeMembershipError(_)
                | ClientWriteError::PreconditionFailed(_)),
            )) => Err(ask_again(refusal.to_string())),
            Err(error) => Err(CallError::Interrupted(error.to_string())),
        }
    }

    async fn change_members(&self, change: proto::MemberChange, working: &[RaftId]) -> Result<(), CallError> {
        if self.peers.configured.is_empty() {
            return Err(CallError::Invalid(
                "a single node has no peer port; list it in a server line first".to_owned(),
            ));
        }
        let edits = self.edit_records(change, working).await?;
        // Waits for all that does not depend on a member yet to start.
        let is_settled = |view: &View| {
            view.membership.get_joint_config().len() == 1
                && edits.iter().all(|(raft_id, record)| {
                    match view.membership.voter_ids().any(|voter| voter == *raft_id) {
                        _ if record.leaving => {
                            view.membership.nodes().all(|(_, member)| member.id != record.id)
                        }
                        true => !record.observer,
                        false => record.observer || !working.contains(raft_id),
                    }
                })
        };
        _ = self.view().wait_for(is_settled).await;
        self.read_barrier().await.map_err(|error| CallError::Unanswered(error.to_string()))
    }
}

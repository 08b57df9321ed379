//! Which part of this member answers each call from another member or from an operator.

use std::sync::Arc;

use futures_util::Stream;
use zabra_host::time::Instant;
use zabra_proto as proto;

use crate::election::loyalty::Loyalty;
use crate::forwarding::Forwarder;
use crate::health::read_barrier::ReadBarrier;
use crate::health::rollback::RollbackCheck;
use crate::health::status::Reporter;
use crate::membership::bootstrap::Bootstrap;
use crate::membership::changes::Changes;
use crate::membership::joining;
use crate::membership::replicas::Replicas;
use crate::raft::convert::Convert;
use crate::raft::node::RaftNode;
use crate::raft::snapshot::Image;
use crate::transport::callee::Callee;
use crate::transport::peers::Peers;
use crate::{CallError, Failure};

/// The parts of a running member that others call on.
pub(crate) struct Parts {
    pub(crate) node: Arc<RaftNode>,
    pub(crate) peers: Arc<Peers>,
    pub(crate) barrier: Arc<ReadBarrier>,
    pub(crate) reporter: Arc<Reporter>,
    pub(crate) rollback: Arc<RollbackCheck>,
    pub(crate) loyalty: Arc<Loyalty>,
    pub(crate) forwarder: Arc<Forwarder>,
    pub(crate) bootstrap: Arc<Bootstrap>,
    pub(crate) changes: Arc<Changes>,
}

impl Callee for Parts {
    fn node(&self) -> &RaftNode {
        &self.node
    }

    fn check_append(&self, request: &proto::AppendRequest) -> Result<(), Failure> {
        if request.vote.is_some_and(|vote| vote.term >= self.node.view.borrow().term) {
            self.loyalty.hear_leader();
        }
        self.rollback.check_acknowledged(request.acknowledged)
    }

    async fn check_vote(&self, request: &proto::VoteRequest) -> Result<(), CallError> {
        if !self.node.signals.vote_gate.supports(Convert::from_proto(request.last_log_id)).await {
            return Err(CallError::refused("it has just started, and another voter may have a better log"));
        }
        if request.pre_vote && self.loyalty.stands_by_leader(self.node.config.leader_lease()) {
            return Err(CallError::refused("it has a leader"));
        }
        Ok(())
    }

    fn note_transfer(&self) {
        self.loyalty.forget_leader();
    }

    async fn forward(&self, batches: impl Stream<Item = proto::Batch> + Send) -> Result<(), CallError> {
        self.forwarder.append(batches).await
    }

    async fn renew(&self, request: proto::RenewRequest) -> Result<proto::RenewResponse, CallError> {
        if let Some(digest) = request.digest {
            self.node.signals.digests.compare(digest);
        }
        if let Some(capacity) = request.capacity {
            self.node.capacities.record(capacity, Instant::now());
        }
        if request.has_edited_lines {
            self.node.signals.edit_reported.notify_one();
        }
        if request.is_behind {
            self.forwarder.flow_control.slow_down(Instant::now());
        }
        self.node.renew_as_leader(&request.sessions).await
    }

    fn peer_info(&self) -> proto::PeerInfo {
        self.bootstrap.peer_info()
    }

    async fn join(&self, request: proto::JoinRequest) -> Result<(), CallError> {
        joining::admit(&self.node, &self.peers, request).await
    }

    fn claim(&self, claim: proto::ClaimRequest) -> Result<(), Failure> {
        if let Err(failure) = self.rollback.check_claim(&claim) {
            self.node.signals.alarm.raise(failure);
        }
        self.bootstrap.claims.receive(claim)
    }

    fn pledge(&self, request: proto::PledgeRequest) -> Result<(), String> {
        self.bootstrap.replicas.as_ref().ok_or("it does not discover its peers")?.pledge(&request)
    }

    fn expected_ensemble(&self) -> Option<u64> {
        self.bootstrap.replicas.as_ref().map(Replicas::expected_ensemble)
    }

    fn open_seed(&self) -> Result<Image, Failure> {
        self.bootstrap.open_seed()
    }

    async fn execute(&self, request: proto::AdminRequest) -> Result<(), CallError> {
        self.changes.execute(request).await
    }

    async fn back_up(&self) -> Result<Image, CallError> {
        self.barrier.pass().await.map_err(CallError::refused)?;
        let current = self.node.raft.get_snapshot().await.map_err(CallError::refused)?;
        Ok(current.ok_or_else(|| CallError::refused("it has no data"))?.snapshot)
    }

    fn report(&self) -> proto::Report {
        self.reporter.report()
    }
}

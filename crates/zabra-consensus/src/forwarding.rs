//! Gets the proposal queue's batches into the leader's log: a member's half, which sends them, and the leader's.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use futures_util::{Stream, StreamExt};
use openraft::impls::ProgressResponder;
use zabra_host::time::{sleep, wall_clock_ms};
use zabra_proto::{Batch, MemberIdentity};

use crate::election::failover;
use crate::election::loyalty::Loyalty;
use crate::membership::upgrade;
use crate::proposals::flow_control::FlowControl;
use crate::raft::node::RaftNode;
use crate::raft::view::Leader;
use crate::transport::peers::{Lane, Peers};
use crate::{CallError, ProposalQueue};

/// The pause before trying the same leader again.
const RETRY_DELAY: Duration = Duration::from_millis(20);

pub(crate) struct Forwarder {
    pub(crate) node: Arc<RaftNode>,
    pub(crate) peers: Arc<Peers>,
    pub(crate) proposals: Arc<ProposalQueue>,
    pub(crate) flow_control: Arc<FlowControl>,
}

impl Forwarder {
    /// Sends every unapplied batch to whoever leads, and starts over whenever that may have lost one.
    pub(crate) async fn run(self: Arc<Self>, loyalty: Arc<Loyalty>) {
        let mut view = self.node.view.subscribe();
        let mut last_refusal = String::new();
        loop {
            // A batch is dropped unless its origin is a member, so a change of members is a reason to re-send.
            let leader = view.borrow_and_update().leader.clone();
            let attempt = async {
                let Some(leader) = leader else { return std::future::pending().await };
                if let Err(error) = self.forward_to(&leader).await {
                    tracing::debug!(leader = leader.record.id, "forwarding stopped: {error}");
                    if let CallError::Invalid(cause) = error
                        && cause != last_refusal
                    {
                        tracing::warn!("the leader refuses this member's writes: {cause}");
                        last_refusal = cause;
                    }
                    failover::replace_if_gone(&self.node, &self.peers, &loyalty, &leader).await;
                }
                sleep(RETRY_DELAY).await;
            };
            tokio::select! {
                () = attempt => {}
                _ = view.changed() => {}
            }
        }
    }

    async fn forward_to(&self, leader: &Leader) -> Result<(), CallError> {
        let MemberIdentity { raft_id: origin, incarnation, .. } = self.node.identity;
        let batches = self.proposals.clone().batches();
        let batches = batches.map(move |(sequence, commands)| Batch {
            origin,
            incarnation,
            sequence,
            time_ms: 0,
            commands,
        });
        if leader.raft_id == origin {
            return self.append(batches).await;
        }
        self.peers.connect(leader.raft_id, &leader.record, Lane::Bulk).forward(batches).await
    }

    /// On the leader: stamps batches and appends them in order, until one fails.
    pub(crate) async fn append(&self, batches: impl Stream<Item = Batch>) -> Result<(), CallError> {
        let Self { node, flow_control, .. } = self;
        let admit = |batch: Batch| async move {
            // The followers can commit without this member's disk, so the window does not limit what waits for that.
            node.until_disk_has_room().await;
            (flow_control.admit(batch.commands.len()).await, batch)
        };
        let mut batches = pin!(batches.then(admit));
        let mut unsettled = VecDeque::new();
        loop {
            tokio::select! {
                batch = batches.next() => {
                    let Some((room, batch)) = batch else { return Ok(()) };
                    if batch.origin != node.identity.raft_id {
                        upgrade::check_forwarded(&*node.machine, &batch).map_err(CallError::Invalid)?;
                    }
                    let (responder, outcome) = ProgressResponder::complete_only();
                    let write = node.raft.write(Batch { time_ms: wall_clock_ms(), ..batch }).responder(responder);
                    write.await.map_err(CallError::refused)?;
                    unsettled.push_back((outcome, room));
                }
                Some(outcome) = OptionFuture::from(unsettled.front_mut().map(|(outcome, _)| outcome)) => {
                    outcome.map_err(CallError::refused)?.map_err(CallError::refused)?;
                    unsettled.pop_front();
                }
            }
        }
    }
}

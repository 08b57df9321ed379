//! What the transport needs of the member whose calls it carries.

use futures_util::Stream;
use zabra_proto as proto;

use crate::raft::node::RaftNode;
use crate::raft::snapshot::Image;
use crate::{CallError, Failure};

/// The answers to other members and to operators. Raft's own calls go to the [node](Self::node), once they are checked here.
pub(crate) trait Callee: Send + Sync + 'static {
    fn node(&self) -> &RaftNode;

    /// A failure stops this member.
    fn check_append(&self, request: &proto::AppendRequest) -> Result<(), Failure>;

    fn check_vote(&self, request: &proto::VoteRequest) -> impl Future<Output = Result<(), CallError>> + Send;

    /// The leader is handing over.
    fn note_transfer(&self);

    fn forward(
        &self,
        batches: impl Stream<Item = proto::Batch> + Send,
    ) -> impl Future<Output = Result<(), CallError>> + Send;

    fn renew(
        &self,
        request: proto::RenewRequest,
    ) -> impl Future<Output = Result<proto::RenewResponse, CallError>> + Send;

    fn peer_info(&self) -> proto::PeerInfo;

    fn join(&self, request: proto::JoinRequest) -> impl Future<Output = Result<(), CallError>> + Send;

    fn claim(&self, claim: proto::ClaimRequest) -> Result<(), Failure>;

    fn pledge(&self, request: proto::PledgeRequest) -> Result<(), String>;

    /// The only ensemble whose calls it takes while it is blank, unless it takes those of any.
    fn expected_ensemble(&self) -> Option<u64>;

    fn open_seed(&self) -> Result<Image, Failure>;

    fn execute(&self, request: proto::AdminRequest) -> impl Future<Output = Result<(), CallError>> + Send;

    /// A state that holds every write acknowledged before the call.
    fn back_up(&self) -> impl Future<Output = Result<Image, CallError>> + Send;

    fn report(&self) -> proto::Report;
}

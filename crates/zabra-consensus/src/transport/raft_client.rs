//! Raft's calls to other members.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::task::Poll;

use futures_util::{FutureExt, Stream, StreamExt, stream};
use openraft::base::{BoxFuture, BoxStream};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{RPCOption, RaftNetworkFactory, RaftNetworkV2};
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, TransferLeaderRequest, TransferLeaderResponse,
    VoteRequest, VoteResponse,
};
use tonic::Status;
use zabra_proto as proto;
use zabra_proto::append_response::Result as Appended;

use crate::call_error::CallError;
use crate::raft::convert::{Convert, encode_append};
use crate::raft::signals::Signals;
use crate::raft::snapshot::{Image, Snapshot};
use crate::raft::types::{RaftId, Types, Vote};
use crate::transport::peers::{Lane, Peer, Peers, answer};
use crate::transport::snapshot_sender::Sender;
use crate::{Config, Machine};

#[derive(Clone)]
pub(crate) struct Network {
    pub(crate) peers: Arc<Peers>,
    pub(crate) signals: Arc<Signals>,
    pub(crate) machine: Arc<dyn Machine>,
    pub(crate) config: Config,
}

pub(crate) struct RaftClient {
    network: Network,
    raft_id: RaftId,
    record: proto::Member,
    append_lane: Lane,
}

/// What has been asked on one stream of appends, as far as reading the answers depends on it.
#[derive(Default)]
struct Asked {
    term: AtomicU64,
    about_an_empty_log: AtomicBool,
}

impl RaftNetworkFactory<Types> for Network {
    type Network = RaftClient;

    async fn new_client(&mut self, raft_id: RaftId, record: &proto::Member) -> RaftClient {
        RaftClient { network: self.clone(), raft_id, record: record.clone(), append_lane: Lane::Bulk }
    }

    async fn new_heartbeat_client(&mut self, raft_id: RaftId, record: &proto::Member) -> RaftClient {
        RaftClient { append_lane: Lane::Control, ..self.new_client(raft_id, record).await }
    }
}

fn unreachable<E: From<Unreachable<Types>>>(error: impl Into<CallError>) -> E {
    Unreachable::from_string(error.into()).into()
}

impl RaftClient {
    fn peer(&self, lane: Lane) -> Peer {
        self.network.peers.connect(self.raft_id, &self.record, lane)
    }

    /// Encodes the requests of one stream.
    fn encoder(
        &self,
        asked: Arc<Asked>,
    ) -> impl FnMut(AppendEntriesRequest<Types>) -> proto::AppendRequest + use<> {
        let mut acknowledged = self.network.signals.acknowledgements.of(self.raft_id);
        move |request| {
            asked.term.store(request.vote.leader_id.term, Ordering::Relaxed);
            if request.prev_log_id.is_none() && request.entries.is_empty() {
                asked.about_an_empty_log.store(true, Ordering::Relaxed);
            }
            proto::AppendRequest { acknowledged: acknowledged.take(), ..encode_append(request) }
        }
    }

    /// Decodes the answers of one stream.
    fn decoder(
        &self,
        asked: Arc<Asked>,
    ) -> impl Fn(proto::AppendResponse) -> Result<AppendResult<Types>, Status> + use<> {
        let signals = self.network.signals.clone();
        let raft_id = self.raft_id;
        move |response| {
            match response.result {
                // An answer of an unknown kind decodes like the one that says that an empty log matched.
                None if !asked.about_an_empty_log.load(Ordering::Relaxed) => {
                    return Err(Status::unimplemented(
                        "its answer is of a kind that this release does not know",
                    ));
                }
                Some(Appended::Matched(entry)) if entry.term == asked.term.load(Ordering::Relaxed) => {
                    signals.acknowledgements.record(raft_id, entry);
                }
                _ => {}
            }
            Ok(Convert::from_proto(response))
        }
    }

    async fn ask_vote(
        &self,
        request: VoteRequest<Types>,
        pre_vote: bool,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        // A candidate votes for itself.
        if !self.network.signals.vote_gate.supports(request.last_log_id).await {
            return Err(unreachable(Status::unavailable("another voter may have a better log")));
        }
        let mut peer = self.peer(Lane::Control);
        let request = peer.request(proto::VoteRequest { pre_vote, ..request.into_proto() });
        answer(peer.client.request_vote(request)).await.map(Convert::from_proto).map_err(unreachable)
    }
}

/// openraft's deadlines are as short as a heartbeat, which suits no real link, so they go unused. A dead
/// link is found by its keep-alive pings instead.
impl RaftNetworkV2<Types> for RaftClient {
    type SnapshotData = Image;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        option: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        let response = self.stream_append(stream::iter([request]), option).await?.next().await;
        response.unwrap_or_else(|| Err(unreachable(Status::unavailable("no answer"))))
    }

    fn stream_append<'s, S>(
        &'s mut self,
        requests: S,
        _option: RPCOption,
    ) -> BoxFuture<'s, Result<BoxStream<'s, Result<AppendResult<Types>, RPCError<Types>>>, RPCError<Types>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        let mut peer = self.peer(self.append_lane);
        let asked = Arc::new(Asked::default());
        let request = peer.request(requests.map(self.encoder(asked.clone())));
        let decode = self.decoder(asked);
        let mut cut = match self.append_lane {
            Lane::Bulk => self.network.signals.stream_cuts.next(self.raft_id).boxed(),
            Lane::Control | Lane::Snapshot => std::future::pending().boxed(),
        };
        let too_slow = || Status::resource_exhausted("it holds the log back");
        Box::pin(async move {
            let opened = tokio::select! {
                biased;
                opened = peer.client.append(request) => opened,
                () = &mut cut => Err(too_slow()),
            };
            let mut responses =
                opened.map_err(|status| -> RPCError<Types> { unreachable(status) })?.into_inner();
            let mut cut = cut.fuse();
            let responses = stream::poll_fn(move |context| match cut.poll_unpin(context) {
                Poll::Ready(()) => Poll::Ready(Some(Err(too_slow()))),
                Poll::Pending => responses.poll_next_unpin(context),
            });
            Ok(responses.map(move |response| response.and_then(&decode).map_err(unreachable)).boxed())
        })
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask_vote(request, false).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask_vote(request, true).await
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _option: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let Network { peers, signals, machine, config } = &self.network;
        let sender = Sender {
            peers,
            signals,
            raft_id: self.raft_id,
            record: &self.record,
            patience: config.transfer_patience(machine.summary().stored_bytes),
        };
        tokio::select! {
            closed = cancel => Err(closed.into()),
            response = sender.send(vote.into_proto(), snapshot.snapshot) => {
                response.map(|vote| SnapshotResponse::new(Vote::from_proto(vote))).map_err(unreachable)
            }
        }
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _option: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        let mut peer = self.peer(Lane::Control);
        let request = peer.request(proto::TransferRequest {
            from: Some(request.from_leader().into_proto()),
            to: *request.to_node_id(),
            last_log_id: request.last_log_id().copied().into_proto(),
        });
        answer(peer.client.transfer_leader(request)).await.map(|_| Ok(())).map_err(unreachable)
    }
}

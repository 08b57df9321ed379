//! The peer port: who is let in, and how their calls reach this member.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use openraft::raft::TransferLeaderRequest;
use tokio::io::AsyncWriteExt;
use tokio::sync::Semaphore;
use tonic::{Request, Response, Status, Streaming};
use tower::Service as _;
use zabra_host::net::{Listener, Reserve, Socket, serve_connections};
use zabra_host::time::timeout;
use zabra_proto::admin_server::{Admin, AdminServer};
use zabra_proto::peer_server::{Peer, PeerServer};
use zabra_proto::{self as proto, Nothing};

use crate::raft::convert::{Convert, decode_append, or_default};
use crate::raft::node::RaftNode;
use crate::raft::runtime::HttpRuntime;
use crate::secret::{TUNNEL_PROTOCOL, Tls};
use crate::transport::callee::Callee;
use crate::transport::channel::{
    KEEP_ALIVE_INTERVAL, KEEP_ALIVE_TIMEOUT, STREAM_WINDOW_BYTES, WRONG_RECIPIENT,
};
use crate::transport::operator::OPERATOR_WELCOME;
use crate::transport::peers::{CALL_TIMEOUT, MAX_MESSAGE_BYTES, RECIPIENT_KEY, recipient};
use crate::transport::snapshot_stream;
use crate::transport::tunnel::Arrivals;

/// How many connections may be waiting to prove that they hold the secret. More are closed at once.
const MAX_HANDSHAKES: usize = 256;

/// How long a ping to an operator may take. On a slow link it waits behind megabytes of a backup.
const OPERATOR_KEEP_ALIVE_TIMEOUT: Duration = Duration::from_secs(120);

/// Carries the calls of other members and of operators to a [`Callee`].
pub(crate) struct Service<C> {
    pub(crate) callee: C,
    pub(crate) snapshots: Arc<snapshot_stream::Receiver>,
    pub(crate) tunnels: Arrivals,
}

/// Serves an operator who has sent [`OPERATOR_WORD`](crate::OPERATOR_WORD) on the client port.
pub(crate) async fn serve_operator(
    service: Arc<Service<impl Callee>>,
    mut socket: Socket,
    tls: &Tls,
) -> io::Result<()> {
    socket.write_u8(OPERATOR_WELCOME).await?;
    let stream = timeout(CALL_TIMEOUT, tls.operator_acceptor.accept(socket)).await??;
    serve(service, stream, OPERATOR_KEEP_ALIVE_TIMEOUT).await;
    Ok(())
}

pub(crate) async fn listen(service: Arc<Service<impl Callee>>, listener: Listener, tls: Tls) {
    let handshakes = Arc::new(Semaphore::new(MAX_HANDSHAKES));
    let admit = move |socket: Socket, from| {
        if !socket.leaves_descriptors(Reserve::ForFiles) {
            return None;
        }
        let permit = handshakes.clone().try_acquire_owned().ok()?;
        let service = service.clone();
        let tls = tls.clone();
        Some(async move {
            match timeout(CALL_TIMEOUT, tls.peer_acceptor.accept(socket)).await {
                Ok(Ok(stream)) if stream.get_ref().1.alpn_protocol() == Some(TUNNEL_PROTOCOL) => {
                    let serving = service.callee.report().in_touch.then(|| service.callee.node().ensemble());
                    service.tunnels.admit(stream.into(), from, serving).await;
                }
                Ok(Ok(stream)) => {
                    drop(permit);
                    serve(service, stream, 2 * KEEP_ALIVE_TIMEOUT).await;
                }
                _ => tracing::debug!(%from, "refused a connection that did not prove the secret"),
            }
        })
    };
    serve_connections(listener, admit).await;
}

async fn serve<C: Callee>(
    service: Arc<Service<C>>,
    stream: tokio_rustls::server::TlsStream<Socket>,
    ping_timeout: Duration,
) {
    let peer = PeerServer::new(Shared(service.clone())).max_decoding_message_size(MAX_MESSAGE_BYTES);
    let admin = AdminServer::new(Shared(service));
    let service = tower::service_fn(move |request: hyper::Request<hyper::body::Incoming>| {
        let is_admin = request.uri().path().starts_with("/zabra.Admin/");
        if is_admin { admin.clone().call(request) } else { peer.clone().call(request) }
    });
    let ended = hyper::server::conn::http2::Builder::new(HttpRuntime)
        .timer(HttpRuntime)
        .keep_alive_interval(KEEP_ALIVE_INTERVAL)
        .keep_alive_timeout(ping_timeout)
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(4 * STREAM_WINDOW_BYTES)
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(service))
        .await;
    if let Err(error) = ended {
        tracing::debug!("a peer's connection ended: {error}");
    }
}

/// A handle that the streams of a call can keep.
struct Shared<C>(Arc<Service<C>>);

fn failed(cause: impl ToString) -> Status {
    Status::failed_precondition(cause.to_string())
}

/// A stream's messages up to its first error. Whoever sent them learns of it from the same broken link.
fn until_broken<T>(messages: Streaming<T>) -> impl Stream<Item = T> {
    tokio_stream::StreamExt::map_while(messages, Result::ok)
}

impl<C: Callee> Shared<C> {
    fn node(&self) -> &RaftNode {
        self.0.callee.node()
    }

    /// Opens a request if it is meant for this data directory, and not for an earlier one at this address
    /// or for a member of another ensemble.
    fn open<T>(&self, request: Request<T>) -> Result<T, Status> {
        let ensemble = self.node().ensemble();
        let raft_id = self.node().identity.raft_id;
        let named =
            request.metadata().get(RECIPIENT_KEY).and_then(|named| named.to_str().ok()).unwrap_or_default();
        let is_for_us = match ensemble {
            0 => match self.0.callee.expected_ensemble() {
                Some(expected) => named == recipient(expected, raft_id),
                None => named.ends_with(&recipient(0, raft_id)[1..]),
            },
            _ => named == recipient(ensemble, raft_id),
        };
        if is_for_us { Ok(request.into_inner()) } else { Err(failed(WRONG_RECIPIENT)) }
    }
}

#[tonic::async_trait]
impl<C: Callee> Peer for Shared<C> {
    type AppendStream = BoxStream<'static, Result<proto::AppendResponse, Status>>;
    type FetchSeedStream = BoxStream<'static, Result<proto::SnapshotChunk, Status>>;

    async fn append(
        &self,
        request: Request<Streaming<proto::AppendRequest>>,
    ) -> Result<Response<Self::AppendStream>, Status> {
        let service = self.0.clone();
        let decode = move |request: proto::AppendRequest| {
            let decoded = service.callee.check_append(&request).and_then(|()| Ok(decode_append(request)?));
            decoded.map_err(|failure| service.callee.node().signals.alarm.raise(failure)).ok()
        };
        let requests = tokio_stream::StreamExt::map_while(until_broken(self.open(request)?), decode);
        let requests = stream::unfold((requests, self.0.clone()), async |(mut requests, service)| {
            let request = requests.next().await?;
            if !request.entries.is_empty() {
                service.callee.node().until_disk_has_room().await;
            }
            Some((request, (requests, service)))
        });
        // A request that only tells of a commit gets the same answer as the last, which the leader can do without.
        let mut last = None;
        let is_news = move |response: &Result<proto::AppendResponse, Status>| {
            response
                .as_ref()
                .map_or(true, |response| last.replace(response.clone()).as_ref() != Some(response))
        };
        let responses = self
            .node()
            .raft
            .stream_append(requests)
            .map(|response| response.map(Convert::into_proto).map_err(failed));
        Ok(Response::new(tokio_stream::StreamExt::filter(responses, is_news).boxed()))
    }

    async fn request_vote(
        &self,
        request: Request<proto::VoteRequest>,
    ) -> Result<Response<proto::VoteResponse>, Status> {
        let request = self.open(request)?;
        self.0.callee.check_vote(&request).await?;
        let response = match request.pre_vote {
            true => self.node().raft.pre_vote(Convert::from_proto(request)).await,
            false => self.node().raft.vote(Convert::from_proto(request)).await,
        };
        Ok(Response::new(response.map_err(failed)?.into_proto()))
    }

    async fn install_snapshot(
        &self,
        request: Request<Streaming<proto::SnapshotChunk>>,
    ) -> Result<Response<proto::Vote>, Status> {
        let mut vote = None;
        let bytes = until_broken(self.open(request)?).map(|chunk| {
            vote = chunk.vote;
            chunk.bytes
        });
        let received = self.0.snapshots.clone().receive(bytes).await;
        let image = received
            .inspect_err(|cause| tracing::warn!("cannot take a snapshot from the leader: {cause}"))
            .map_err(failed)?;
        tracing::info!("catching up from the leader's snapshot");
        let response = self.node().raft.install_full_snapshot(or_default(vote), image.into_snapshot()).await;
        Ok(Response::new(response.map_err(failed)?.vote.into_proto()))
    }

    async fn list_pages(&self, request: Request<Nothing>) -> Result<Response<proto::PageList>, Status> {
        self.open(request)?;
        let checksums = self.0.snapshots.clone().known_pages().await.map_err(failed)?;
        Ok(Response::new(proto::PageList { checksums }))
    }

    async fn transfer_leader(
        &self,
        request: Request<proto::TransferRequest>,
    ) -> Result<Response<Nothing>, Status> {
        let proto::TransferRequest { from, to, last_log_id } = self.open(request)?;
        self.0.callee.note_transfer();
        let request = TransferLeaderRequest::new(or_default(from), to, Convert::from_proto(last_log_id));
        self.node().raft.handle_transfer_leader(request).await.map_err(failed)?.map_err(failed)?;
        Ok(Response::new(Nothing {}))
    }

    async fn forward(&self, request: Request<Streaming<proto::Batch>>) -> Result<Response<Nothing>, Status> {
        self.0.callee.forward(until_broken(self.open(request)?)).await?;
        Ok(Response::new(Nothing {}))
    }

    async fn renew(
        &self,
        request: Request<proto::RenewRequest>,
    ) -> Result<Response<proto::RenewResponse>, Status> {
        Ok(Response::new(self.0.callee.renew(self.open(request)?).await?))
    }

    async fn hello(&self, _: Request<proto::Greeting>) -> Result<Response<proto::PeerInfo>, Status> {
        Ok(Response::new(self.0.callee.peer_info()))
    }

    async fn join(&self, request: Request<proto::JoinRequest>) -> Result<Response<Nothing>, Status> {
        self.0.callee.join(request.into_inner()).await?;
        Ok(Response::new(Nothing {}))
    }

    async fn claim(&self, request: Request<proto::ClaimRequest>) -> Result<Response<Nothing>, Status> {
        self.0.callee.claim(request.into_inner()).map(|()| Response::new(Nothing {})).map_err(failed)
    }

    async fn pledge(&self, request: Request<proto::PledgeRequest>) -> Result<Response<Nothing>, Status> {
        self.0.callee.pledge(request.into_inner()).map(|()| Response::new(Nothing {})).map_err(failed)
    }

    async fn fetch_seed(&self, request: Request<Nothing>) -> Result<Response<Self::FetchSeedStream>, Status> {
        self.open(request)?;
        let chunks = snapshot_stream::chunks(self.0.callee.open_seed().map_err(failed)?);
        Ok(Response::new(chunks.map(|bytes| Ok(proto::SnapshotChunk { vote: None, bytes })).boxed()))
    }
}

#[tonic::async_trait]
impl<C: Callee> Admin for Shared<C> {
    type BackupStream = BoxStream<'static, Result<proto::BackupChunk, Status>>;

    async fn order(&self, request: Request<proto::AdminRequest>) -> Result<Response<Nothing>, Status> {
        self.0.callee.execute(request.into_inner()).await?;
        Ok(Response::new(Nothing {}))
    }

    async fn backup(&self, _: Request<Nothing>) -> Result<Response<Self::BackupStream>, Status> {
        let chunks = snapshot_stream::chunks(self.0.callee.back_up().await?);
        let estimated_total = self.node().machine.summary().stored_bytes;
        Ok(Response::new(chunks.map(move |bytes| Ok(proto::BackupChunk { bytes, estimated_total })).boxed()))
    }

    async fn describe(&self, _: Request<Nothing>) -> Result<Response<proto::Report>, Status> {
        Ok(Response::new(self.0.callee.report()))
    }
}

//! The operator's link to a member: both its ends.

use std::io;

use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt};
use tokio::io::AsyncWriteExt;
use tonic::{Request, Response, Status};
use zabra_host::net;
use zabra_host::time::timeout;
use zabra_proto::admin_client::AdminClient;
use zabra_proto::admin_server::Admin;
use zabra_proto::{BackupChunk, Instruction, Nothing, Report};

use crate::transport::peers::CALL_TIMEOUT;
use crate::transport::secret::Tls;
use crate::transport::service::{Service, failed};
use crate::transport::snapshot_stream;
use crate::{AdminRequest, AdminRequestError, Channel, Failure, Secret};

/// What an operator sends first on the client port. The member answers with `OPERATOR_WELCOME` if it has a
/// secret, and TLS follows.
pub const OPERATOR_WORD: [u8; 4] = *b"zadm";
pub(crate) const OPERATOR_WELCOME: u8 = b'+';

/// A connection, proven by the secret, to one member of an ensemble.
pub struct Operator(AdminClient<Channel>);

/// A channel to all of a member's gRPC services, through its client port at `address`. It connects when first used.
pub fn operator_channel(address: String, secret: &Secret) -> Result<Channel, Failure> {
    let tls = Tls::new(secret)?;
    let channel = Channel::new(move || {
        let (tls, address) = (tls.clone(), address.clone());
        let dial = async move {
            let mut socket = net::connect(&address).await?;
            socket.write_all(&OPERATOR_WORD).await?;
            if !matches!(tokio::io::AsyncReadExt::read_u8(&mut socket).await, Ok(OPERATOR_WELCOME)) {
                return Err(io::Error::other("it has no secret configured, or is not zabra"));
            }
            tls.connect(socket).await
        };
        async { timeout(CALL_TIMEOUT, dial).await? }
    });
    Ok(channel)
}

impl Operator {
    /// Connects, when first used, to the client port at `address`.
    pub fn new(address: String, secret: &Secret) -> Result<Self, Failure> {
        Ok(Self(AdminClient::new(operator_channel(address, secret)?)))
    }

    /// Whether the member is in touch with a quorum.
    pub async fn is_in_touch(&mut self) -> Result<bool, AdminRequestError> {
        let report = crate::transport::peers::answer(self.0.describe(Nothing {})).await;
        report.map(|report| report.in_touch).map_err(AdminRequestError::of)
    }

    /// Has the ensemble carry out `order`.
    pub async fn order(&mut self, order: AdminRequest) -> Result<(), AdminRequestError> {
        self.0.order(order.into_instruction()).await.map(drop).map_err(AdminRequestError::of)
    }

    /// The bytes of a snapshot, each piece with an estimate of the whole length.
    pub async fn backup(
        &mut self,
    ) -> Result<impl Stream<Item = Result<(Bytes, u64), AdminRequestError>> + use<>, AdminRequestError> {
        let chunks = self.0.backup(Nothing {}).await.map_err(AdminRequestError::of)?.into_inner();
        Ok(chunks.map(|chunk| chunk.map(|c| (c.bytes, c.estimated_total)).map_err(AdminRequestError::of)))
    }
}

#[tonic::async_trait]
impl Admin for Service {
    type BackupStream = BoxStream<'static, Result<BackupChunk, Status>>;

    async fn order(&self, request: Request<Instruction>) -> Result<Response<Nothing>, Status> {
        self.0.instruct(request.into_inner()).await?;
        Ok(Response::new(Nothing {}))
    }

    async fn backup(&self, _: Request<Nothing>) -> Result<Response<Self::BackupStream>, Status> {
        self.0.read_barrier().await.map_err(failed)?;
        let snapshot =
            self.0.raft.get_snapshot().await.map_err(failed)?.ok_or_else(|| failed("it has no data"))?;
        let estimated_total = self.0.machine.summary().stored_bytes;
        let chunks = snapshot_stream::chunks(snapshot.snapshot)
            .map(move |bytes| Ok(BackupChunk { bytes, estimated_total }));
        Ok(Response::new(chunks.boxed()))
    }

    async fn describe(&self, _: Request<Nothing>) -> Result<Response<Report>, Status> {
        Ok(Response::new(self.0.report()))
    }
}

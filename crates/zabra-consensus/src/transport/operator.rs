//! An operator's connection to a member.

use std::io;

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use zabra_host::net;
use zabra_host::time::timeout;
use zabra_proto::Nothing;
use zabra_proto::admin_client::AdminClient;

use crate::secret::{Purpose, Tls};
use crate::transport::peers::{CALL_TIMEOUT, answer};
use crate::{AdminRequest, CallError, Channel, Failure, Secret};

/// What an operator sends first on the client port. The member answers with `OPERATOR_WELCOME` if it has a
/// secret, and TLS follows.
pub const OPERATOR_WORD: [u8; 4] = *b"zadm";
pub(crate) const OPERATOR_WELCOME: u8 = b'+';

/// A connection, proven by the secret, to one member of an ensemble.
pub struct Operator(AdminClient<Channel>);

/// A channel to all of a member's gRPC services, through its client port at `address`. It connects when first used.
pub fn operator_channel(address: String, secret: &Secret) -> Result<Channel, Failure> {
    let tls = Tls::new(secret, None)?;
    let channel = Channel::new(true, move |_| {
        let tls = tls.clone();
        let address = address.clone();
        let dial = async move {
            let mut socket = net::connect(&address).await?;
            socket.write_all(&OPERATOR_WORD).await?;
            if !matches!(socket.read_u8().await, Ok(OPERATOR_WELCOME)) {
                return Err(io::Error::other("it has no secret configured, or is not zabra"));
            }
            tls.connect(socket, Purpose::Operator).await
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
    pub async fn is_in_touch(&mut self) -> Result<bool, CallError> {
        Ok(answer(self.0.describe(Nothing {})).await?.in_touch)
    }

    /// Has the ensemble carry out `request`.
    pub async fn execute(&mut self, request: AdminRequest) -> Result<(), CallError> {
        self.0.order(request.into_proto()).await.map(drop).map_err(CallError::from)
    }

    /// The bytes of a snapshot, each piece with an estimate of the whole length.
    pub async fn backup(
        &mut self,
    ) -> Result<impl Stream<Item = Result<(Bytes, u64), CallError>> + use<>, CallError> {
        let chunks = self.0.backup(Nothing {}).await?.into_inner();
        Ok(chunks.map(|chunk| chunk.map(|c| (c.bytes, c.estimated_total)).map_err(CallError::from)))
    }
}

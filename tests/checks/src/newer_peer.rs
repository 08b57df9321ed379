//! Plays a member of a newer release towards a real member.

use futures_util::stream::{self, Stream, StreamExt};
use prost::Message;
use tonic::{Request, Status};
use zabra_consensus::{Channel, Secret, operator_channel};
use zabra_proto as proto;
use zabra_proto::peer_client::PeerClient;

pub struct NewerPeer {
    pub client: PeerClient<Channel>,
    peer_info: proto::PeerInfo,
}

impl NewerPeer {
    /// Greets the member whose client port is at `address`.
    pub async fn greet(address: String, secret: &str) -> anyhow::Result<Self> {
        let mut client = PeerClient::new(operator_channel(address, &Secret::new(secret.as_bytes())?)?);
        let peer_info = client.hello(proto::Greeting::default()).await?.into_inner();
        Ok(Self { client, peer_info })
    }

    /// A stream of one message that stays open.
    pub fn request<T: Send>(&self, message: T) -> Request<impl Stream<Item = T> + use<T>> {
        let mut request = Request::new(stream::iter([message]).chain(stream::pending()));
        let recipient = format!("{:x}/{:x}", self.peer_info.ensemble, self.peer_info.raft_id);
        request.metadata_mut().insert("zabra-to", recipient.parse().expect("hexadecimal digits"));
        request
    }

    /// Forwards one command, and waits for the member to refuse it.
    pub async fn forward(mut self, version: u32, txns: Vec<proto::Txn>) -> Option<Status> {
        let commands =
            proto::Commands { commands: vec![proto::Command { version, txns, ..Default::default() }] };
        let request =
            self.request(proto::Batch { commands: commands.encode_to_vec().into(), ..Default::default() });
        self.client.forward(request).await.err()
    }
}

//! Connections to the other members.

use std::collections::HashMap;
use std::io;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio_stream::{Stream, StreamExt};
use tonic::metadata::MetadataValue;
use tonic::{Request, Response, Status};
use zabra_host::net;
use zabra_host::time::timeout;
use zabra_proto::admin_client::AdminClient;
use zabra_proto::peer_client::PeerClient;
use zabra_proto::{self as proto, Nothing, PeerInfo};

use crate::call_error::CallError;
use crate::raft::types::{Membership, RaftId};
use crate::secret::{Purpose, Tls};
use crate::transport::channel::{Channel, Encrypted};
use crate::transport::routes::Routes;
use crate::{Config, Failure};

/// The metadata that names whom a call is meant for.
pub(crate) const RECIPIENT_KEY: &str = "zabra-to";

/// The longest message between members: a batch that ends in the longest request there can be.
pub(crate) const MAX_MESSAGE_BYTES: usize = 512 << 20;

/// How long a connection or a short call may take.
pub(crate) const CALL_TIMEOUT: Duration = Duration::from_secs(2);

/// Each lane is a TCP connection of its own, so that a heartbeat never queues behind data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Lane {
    Control,
    Bulk,
    /// It has no keep-alive pings, which a slow link would hold up behind the data.
    Snapshot,
}

pub(crate) struct Peers {
    /// A single node has no secret, and nobody to call.
    pub(crate) tls: Option<Tls>,
    own_id: u64,
    pub(crate) routes: Mutex<Routes>,
    /// By member id and generation, since calls to a replaced data directory must not disturb those to its successor.
    channels: Mutex<HashMap<(u64, u64, Lane), Route>>,
}

/// What came of greeting several members.
pub(crate) struct Greetings {
    pub(crate) peer_infos: Vec<PeerInfo>,
    /// In words, who gave no answer.
    pub(crate) absent: Option<String>,
}

/// A channel, and the addresses it was made for.
type Route = (Vec<String>, Channel);

/// A way to call one data directory.
#[derive(Clone)]
pub(crate) struct Peer {
    pub(crate) client: PeerClient<Channel>,
    recipient: String,
}

pub(crate) fn recipient(ensemble: u64, raft_id: RaftId) -> String {
    format!("{ensemble:x}/{raft_id:x}")
}

impl Peer {
    pub(crate) fn request<T>(&self, message: T) -> Request<T> {
        let mut request = Request::new(message);
        if let Ok(recipient) = MetadataValue::try_from(&self.recipient) {
            request.metadata_mut().insert(RECIPIENT_KEY, recipient);
        }
        request
    }
}

/// The calls that are not Raft's own.
impl Peer {
    pub(crate) async fn join(mut self, request: proto::JoinRequest) -> Result<(), CallError> {
        answer(self.client.join(request)).await.map(drop)
    }

    pub(crate) async fn claim(mut self, claim: proto::ClaimRequest) -> Result<(), CallError> {
        answer(self.client.claim(claim)).await.map(drop)
    }

    pub(crate) async fn pledge(mut self, request: proto::PledgeRequest) -> Result<(), CallError> {
        answer(self.client.pledge(request)).await.map(drop)
    }

    pub(crate) async fn renew(
        mut self,
        request: proto::RenewRequest,
    ) -> Result<proto::RenewResponse, CallError> {
        let request = self.request(request);
        answer(self.client.renew(request)).await
    }

    /// Hands batches to the leader, until it refuses one or the connection ends.
    pub(crate) async fn forward(
        mut self,
        batches: impl Stream<Item = proto::Batch> + Send + 'static,
    ) -> Result<(), CallError> {
        let request = self.request(batches);
        Ok(self.client.forward(request).await.map(drop)?)
    }

    /// The bytes of the snapshot that the member would found an ensemble from. They end early if the call fails.
    pub(crate) async fn fetch_seed(mut self) -> Result<impl Stream<Item = Bytes>, CallError> {
        let request = self.request(Nothing {});
        let chunks = self.client.fetch_seed(request).await?.into_inner();
        Ok(chunks.map_while(Result::ok).map(|chunk| chunk.bytes))
    }
}

/// Waits for a short call's answer.
pub(crate) async fn answer<T>(
    call: impl Future<Output = Result<Response<T>, Status>>,
) -> Result<T, CallError> {
    let answered =
        timeout(CALL_TIMEOUT, call).await.map_err(|_| CallError::Unanswered("no answer".to_owned()))?;
    Ok(answered?.into_inner())
}

impl Peers {
    pub(crate) fn new(config: &Config) -> Result<Self, Failure> {
        let derive = |secret| Tls::new(secret, config.accepted_secret.as_ref());
        let tls = config.secret.as_ref().map(derive).transpose()?;
        let routes = Mutex::new(Routes::new(config.members.clone()));
        Ok(Self { tls, own_id: config.id, routes, channels: Mutex::default() })
    }

    /// Goes by the addresses in `membership` from now on, and hangs up on those who have left it.
    pub(crate) fn follow(&self, membership: &Membership) {
        let mut routes = self.routes.lock();
        routes.follow(membership);
        self.channels.lock().retain(|&(id, generation, _), _| routes.is_in_use(id, generation));
    }

    /// Connects when first used and again after any failure, resolving the name each time.
    fn channel(&self, record: &proto::Member, lane: Lane) -> Channel {
        let addresses = self.routes.lock().addresses(record);
        let key = (record.id, record.generation, lane);
        let mut channels = self.channels.lock();
        let known = channels.get(&key).filter(|(known, _)| *known == addresses);
        known.map(|(_, channel)| channel.clone()).unwrap_or_else(|| {
            let channel = self.new_channel(addresses.clone(), lane);
            channels.insert(key, (addresses, channel.clone()));
            channel
        })
    }

    fn new_channel(&self, addresses: Vec<String>, lane: Lane) -> Channel {
        let tls = self.tls.clone();
        Channel::new(lane != Lane::Snapshot, move |redials| {
            // Where the wrong member has answered, the next address comes first.
            let mut in_turn = addresses.clone();
            in_turn.rotate_left(redials % addresses.len().max(1));
            dial(tls.clone(), in_turn, Purpose::Peer)
        })
    }

    /// Makes a connection that is nobody else's.
    pub(crate) async fn dial(&self, record: &proto::Member, purpose: Purpose) -> io::Result<Encrypted> {
        let addresses = self.routes.lock().addresses(record);
        dial(self.tls.clone(), addresses, purpose).await
    }

    /// Makes later calls use a new connection.
    pub(crate) fn hang_up(&self, record: &proto::Member, lane: Lane) {
        self.channels.lock().remove(&(record.id, record.generation, lane));
    }

    /// Asks a member about itself. A process that it has replaced may still run at the address in this member's file, so an
    /// answer from any other data directory than the expected one is checked at the address in its record.
    async fn ask<T, Call: Future<Output = Result<T, CallError>>>(
        &self,
        record: &proto::Member,
        call: impl Fn(Channel) -> Call,
        answerer: fn(&T) -> RaftId,
    ) -> Result<T, CallError> {
        let first = call(self.channel(record, Lane::Control)).await?;
        let Some(address) = self.routes.lock().second_opinion(record.id, answerer(&first)) else {
            return Ok(first);
        };
        let second = timeout(CALL_TIMEOUT / 4, call(self.new_channel(vec![address], Lane::Control))).await;
        Ok(second.ok().and_then(Result::ok).unwrap_or(first))
    }

    pub(crate) async fn describe(&self, record: &proto::Member) -> Result<proto::Report, CallError> {
        let call = |channel| async { answer(AdminClient::new(channel).describe(Nothing {})).await };
        self.ask(record, call, |report| report.raft_id).await
    }

    pub(crate) async fn execute(
        &self,
        record: &proto::Member,
        request: proto::AdminRequest,
    ) -> Result<(), CallError> {
        Ok(AdminClient::new(self.channel(record, Lane::Control)).order(request).await.map(drop)?)
    }

    pub(crate) fn connect(&self, raft_id: RaftId, record: &proto::Member, lane: Lane) -> Peer {
        let client = PeerClient::new(self.channel(record, lane)).max_decoding_message_size(MAX_MESSAGE_BYTES);
        Peer { client, recipient: recipient(record.ensemble, raft_id) }
    }

    /// Asks whoever is at a member's address who it is.
    pub(crate) async fn greet(&self, record: &proto::Member) -> Result<PeerInfo, String> {
        self.greet_at_length(record, 0).await
    }

    /// As [`Self::greet`], with a call of about `bytes`.
    pub(crate) async fn greet_at_length(
        &self,
        record: &proto::Member,
        bytes: usize,
    ) -> Result<PeerInfo, String> {
        let greeting = proto::Greeting { padding: vec![0; bytes].into() };
        match self.ask(record, |channel| hello(channel, greeting.clone()), |info| info.raft_id).await {
            Ok(peer_info) if peer_info.member_id == record.id => Ok(peer_info),
            Ok(peer_info) => Err(self.found_other(record, peer_info.member_id)),
            Err(error) => Err(error.to_string()),
        }
    }

    /// Asks whoever is at exactly this address who it is.
    pub(crate) async fn greet_at(&self, address: &str) -> Result<PeerInfo, CallError> {
        hello(self.new_channel(vec![address.to_owned()], Lane::Control), proto::Greeting::default()).await
    }

    /// Greets `members`, other than this one.
    pub(crate) async fn greet_all(&self, members: &[proto::Member]) -> Greetings {
        let others: Vec<&proto::Member> = members.iter().filter(|member| member.id != self.own_id).collect();
        let answers = join_all(others.iter().map(|member| self.greet(member))).await;
        let mut peer_infos = Vec::new();
        let mut ids = Vec::new();
        let mut causes = Vec::new();
        for (member, answer) in others.iter().zip(answers) {
            match answer {
                Ok(peer_info) => peer_infos.push(peer_info),
                Err(cause) => {
                    ids.push(member.id.to_string());
                    causes.push(format!("{}: {cause}", member.address));
                }
            }
        }
        let absent = ids.split_last().map(|(last, earlier)| match earlier {
            [] => format!("member {last} unreachable ({})", causes.join("; ")),
            _ => format!("members {} and {last} unreachable ({})", earlier.join(", "), causes.join("; ")),
        });
        Greetings { peer_infos, absent }
    }

    /// Notes that `other` has answered at a member's address, and says so in words.
    pub(crate) fn found_other(&self, record: &proto::Member, other: u64) -> String {
        self.channel(record, Lane::Control).redial();
        format!("member {other} is at its address")
    }

    /// Whether a member's machine says at once that nobody is there, as it does after a crash.
    pub(crate) async fn is_refusing(&self, record: &proto::Member) -> bool {
        matches!(timeout(CALL_TIMEOUT / 20, self.dial(record, Purpose::Peer)).await, Ok(Err(_)))
    }
}

async fn hello(channel: Channel, greeting: proto::Greeting) -> Result<PeerInfo, CallError> {
    answer(PeerClient::new(channel).hello(greeting)).await
}

async fn dial(tls: Option<Tls>, addresses: Vec<String>, purpose: Purpose) -> io::Result<Encrypted> {
    let tls =
        tls.ok_or_else(|| io::Error::other("this node has no secret, so it can reach no other member"))?;
    let mut outcome = Err(io::Error::other("it has no address"));
    for address in addresses {
        let attempt = async { tls.connect(net::connect(&address).await?, purpose).await };
        outcome =
            timeout(CALL_TIMEOUT, attempt).await.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()));
        if outcome.is_ok() {
            break;
        }
    }
    outcome
}

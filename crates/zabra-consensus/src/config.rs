use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use futures_util::future::BoxFuture;
use zabra_host::entropy::random;
use zabra_proto as proto;
use zabra_store::records::Version;
use zabra_store::{DataDirectory, StoreError};

use crate::Secret;

/// How one member takes part in an ensemble.
#[derive(Clone, Debug)]
pub struct Config {
    /// This member's id.
    pub id: u64,
    /// Every member, this one included. Empty for a single node, and for one that discovers the others.
    pub members: Vec<Member>,
    /// The one server line of a single node, which matters only if its data is that of a larger ensemble.
    pub standalone_line: Option<Member>,
    /// The time of day at which those lines were written, if that is known.
    pub lines_written_at_ms: Option<i64>,
    /// How it finds the others, if they are not listed.
    pub listing: Option<Listing>,
    /// How it chooses the voters while it leads. Without a policy, only operators do.
    pub voter_policy: Option<VoterPolicy>,
    /// The place that it shares a fate with, or nothing.
    pub zone: String,
    /// What members prove to each other. Only a single node can do without.
    pub secret: Option<Secret>,
    /// A second secret that others may prove in place of the first.
    pub accepted_secret: Option<Secret>,
    /// Where the checkpoint goes.
    pub data_dir: PathBuf,
    /// Where the log goes.
    pub log_dir: PathBuf,
    /// How much log there is between checkpoints. By default it grows with what a checkpoint would cost.
    pub checkpoint_bytes: Option<u64>,
    /// The shortest silence of a leader after which it is replaced.
    pub election_timeout: Duration,
    /// How long this member, if it is blank, waits to be claimed by an ensemble before it helps to found an empty one.
    pub claim_patience: Duration,
    /// The highest version that this member lets the ensemble be raised to.
    pub max_version: Version,
}

/// Gives the peer addresses of all replicas, this one included.
#[derive(Clone)]
pub struct Listing(pub Arc<dyn Fn() -> BoxFuture<'static, io::Result<Vec<String>>> + Send + Sync>);

impl fmt::Debug for Listing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Listing")
    }
}

/// How an ensemble keeps its own voters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct VoterPolicy {
    /// How many members are to vote.
    pub voters: usize,
    /// How long a voter may be silent or behind before an observer takes its vote.
    pub replace_after: Duration,
    /// How long a member may be silent before it is removed. Only one that can come back by itself ever is.
    pub forget_after: Duration,
}

/// A chosen id has twelve digits: enough that no two replicas ever get the same, and few enough to type.
const LEAST_CHOSEN_ID: u64 = 100_000_000_000;

/// The least that a leader is given to get something done, however short the election timeout is.
const MIN_PATIENCE: Duration = Duration::from_millis(1500);

/// It is given a second more for each so many bytes that are waiting.
const SLOWEST_BYTES_PER_SECOND: u32 = 16 << 20;

const MIN_PROMPTNESS: Duration = Duration::from_millis(300);

impl Config {
    /// Gives a member that discovers its peers the id that its data directory has, or a new one.
    pub fn identify(&mut self, directory: &DataDirectory) -> Result<(), StoreError> {
        if self.listing.is_some() {
            self.id =
                directory.member_id()?.unwrap_or_else(|| LEAST_CHOSEN_ID + random() % (9 * LEAST_CHOSEN_ID));
        }
        Ok(())
    }

    /// Whether it is meant to have no peers.
    pub fn is_single(&self) -> bool {
        self.members.is_empty() && self.listing.is_none()
    }

    /// For how long after it has heard from its leader a follower supports no candidate.
    pub(crate) fn leader_lease(&self) -> Duration {
        self.election_timeout * 3 / 5
    }

    /// How long a leader may take over a small write before that counts as late. Sessions of a few seconds need this much.
    pub(crate) fn promptness(&self) -> Duration {
        MIN_PROMPTNESS.max(self.election_timeout / 2)
    }

    /// How long a member that is catching up on a tree of `bytes` may show no progress.
    pub(crate) fn transfer_patience(&self, bytes: u64) -> Duration {
        3 * self.patience_for(0) + Duration::from_secs(bytes) / SLOWEST_BYTES_PER_SECOND
    }

    /// How long a leader that is heard from may take over `bytes` of writes, before it is replaced.
    pub(crate) fn patience_for(&self, bytes: u64) -> Duration {
        MIN_PATIENCE.max(3 * self.election_timeout) + Duration::from_secs(bytes) / SLOWEST_BYTES_PER_SECOND
    }
}

/// One member of an ensemble.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    /// Its id: ZooKeeper's `myid`.
    pub id: u64,
    /// The `host:port` of its peer listener.
    pub address: String,
    /// What follows that address in its line of `/zookeeper/config`, less the role.
    pub details: String,
    /// Whether it serves without voting.
    pub is_observer: bool,
}

impl Member {
    pub(crate) fn to_record(&self) -> proto::Member {
        let Self { id, address, details, is_observer: observer } = self.clone();
        proto::Member { id, address, details, observer, ..proto::Member::default() }
    }

    pub(crate) fn from_record(record: &proto::Member) -> Self {
        let proto::Member { id, address, details, observer: is_observer, .. } = record.clone();
        Self { id, address, details, is_observer }
    }
}

/// Whether `address` is like `0.0.0.0:2888`: good for listening on, but no way to reach anyone.
pub fn is_wildcard(address: &str) -> bool {
    address.parse::<SocketAddr>().is_ok_and(|address| address.ip().is_unspecified())
}

/// The port of a `host:port`.
pub fn port_of(address: &str) -> Option<u16> {
    address.rsplit_once(':')?.1.parse().ok()
}

/// The [`Member::details`] of a member that names no second port. Curator cannot read a line without two different ones.
pub fn second_port(address: &str) -> String {
    format!(":{}", port_of(address).unwrap_or(0) ^ 1)
}

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use zabra_proto as proto;
use zabra_store::records::Version;

use crate::Secret;

/// How one member takes part in an ensemble.
#[derive(Clone, Debug)]
pub struct Config {
    /// This member's id.
    pub id: u64,
    /// Every member, this one included. Empty for a single node.
    pub members: Vec<Member>,
    /// What members prove to each other. Required unless `members` is empty.
    pub secret: Option<Secret>,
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

/// The least that a leader is given to get something done, however short the election timeout is.
const MIN_PATIENCE: Duration = Duration::from_millis(1500);

/// It is given a second more for each so many bytes that are waiting.
const SLOWEST_BYTES_PER_SECOND: u32 = 16 << 20;

const MIN_PROMPTNESS: Duration = Duration::from_millis(300);

impl Config {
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
pub(crate) fn is_wildcard(address: &str) -> bool {
    address.parse::<SocketAddr>().is_ok_and(|address| address.ip().is_unspecified())
}

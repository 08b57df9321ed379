use std::collections::BTreeSet;
use std::fmt;
use std::num::NonZero;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use zabra_consensus::{Config, Secret, SecretTooShort, VoterPolicy};
use zabra_tree::{FIRST_VERSION, LATEST_VERSION};

use crate::plan::Plan;
use crate::{Discovery, Member, Node, NodeError, Settings};

/// How long a blank node that lists only itself waits for an existing ensemble to claim it, before it founds one.
const LONE_CLAIM_PATIENCE: Duration = Duration::from_secs(3);

/// The same for one that lists others. They must all be blank too, which seldom happens to members of an ensemble.
const CLAIM_PATIENCE: Duration = Duration::from_secs(1);

/// The most voters that an ensemble can be asked to keep. Each one makes every write wait for more.
const MAX_VOTERS: usize = 15;

const MAX_ZONE_BYTES: usize = 255;

/// Describes a [`Node`] and starts it. Made by [`Node::builder`] or [`Node::discover`].
#[derive(Clone)]
#[must_use = "a builder does nothing until it is started"]
pub struct Builder {
    id: u64,
    data_dir: PathBuf,
    log_dir: Option<PathBuf>,
    members: Vec<Member>,
    standalone_line: Option<Member>,
    members_written_at: Option<SystemTime>,
    discovery: Option<Discovery>,
    voters: Option<usize>,
    replace_after: Duration,
    forget_after: Duration,
    zone: String,
    secret: Option<Result<Secret, SecretTooShort>>,
    accepted_secret: Result<Option<Secret>, SecretTooShort>,
    peer_listener: Option<String>,
    client_listener: Option<String>,
    http_listener: Option<String>,
    is_http_optional: bool,
    #[cfg(feature = "tls")]
    tls: Option<crate::Tls>,
    settings: Settings,
    checkpoint_bytes: Option<u64>,
    election_timeout: Duration,
    max_ensemble_version: u32,
    /// Whether an ensemble that exists already could know this node. None can if its secret is brand new.
    pub(crate) may_be_claimed: bool,
    threads: Option<NonZero<usize>>,
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("id", &self.id)
            .field("data_dir", &self.data_dir)
            .finish_non_exhaustive()
    }
}

impl Node {
    /// Describes the member `id`, whose files go under `data_dir`.
    pub fn builder(id: u64, data_dir: impl Into<PathBuf>) -> Builder {
        Builder::new(id, data_dir.into())
    }

    /// Describes a member that finds the other `replicas` by itself and chooses its own id. It needs a
    /// [`secret`](Builder::secret).
    ///
    /// The replicas found an ensemble once at least [`voters`](Builder::voters) of them are listed, and all that are listed
    /// answer, are blank and list the same. Later ones join it.
    ///
    /// ```no_run
    /// # async fn start(secret: &str) -> Result<zabra::Node, zabra::NodeError> {
    /// zabra::Node::discover("my-service:2888", "/data").secret(secret).start().await
    /// # }
    /// ```
    pub fn discover(replicas: impl Into<Discovery>, data_dir: impl Into<PathBuf>) -> Builder {
        Builder { discovery: Some(replicas.into()), voters: Some(3), ..Builder::new(0, data_dir.into()) }
    }
}

impl Builder {
    pub(crate) fn new(id: u64, data_dir: PathBuf) -> Self {
        Self {
            id,
            data_dir,
            log_dir: None,
            members: Vec::new(),
            standalone_line: None,
            members_written_at: None,
            discovery: None,
            voters: None,
            replace_after: Duration::from_secs(10),
            forget_after: Duration::from_secs(300),
            zone: String::new(),
            secret: None,
            accepted_secret: Ok(None),
            peer_listener: None,
            client_listener: None,
            http_listener: None,
            is_http_optional: false,
            #[cfg(feature = "tls")]
            tls: None,
            settings: Settings::default(),
            checkpoint_bytes: None,
            election_timeout: Duration::from_millis(600),
            max_ensemble_version: LATEST_VERSION,
            may_be_claimed: true,
            threads: None,
        }
    }

    /// Lists the whole ensemble, this node included. Without it, the node stands alone and opens no peer port.
    ///
    /// A new ensemble forms once all of these are up. From then on the list says where members are, and an edit of it takes
    /// effect once a majority of the voters run with it.
    pub fn members(mut self, members: impl IntoIterator<Item = impl Into<Member>>) -> Self {
        self.members = members.into_iter().map(Into::into).collect();
        self
    }

    /// Says when the list of [`members`](Self::members) was written, such as by a file's date. An edit then does not count for a
    /// member that has been added, removed or changed since. Without it, an edit counts from the start that first has it.
    pub fn members_written_at(mut self, time: SystemTime) -> Self {
        self.members_written_at = Some(time);
        self
    }

    /// Gives the one server line of a node that stands alone, as ZooKeeper does with `standaloneEnabled`. The line matters only
    /// if the node's data is that of a larger ensemble: it is then an edit of the [`members`](Self::members).
    pub fn standalone_line(mut self, member: impl Into<Member>) -> Self {
        self.standalone_line = Some(member.into());
        self
    }

    /// Has the ensemble keep this many voters, from 1 to 15, and makes the other members observers. By default it is 3 for a
    /// node that [discovers](Node::discover) its peers, and otherwise only operators choose the voters.
    ///
    /// Give all members the same number. The one that counts is the leader's.
    pub fn voters(mut self, voters: usize) -> Self {
        self.voters = Some(voters);
        self
    }

    /// Sets how long one of those [voters](Self::voters) may be silent or behind before an observer takes its vote. By default 10 s.
    pub fn replace_after(mut self, patience: Duration) -> Self {
        self.replace_after = patience;
        self
    }

    /// Sets how long a replica that was [discovered](Node::discover) may be silent before it is removed. By default 5 minutes. If it
    /// comes back after all, it joins again.
    pub fn forget_after(mut self, patience: Duration) -> Self {
        self.forget_after = patience;
        self
    }

    /// Names the place, such as a rack or an availability zone, that a [discovered](Node::discover) replica shares a fate with.
    /// The voters are spread over as many zones as they can be.
    pub fn zone(mut self, zone: impl Into<String>) -> Self {
        self.zone = zone.into();
        self
    }

    /// Sets what members must prove to each other: at least 32 bytes, not counting white space around
    /// them. An ensemble needs one; [`generate_secret`](crate::generate_secret) makes one.
    pub fn secret(mut self, secret: impl AsRef<[u8]>) -> Self {
        self.secret = Some(Secret::new(secret.as_ref()));
        self
    }

    /// Sets a second secret that members and operators may prove instead, and that this node never proves to a member. An empty
    /// one means none.
    ///
    /// Three rolling restarts replace a secret: accept the new one, then swap the two, and then drop the old one.
    pub fn accepted_secret(mut self, secret: impl AsRef<[u8]>) -> Self {
        self.accepted_secret = Secret::unless_empty(secret.as_ref());
        self
    }

    /// Serves stock ZooKeeper clients at a `host:port`. With port 0, [`Node::client_address`] tells which.
    pub fn client_listener(mut self, address: impl Into<String>) -> Self {
        self.client_listener = Some(address.into());
        self
    }

    /// Serves health checks, metrics and a read-only console at a `host:port`, with no authentication. It
    /// needs the `http` feature.
    #[cfg(feature = "http")]
    pub fn http_listener(mut self, address: impl Into<String>) -> Self {
        self.http_listener = Some(address.into());
        self
    }

    /// As [`http_listener`](Self::http_listener), but if the address is taken the node starts without HTTP.
    #[cfg(feature = "http")]
    pub fn http_listener_if_free(self, address: impl Into<String>) -> Self {
        Self { is_http_optional: true, ..self.http_listener(address) }
    }

    /// Serves clients over TLS. It needs the `tls` feature.
    #[cfg(feature = "tls")]
    pub fn tls(mut self, tls: crate::Tls) -> Self {
        self.tls = Some(tls);
        self
    }

    /// Listens for peers at a `host:port` other than this node's address in [`members`](Self::members).
    pub fn peer_listener(mut self, address: impl Into<String>) -> Self {
        self.peer_listener = Some(address.into());
        self
    }

    /// Keeps the log in another directory than the rest, such as one on its own disk.
    pub fn log_dir(mut self, directory: impl Into<PathBuf>) -> Self {
        self.log_dir = Some(directory.into());
        self
    }

    /// Sets how clients are treated: timeouts, limits and permissions.
    pub fn settings(mut self, settings: Settings) -> Self {
        self.settings = settings;
        self
    }

    /// Writes a checkpoint after every so many bytes of log. By default it is 32 MiB, or half of what the
    /// checkpoint would write if that is more.
    pub fn checkpoint_bytes(mut self, bytes: u64) -> Self {
        self.checkpoint_bytes = Some(bytes);
        self
    }

    /// Sets how long a leader may be silent before it is replaced: from 60 ms to 10 s, by default 600 ms.
    pub fn election_timeout(mut self, timeout: Duration) -> Self {
        self.election_timeout = timeout;
        self
    }

    /// Keeps the ensemble from being raised above this version, so that members can go back to a release that knows
    /// no higher one. By default the version is raised as soon as every member supports it. It is never lowered.
    pub fn max_ensemble_version(mut self, version: u32) -> Self {
        self.max_ensemble_version = version;
        self
    }

    /// Sets how many threads serve clients and peers. By default half the cores, and at most 8.
    pub fn threads(mut self, threads: NonZero<usize>) -> Self {
        self.threads = Some(threads);
        self
    }

    /// Opens the data directory and the ports, and starts the node on threads of its own.
    ///
    /// This does not wait for the other members; [`Node::ready`] does. If it fails or is cancelled,
    /// nothing is left open or running.
    pub async fn start(self) -> Result<Node, NodeError> {
        Node::start(self.into_plan()?).await
    }

    /// Makes the checks that [`start`](Self::start) begins with, and opens no port and no data.
    pub fn check(self) -> Result<(), NodeError> {
        self.into_plan().map(drop)
    }

    pub(crate) fn into_plan(self) -> Result<Plan, NodeError> {
        self.settings.check().map_err(NodeError::configuration)?;
        if !(Duration::from_millis(60)..=Duration::from_secs(10)).contains(&self.election_timeout) {
            return Err(NodeError::configuration("the election timeout must be from 60 ms to 10 s"));
        }
        if self.max_ensemble_version < FIRST_VERSION {
            return Err(NodeError::configuration(format!("the lowest ensemble version is {FIRST_VERSION}")));
        }
        let secret = self.secret.clone().transpose().map_err(NodeError::configuration)?;
        let too_short = |error| NodeError::configuration(format!("the accepted secret: {error}"));
        let accepted_secret = self.accepted_secret.clone().map_err(too_short)?;
        let voter_policy = self.voter_policy()?;
        let own_address = self.own_address()?;
        let needs_secret = self.members.len() > 1 || self.discovery.is_some() || accepted_secret.is_some();
        if needs_secret && secret.is_none() {
            return Err(NodeError::configuration("an ensemble needs a secret that all its members share"));
        }
        let claim_patience = match self.members.len() {
            _ if secret.is_none() || !self.may_be_claimed => Duration::ZERO,
            0 => Duration::ZERO,
            1 => LONE_CLAIM_PATIENCE,
            _ => CLAIM_PATIENCE,
        };
        let half_the_cores =
            std::thread::available_parallelism().map_or(1, |cores| (cores.get() / 2).clamp(1, 8));
        let discovery = self.discovery.map(|it| it.into_listing(self.peer_listener.clone())).transpose()?;
        let (listing, discovery_listener) = discovery.unzip();
        let since_1970 =
            self.members_written_at.and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
        Ok(Plan {
            peer_listener: self
                .peer_listener
                .or(discovery_listener)
                .or(own_address)
                .filter(|_| secret.is_some()),
            client_listener: self.client_listener,
            http_listener: self.http_listener,
            is_http_optional: self.is_http_optional,
            #[cfg(feature = "tls")]
            tls: self
                .tls
                .map(zabra_server::ClientTls::load)
                .transpose()
                .map_err(NodeError::configuration)?
                .map(std::sync::Arc::new),
            settings: self.settings,
            threads: self.threads.map_or(half_the_cores, NonZero::get),
            config: Config {
                id: self.id,
                members: self.members.iter().map(Member::to_consensus).collect(),
                standalone_line: self
                    .standalone_line
                    .as_ref()
                    .filter(|_| self.members.is_empty())
                    .map(Member::to_consensus),
                lines_written_at_ms: since_1970.and_then(|since| since.as_millis().try_into().ok()),
                listing,
                voter_policy,
                zone: self.zone.trim().to_owned(),
                secret,
                accepted_secret,
                log_dir: self.log_dir.unwrap_or_else(|| self.data_dir.clone()),
                data_dir: self.data_dir,
                checkpoint_bytes: self.checkpoint_bytes,
                election_timeout: self.election_timeout,
                claim_patience,
                max_version: self.max_ensemble_version.min(LATEST_VERSION),
            },
        })
    }

    fn voter_policy(&self) -> Result<Option<VoterPolicy>, NodeError> {
        let is_discovered = self.discovery.is_some();
        let complaint = match self.voters {
            _ if is_discovered && !self.members.is_empty() => {
                "a node that discovers its peers cannot also list them".to_owned()
            }
            _ if !is_discovered && !self.zone.is_empty() => {
                "only a node that discovers its peers can name a zone".to_owned()
            }
            _ if self.zone.len() > MAX_ZONE_BYTES || self.zone.trim().contains(char::is_control) => {
                format!("a zone's name has at most {MAX_ZONE_BYTES} bytes, and no control characters")
            }
            None => return Ok(None),
            Some(voters) if !(1..=MAX_VOTERS).contains(&voters) => {
                format!("the number of voters must be from 1 to {MAX_VOTERS}")
            }
            Some(_) if is_discovered && self.forget_after < self.replace_after => {
                "a member cannot be forgotten sooner than its vote is replaced".to_owned()
            }
            Some(voters) => {
                let forget_after = if is_discovered { self.forget_after } else { Duration::MAX };
                return Ok(Some(VoterPolicy { voters, replace_after: self.replace_after, forget_after }));
            }
        };
        Err(NodeError::configuration(complaint))
    }

    /// Checks the list of members, and finds this node in it.
    fn own_address(&self) -> Result<Option<String>, NodeError> {
        if self.members.is_empty() {
            return Ok(None);
        }
        let mut ids = BTreeSet::new();
        for member in &self.members {
            let id = member.id();
            if !ids.insert(id) {
                return Err(NodeError::configuration(format!("member {id} is listed twice")));
            }
            member.check_address().map_err(NodeError::configuration)?;
        }
        if self.members.iter().all(Member::is_observer) {
            return Err(NodeError::configuration("an ensemble needs at least one member that votes"));
        }
        match self.members.iter().find(|member| member.id() == self.id) {
            Some(own) => Ok(Some(own.address().to_owned())),
            None => Err(NodeError::configuration(format!(
                "this node's id, {}, is not among the members",
                self.id
            ))),
        }
    }
}

use std::collections::BTreeSet;
use std::fmt;
use std::num::NonZero;
use std::path::PathBuf;
use std::time::Duration;

use zabra_consensus::{Config, Secret, SecretTooShort};
use zabra_tree::{FIRST_VERSION, LATEST_VERSION};

use crate::plan::Plan;
use crate::{Member, Node, NodeError, Settings};

/// How long a blank node that lists only itself waits for an existing ensemble to claim it, before it founds one.
const LONE_CLAIM_PATIENCE: Duration = Duration::from_secs(3);

/// The same for one that lists others. They must all be blank too, which seldom happens to members of an ensemble.
const CLAIM_PATIENCE: Duration = Duration::from_secs(1);

/// Describes a [`Node`] and starts it. Made by [`Node::builder`].
#[derive(Clone)]
#[must_use = "a builder does nothing until it is started"]
pub struct Builder {
    id: u64,
    data_dir: PathBuf,
    log_dir: Option<PathBuf>,
    members: Vec<Member>,
    secret: Option<Result<Secret, SecretTooShort>>,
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
}

impl Builder {
    pub(crate) fn new(id: u64, data_dir: PathBuf) -> Self {
        Self {
            id,
            data_dir,
            log_dir: None,
            members: Vec::new(),
            secret: None,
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
    /// A new ensemble forms once all of these are up. From then on the list only says where members are.
    pub fn members(mut self, members: impl IntoIterator<Item = impl Into<Member>>) -> Self {
        self.members = members.into_iter().map(Into::into).collect();
        self
    }

    /// Sets what members must prove to each other: at least 32 bytes, not counting white space around
    /// them. An ensemble needs one; [`generate_secret`](crate::generate_secret) makes one.
    pub fn secret(mut self, secret: impl AsRef<[u8]>) -> Self {
        self.secret = Some(Secret::new(secret.as_ref()));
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
        let own_address = self.own_address()?;
        if self.members.len() > 1 && secret.is_none() {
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
        Ok(Plan {
            peer_listener: own_address
                .filter(|_| secret.is_some())
                .map(|own| self.peer_listener.unwrap_or(own)),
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
                secret,
                log_dir: self.log_dir.unwrap_or_else(|| self.data_dir.clone()),
                data_dir: self.data_dir,
                checkpoint_bytes: self.checkpoint_bytes,
                election_timeout: self.election_timeout,
                claim_patience,
                max_version: self.max_ensemble_version.min(LATEST_VERSION),
            },
        })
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

//! One member's service to clients.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use zabra_consensus::{Config, Consensus, Role};
use zabra_host::net::Port;
use zabra_host::time::Instant;
use zabra_tree::ConnectionId;

use crate::intake::Intake;
use crate::survey::Surveys;
use crate::turns::Turns;
use crate::{MemberRole, MemberStatus, Replica};

/// Serves clients from a [`Replica`].
pub struct Server {
    pub(crate) replica: Arc<Replica>,
    pub(crate) consensus: Arc<Consensus>,
    pub(crate) config: Config,
    /// It is weak, so that a server which has stopped keeps no port bound.
    pub(crate) client_port: Option<Weak<dyn Port>>,
    pub(crate) secure_address: Option<SocketAddr>,
    #[cfg(feature = "tls")]
    pub(crate) tls: Option<Arc<crate::ClientTls>>,
    pub(crate) started_at: Instant,
    pub(crate) surveys: Surveys,
    pub(crate) turns: Arc<Turns>,
    pub(crate) intake: Intake,
    /// One long listing is made at a time.
    pub(crate) listing_turn: Arc<tokio::sync::Mutex<()>>,
    serving: watch::Sender<bool>,
    /// When this member last asked for a confirmation that a leader with a quorum then gave.
    last_contact: Mutex<Option<Instant>>,
    /// Starts at random, so that no two members, or runs of one, name a connection alike.
    next_connection: AtomicU64,
}

impl Server {
    /// A server that does not serve yet, and has no ports.
    pub(crate) fn new(config: Config, replica: Arc<Replica>, consensus: Arc<Consensus>) -> Self {
        Self {
            replica,
            consensus,
            config,
            client_port: None,
            secure_address: None,
            #[cfg(feature = "tls")]
            tls: None,
            started_at: Instant::now(),
            surveys: Surveys::default(),
            turns: Arc::default(),
            intake: Intake::default(),
            listing_turn: Arc::default(),
            serving: watch::Sender::new(false),
            last_contact: Mutex::new(None),
            next_connection: AtomicU64::new(zabra_host::entropy::random()),
        }
    }

    /// Whether the member is in touch with a quorum and up to date, and every change to that.
    pub fn serving(&self) -> watch::Receiver<bool> {
        self.serving.subscribe()
    }

    /// How the member treats its clients.
    pub fn settings(&self) -> &crate::Settings {
        &self.replica.settings
    }

    /// The member's part in the ensemble.
    pub fn consensus(&self) -> &Arc<Consensus> {
        &self.consensus
    }

    /// Where it listens for clients without TLS, if it does.
    pub fn client_address(&self) -> Option<SocketAddr> {
        Some(self.client_port.as_ref()?.upgrade()?.address())
    }

    /// The member's part, as far as it knows.
    pub fn role(&self) -> MemberRole {
        let view = self.consensus.view().borrow().clone();
        let is_observer =
            view.members().iter().any(|member| member.id == self.config.id && member.is_observer);
        match view.role {
            Role::Leader if self.is_serving() => MemberRole::Leader,
            Role::Leader | Role::Follower => MemberRole::Follower,
            Role::Observer if is_observer => MemberRole::Observer,
            Role::Observer => MemberRole::Joining,
        }
    }

    pub(crate) fn is_standalone(&self) -> bool {
        self.config.is_single() && !self.consensus.view().borrow().has_peers()
    }

    /// Asks every member how it is doing.
    pub async fn members(&self) -> Vec<MemberStatus> {
        self.surveys.members(&self.consensus).await
    }

    /// A member out of touch for this long sends its clients away to try another. No election takes as long.
    pub(crate) fn isolation_timeout(&self) -> Duration {
        Duration::from_millis(2500).max(3 * self.config.election_timeout)
    }

    pub(crate) fn is_serving(&self) -> bool {
        *self.serving.borrow()
    }

    /// Whether it serves reads without a quorum.
    pub(crate) fn is_read_only(&self) -> bool {
        self.replica.settings.read_only_mode
            && !self.is_serving()
            && self.consensus.objection().is_none()
            && self.started_at.elapsed() > self.isolation_timeout()
            && !self.replica.tree().is_blank()
    }

    /// Whether any client can get a session.
    pub(crate) fn is_answering(&self) -> bool {
        (self.is_serving() && !self.replica.tree().is_blank()) || self.is_read_only()
    }

    /// A client without credentials, unless such a one may do nothing.
    #[cfg(feature = "http")]
    pub(crate) fn anonymous_caller(&self) -> Option<zabra_tree::Caller> {
        #[cfg(feature = "tls")]
        if self.client_port.is_none() && self.tls.as_ref().is_some_and(|tls| tls.requires_certificate()) {
            return None;
        }
        let settings = &self.replica.settings;
        Some(crate::auth::newcomer(Vec::new(), settings))
            .filter(|caller| crate::auth::is_admitted(caller, &settings.security))
    }

    /// How long since the last contact with a quorum.
    pub(crate) fn silence(&self) -> Option<Duration> {
        self.last_contact.lock().map(|contact| contact.elapsed())
    }

    pub(crate) fn record_contact(&self, asked_at: Instant) {
        *self.last_contact.lock() = Some(asked_at);
        if self.serving.send_if_modified(|serving| !std::mem::replace(serving, true)) {
            tracing::info!("serving clients");
            // Their clients would rather have a session that can write.
            let connections = self.replica.connections();
            let read_only =
                connections.values().filter(|connection| connection.pipeline.lock().responder.is_read_only);
            read_only.for_each(|connection| connection.close());
        }
    }

    /// Sends every client away, until the next contact with a quorum.
    pub fn stop_serving(&self) {
        self.serving.send_replace(false);
        self.replica.attaching.lock().clear();
        self.replica.connections().values().for_each(|connection| connection.close());
    }

    pub(crate) fn new_connection_id(&self) -> ConnectionId {
        self.next_connection.fetch_add(1, Ordering::Relaxed)
    }
}

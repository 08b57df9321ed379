//! One member's service to clients.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use zabra_consensus::{Config, Consensus};
use zabra_host::task::Tasks;
use zabra_host::time::Instant;
use zabra_tree::ConnectionId;

use crate::admin::cluster_status::LastSurvey;
use crate::admin::reconfig;
use crate::net::listener;
use crate::net::listener::Admissions;
use crate::session::expiry;
use crate::session::lease;
use crate::{Ports, Replica};

/// Serves clients from a [`Replica`].
pub struct Server {
    pub(crate) replica: Arc<Replica>,
    pub(crate) consensus: Arc<Consensus>,
    pub(crate) config: Config,
    pub(crate) client_address: Option<SocketAddr>,
    pub(crate) secure_address: Option<SocketAddr>,
    #[cfg(feature = "tls")]
    pub(crate) tls: Option<Arc<crate::ClientTls>>,
    pub(crate) started_at: Instant,
    pub(crate) admissions: Admissions,
    pub(crate) last_survey: LastSurvey,
    serving: watch::Sender<bool>,
    /// When this member last asked for a confirmation that a leader with a quorum then gave.
    last_contact: Mutex<Option<Instant>>,
    /// Starts at random, so that no two members, or runs of one, name a connection alike.
    next_connection: AtomicU64,
}

impl Server {
    /// Starts serving, as soon as and for as long as the member is in touch with a quorum, until `tasks` end.
    pub fn start(
        config: Config,
        replica: Arc<Replica>,
        consensus: Arc<Consensus>,
        ports: Ports,
        tasks: &mut Tasks,
    ) -> Arc<Self> {
        let server = Arc::new(Self {
            replica,
            consensus,
            config,
            client_address: ports.plain.as_ref().map(|listener| listener.address()),
            secure_address: ports.secure.as_ref().map(|listener| listener.address()),
            #[cfg(feature = "tls")]
            tls: ports.tls.inspect(|tls| tasks.spawn(tls.clone().keep_current())),
            started_at: Instant::now(),
            admissions: Admissions::default(),
            last_survey: LastSurvey::default(),
            serving: watch::Sender::new(false),
            last_contact: Mutex::new(None),
            next_connection: AtomicU64::new(zabra_host::entropy::random()),
        });
        tasks.spawn(lease::run(server.clone()));
        tasks.spawn(expiry::watch_sessions(server.clone()));
        tasks.spawn(expiry::reap(server.clone()));
        tasks.spawn(reconfig::run(server.clone()));
        for (port, is_tls_only) in [(ports.plain, false), (ports.secure, true)] {
            if let Some(port) = port {
                tasks.spawn(listener::run(server.clone(), port, is_tls_only));
            }
        }
        server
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

    pub(crate) fn is_serving(&self) -> bool {
        *self.serving.borrow()
    }

    /// Whether it serves reads without a quorum.
    pub(crate) fn is_read_only(&self) -> bool {
        self.replica.settings.read_only_mode
            && !self.is_serving()
            && self.consensus.objection().is_none()
            && self.started_at.elapsed() > lease::isolation_timeout(self)
            && self.replica.state.read().tree.zxid() > 0
    }

    /// Whether any client can get a session.
    pub(crate) fn is_answering(&self) -> bool {
        self.is_serving() || self.is_read_only()
    }

    /// A client without credentials, unless such a one may do nothing.
    #[cfg(feature = "http")]
    pub(crate) fn anonymous_caller(&self) -> Option<zabra_tree::Caller> {
        #[cfg(feature = "tls")]
        if self.client_address.is_none() && self.tls.as_ref().is_some_and(|tls| tls.requires_certificate()) {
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
            let state = self.replica.state.read();
            state
                .connections
                .values()
                .filter(|link| link.pipeline.lock().is_read_only)
                .for_each(|link| link.close());
        }
    }

    /// Sends every client away, until the next contact with a quorum.
    pub fn stop_serving(&self) {
        self.serving.send_replace(false);
        self.replica.attaching.lock().clear();
        self.replica.state.read().connections.values().for_each(|link| link.close());
    }

    pub(crate) fn new_connection_id(&self) -> ConnectionId {
        self.next_connection.fetch_add(1, Ordering::Relaxed)
    }
}

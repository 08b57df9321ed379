use std::time::Duration;

use zabra_host::task::Spawner;
use zabra_host::thread::start_executor;
use zabra_types::Request;

use crate::options::Options;
use crate::tcp::TcpDialer;
use crate::{Bytes, Client, Error, driver};

/// Describes a connection over TCP. Made by [`Client::connector`].
#[derive(Clone)]
#[must_use = "a connector does nothing until it connects"]
pub struct Connector {
    hosts: String,
    options: Options,
}

impl std::fmt::Debug for Connector {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Connector").field("hosts", &self.hosts).finish_non_exhaustive()
    }
}

impl Client {
    /// Connects to one of `hosts`, a ZooKeeper connect string such as `a:2181,b:2181/app`. Cancelling gives up.
    pub async fn connect(hosts: &str) -> Result<Self, Error> {
        Self::connector(hosts).connect().await
    }

    /// As [`connect`](Self::connect), with options.
    pub fn connector(hosts: &str) -> Connector {
        let options = Options::new(Connector::DEFAULT_SESSION_TIMEOUT, 0xf_ffff);
        Connector { hosts: hosts.to_owned(), options }
    }
}

impl Connector {
    /// The session timeout that a client asks for unless told otherwise.
    pub const DEFAULT_SESSION_TIMEOUT: Duration = Duration::from_secs(10);

    /// Sets how long the session, and so its locks and ephemerals, outlives silence. The server may grant
    /// more or less: see [`Client::session_timeout`].
    pub fn session_timeout(mut self, timeout: Duration) -> Self {
        self.options.session_timeout = timeout;
        self
    }

    /// Sets how long [`connect`](Self::connect) keeps trying. By default, for the session timeout.
    pub fn connect_timeout(mut self, timeout: Duration) -> Self {
        self.options.connect_timeout = Some(timeout);
        self
    }

    /// Sets the longest request, for servers whose `jute.maxbuffer` is not the default of 1,048,575 bytes.
    /// A server hangs up on anything longer, so the client refuses it first.
    pub fn max_request_bytes(mut self, bytes: usize) -> Self {
        self.options.max_request_bytes = bytes;
        self
    }

    /// Authenticates every connection with the `digest` scheme.
    pub fn digest_auth(mut self, user: &str, password: &str) -> Self {
        let credential = Bytes::from(format!("{user}:{password}"));
        self.options.credentials.push(Request::Auth { scheme: "digest".to_owned(), credential });
        self
    }

    /// Opens a session. The client gets a thread of its own, so it works under any executor and keeps its
    /// session while the caller's is blocked. Cancelling ends that thread.
    pub async fn connect(self) -> Result<Client, Error> {
        let (hosts, chroot) = self.hosts.split_at(self.hosts.find('/').unwrap_or(self.hosts.len()));
        let dialer = Box::new(TcpDialer::new(hosts)?);
        let (sender, prepared) = tokio::sync::oneshot::channel();
        let options = self.options.clone();
        let drive = async move || {
            let (client, driving) = driver::prepare(dialer, Spawner::current(), &options);
            drop(sender.send(client));
            driving.await;
            || {}
        };
        let started = start_executor("zabra-client".to_owned(), 1, drive);
        started.map_err(|error| Error::Disconnected(format!("cannot start the client: {error}")))?;
        let mut client = prepared.await.map_err(|_| Error::Closed)?;
        if !chroot.is_empty() {
            client = client.chroot(chroot.trim())?;
        }
        client.first_session().await.map(|()| client)
    }
}

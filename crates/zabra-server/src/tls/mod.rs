//! TLS for clients, with certificates that are read again when their files change.

mod stores;
mod subject;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use rustls::server::WebPkiClientVerifier;
use rustls::{ProtocolVersion, RootCertStore, ServerConfig};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use zabra_host::net::Socket;
use zabra_host::time::sleep;
use zabra_types::Identity;

pub use self::stores::KeyStore;

/// How often the files are looked at.
const RELOAD_INTERVAL: Duration = Duration::from_secs(1);

/// What is asked of a client's certificate. Its subject becomes an `x509` identity.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ClientCertificates {
    /// None is asked for.
    Ignored,
    /// One that is shown must come from an authority in this store.
    Wanted(KeyStore),
    /// One must be shown, from an authority in this store.
    Required(KeyStore),
}

/// How clients are served over TLS.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tls {
    /// The server's key and certificate chain.
    pub keys: KeyStore,
    /// What is asked of clients.
    pub client_certificates: ClientCertificates,
    /// The `host:port` that takes only TLS.
    pub listener: Option<String>,
    /// Whether the plain client port takes TLS too.
    pub on_client_port: bool,
    /// The versions allowed, such as `TLSv1.3`. If empty, 1.2 and 1.3.
    pub protocols: Vec<String>,
    /// The cipher suites allowed, by IANA name. If empty, all that are built in; none of those is weak.
    pub cipher_suites: Vec<String>,
}

impl Tls {
    /// TLS on no port yet.
    pub fn new(keys: KeyStore, client_certificates: ClientCertificates) -> Self {
        Self {
            keys,
            client_certificates,
            listener: None,
            on_client_port: false,
            protocols: Vec::new(),
            cipher_suites: Vec::new(),
        }
    }

    fn authorities(&self) -> Option<&KeyStore> {
        match &self.client_certificates {
            ClientCertificates::Ignored => None,
            ClientCertificates::Wanted(store) | ClientCertificates::Required(store) => Some(store),
        }
    }

    fn modified(&self) -> Vec<Option<SystemTime>> {
        let stores = [Some(&self.keys), self.authorities()].into_iter().flatten();
        stores.map(|store| store.path.metadata().and_then(|file| file.modified()).ok()).collect()
    }

    fn load(&self) -> Result<TlsAcceptor, String> {
        let allows =
            |list: &[String], name: &str| list.is_empty() || list.iter().any(|listed| listed == name);
        let mut provider = Arc::unwrap_or_clone(zabra_consensus::crypto_provider());
        provider.cipher_suites.retain(|suite| {
            let version =
                if suite.version().version == ProtocolVersion::TLSv1_3 { "TLSv1.3" } else { "TLSv1.2" };
            let name = suite.suite().as_str().unwrap_or_default().replace("TLS13_", "TLS_");
            allows(&self.protocols, version) && allows(&self.cipher_suites, &name)
        });
        let mut versions = rustls::ALL_VERSIONS.to_vec();
        versions.retain(|version| provider.cipher_suites.iter().any(|suite| suite.version() == *version));
        let provider = Arc::new(provider);
        let builder = ServerConfig::builder_with_provider(provider.clone()).with_protocol_versions(&versions);
        let builder =
            builder.map_err(|_| "none of the allowed TLS versions and cipher suites is supported")?;

        let mut verifier = WebPkiClientVerifier::no_client_auth();
        if let Some(store) = self.authorities() {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(stores::read(store)?.trusted);
            let mut clients = WebPkiClientVerifier::builder_with_provider(roots.into(), provider);
            if let ClientCertificates::Wanted(_) = self.client_certificates {
                clients = clients.allow_unauthenticated();
            }
            verifier = clients.build().map_err(|error| format!("{}: {error}", store.path.display()))?;
        }
        let (contents, name) = (stores::read(&self.keys)?, self.keys.path.display());
        let key = contents.key.ok_or_else(|| format!("{name} holds no private key"))?;
        let config = builder.with_client_cert_verifier(verifier).with_single_cert(contents.chain, key);
        config.map(|config| Arc::new(config).into()).map_err(|error| match error {
            rustls::Error::InvalidCertificate(cause) => {
                format!("{name} needs a well-formed certificate of X.509 version 3: {cause}")
            }
            _ => format!("{name}: {error}"),
        })
    }
}

/// [`Tls`] with its files read.
pub struct ClientTls {
    pub(crate) settings: Tls,
    loaded: Mutex<Loaded>,
}

struct Loaded {
    acceptor: TlsAcceptor,
    modified: Vec<Option<SystemTime>>,
}

impl ClientTls {
    /// Reads the files. The error says in words what is wrong with them.
    pub fn load(settings: Tls) -> Result<Self, String> {
        let loaded = Loaded { modified: settings.modified(), acceptor: settings.load()? };
        Ok(Self { settings, loaded: Mutex::new(loaded) })
    }

    /// The `host:port` that takes only TLS.
    pub fn listener(&self) -> Option<String> {
        self.settings.listener.clone()
    }

    /// Whether a client without a certificate is turned away.
    pub(crate) fn requires_certificate(&self) -> bool {
        matches!(self.settings.client_certificates, ClientCertificates::Required(_))
    }

    /// Reads the files again whenever they have changed. A file caught half written leaves the old
    /// certificates in use until it changes again.
    pub(crate) async fn keep_current(self: Arc<Self>) {
        loop {
            sleep(RELOAD_INTERVAL).await;
            let tls = self.clone();
            _ = zabra_host::task::blocking(move || tls.reload_if_changed()).await;
        }
    }

    fn reload_if_changed(&self) {
        let modified = self.settings.modified();
        if std::mem::replace(&mut self.loaded.lock().modified, modified.clone()) != modified {
            match self.settings.load() {
                Ok(acceptor) => {
                    self.loaded.lock().acceptor = acceptor;
                    tracing::info!("the certificates are reloaded");
                }
                Err(cause) => tracing::warn!("keeping the old certificates: {cause}"),
            }
        }
    }

    /// Shakes hands, and returns who the client has shown itself to be, if anyone.
    pub(crate) async fn accept(
        &self,
        socket: Socket,
        address: SocketAddr,
    ) -> io::Result<(TlsStream<Socket>, Option<Identity>)> {
        let acceptor = self.loaded.lock().acceptor.clone();
        let stream = acceptor.accept(socket).await.inspect_err(|error| {
            // A probe that only hangs up is not worth a line.
            if error.kind() == io::ErrorKind::InvalidData {
                tracing::warn!(%address, "a TLS handshake failed: {error}");
            }
        })?;
        let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
        let identity =
            certificate.and_then(|der| subject::rfc2253(der)).map(|name| Identity::new("x509", name));
        Ok((stream, identity))
    }
}

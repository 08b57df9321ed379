//! The ensemble's secret, and the TLS that proves it without sending it.
//!
//! Every holder of the secret derives the same Ed25519 key and self-signed certificate, presents it, and
//! trusts nothing else. The handshake and the ciphers are plain mutual TLS 1.3.
//!
//! While a secret is being replaced, a member also trusts the certificate of an *accepted* secret. It shows that
//! certificate to no other member, and to an operator only if the operator asks for it by name.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use ring::hkdf;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{PrivatePkcs8KeyDer, ServerName, UnixTime};
use rustls::server::{ClientHello, ResolvesServerCert, WebPkiClientVerifier};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::time_provider::TimeProvider;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector, client};
use zabra_host::entropy::secret_bytes;
use zabra_host::net::Socket;

use crate::Failure;

const MIN_SECRET_BYTES: usize = 32;

/// The name in the certificate. It is never resolved.
const PEER_NAME: &str = "peer.zabra.invalid";

/// The application protocol of a connection to the peer port that carries a client's session, and no gRPC.
pub(crate) const TUNNEL_PROTOCOL: &[u8] = b"zabra-session";

/// What turns 32 bytes into a PKCS #8 Ed25519 key (RFC 8410).
const PKCS8_PREFIX: [u8; 16] = [0x30, 0x2e, 2, 1, 0, 0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 4, 0x22, 4, 0x20];

/// What the members of an ensemble, and its operators, have in common.
#[derive(Clone)]
pub struct Secret(Arc<[u8]>);

/// A secret that could be guessed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the secret has {0} bytes and needs at least {MIN_SECRET_BYTES}; `zabra secret` makes one")]
pub struct SecretTooShort(usize);

impl Secret {
    /// Takes a secret as a file holds it: a byte-order mark and surrounding white space do not count.
    pub fn new(contents: &[u8]) -> Result<Self, SecretTooShort> {
        let secret = contents.strip_prefix("\u{feff}".as_bytes()).unwrap_or(contents).trim_ascii();
        if secret.len() < MIN_SECRET_BYTES {
            Err(SecretTooShort(secret.len()))
        } else {
            Ok(Self(secret.into()))
        }
    }

    /// As [`Self::new`], where contents that are nothing but white space mean no secret.
    pub fn unless_empty(contents: &[u8]) -> Result<Option<Self>, SecretTooShort> {
        match Self::new(contents) {
            Err(SecretTooShort(0)) => Ok(None),
            secret => secret.map(Some),
        }
    }

    /// The text of a new secret.
    pub fn generate() -> Result<String, Failure> {
        Ok(base64::engine::general_purpose::URL_SAFE_NO_PAD
            .encode(secret_bytes::<MIN_SECRET_BYTES>().map_err(Failure::internal)?))
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

/// The ciphers for all of zabra's TLS. The process-wide default is the host's to choose.
#[allow(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but builds in seconds with any C compiler"
)]
pub fn crypto_provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// The certificate lasts as long as the secret does, so a wrong clock must not make it look expired or premature.
#[derive(Debug)]
struct Timeless;

impl TimeProvider for Timeless {
    fn current_time(&self) -> Option<UnixTime> {
        // In 2001. Any time within the certificate's two thousand years would do.
        Some(UnixTime::since_unix_epoch(Duration::from_secs(1_000_000_000)))
    }
}

type Cause = Box<dyn std::error::Error>;

/// What is derived from one secret.
#[derive(Debug)]
struct Credentials {
    certified: Arc<CertifiedKey>,
    /// What an operator asks for this certificate by. Like the certificate, it does not give the secret away.
    name: [u8; 32],
}

impl Credentials {
    fn derive(secret: &Secret, provider: &CryptoProvider) -> Result<Self, Cause> {
        let keys = hkdf::Salt::new(hkdf::HKDF_SHA256, b"zabra").extract(&secret.0);
        let expand = |purpose: &[u8]| {
            let mut bytes = [0; 32];
            let filled = keys.expand(&[purpose], hkdf::HKDF_SHA256).and_then(|key| key.fill(&mut bytes));
            filled.map(|()| bytes).map_err(|_| "cannot derive a key from the secret")
        };
        let key = PrivatePkcs8KeyDer::from([PKCS8_PREFIX.as_slice(), &expand(b"peer key 1")?].concat());
        let signer = rcgen::KeyPair::from_pkcs8_der_and_sign_algo(&key, &rcgen::PKCS_ED25519)?;
        let certificate = rcgen::CertificateParams::new([PEER_NAME.to_owned()])?.self_signed(&signer)?;
        let certified = CertifiedKey::from_der(vec![certificate.der().clone()], key.into(), provider)?;
        Ok(Self { certified: Arc::new(certified), name: expand(b"name 1")? })
    }
}

/// Answers an operator with the secret that the operator holds. The first is the member's own.
#[derive(Debug)]
struct ByName(Vec<Credentials>);

impl ResolvesServerCert for ByName {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let asked = hello.alpn().and_then(|mut protocols| protocols.next());
        let named = self.0.iter().find(|credentials| asked == Some(&credentials.name));
        Some(named.or(self.0.first())?.certified.clone())
    }
}

/// What a connection is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    Peer,
    Tunnel,
    Operator,
}

/// Both ends of a link between holders of one secret.
#[derive(Clone)]
pub(crate) struct Tls {
    client: Arc<ClientConfig>,
    own_name: [u8; 32],
    /// For peers and their tunnels.
    pub(crate) peer_acceptor: TlsAcceptor,
    pub(crate) operator_acceptor: TlsAcceptor,
    server_name: ServerName<'static>,
}

impl Tls {
    pub(crate) fn new(secret: &Secret, accepted: Option<&Secret>) -> Result<Self, Failure> {
        Self::derive(secret, accepted).map_err(Failure::internal)
    }

    fn derive(secret: &Secret, accepted: Option<&Secret>) -> Result<Self, Cause> {
        // Offered any other key exchange, the two ends spend a round trip to agree on one that takes ten times as long.
        let mut provider = Arc::unwrap_or_clone(crypto_provider());
        provider.kx_groups.retain(|group| group.name() == rustls::NamedGroup::X25519);
        let provider = Arc::new(provider);

        let derive = |secret| Credentials::derive(secret, &provider);
        let all = [secret].into_iter().chain(accepted).map(derive).collect::<Result<Vec<_>, Cause>>()?;
        let own = Arc::new(SingleCertAndKey::from(all[0].certified.clone()));
        let own_name = all[0].name;
        let mut trusted = RootCertStore::empty();
        for credentials in &all {
            trusted.add(credentials.certified.end_entity_cert()?.clone())?;
        }
        let trusted = Arc::new(trusted);

        let verifier =
            WebPkiClientVerifier::builder_with_provider(trusted.clone(), provider.clone()).build()?;
        let server = ServerConfig::builder_with_details(provider.clone(), Arc::new(Timeless))
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_client_cert_verifier(verifier);
        let mut for_peers = server.clone().with_cert_resolver(own.clone());
        for_peers.alpn_protocols = vec![TUNNEL_PROTOCOL.to_vec()];
        let client = ClientConfig::builder_with_details(provider, Arc::new(Timeless))
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_root_certificates(trusted)
            .with_client_cert_resolver(own);
        Ok(Self {
            client: Arc::new(client),
            own_name,
            peer_acceptor: Arc::new(for_peers).into(),
            operator_acceptor: Arc::new(server.with_cert_resolver(Arc::new(ByName(all)))).into(),
            server_name: PEER_NAME.try_into()?,
        })
    }

    pub(crate) async fn connect(
        &self,
        socket: Socket,
        purpose: Purpose,
    ) -> std::io::Result<client::TlsStream<Socket>> {
        let protocols = match purpose {
            Purpose::Peer => Vec::new(),
            Purpose::Tunnel => vec![TUNNEL_PROTOCOL.to_vec()],
            Purpose::Operator => vec![self.own_name.to_vec()],
        };
        let connector = TlsConnector::from(self.client.clone());
        let connecting = connector.with_alpn(protocols).connect(self.server_name.clone(), socket);
        connecting.await.map_err(|error| match error.get_ref().and_then(|cause| cause.downcast_ref()) {
            Some(rustls::Error::InvalidCertificate(_)) => std::io::Error::other("it has a different secret"),
            _ => error,
        })
    }
}

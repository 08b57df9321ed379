//! The ensemble's secret, and the TLS that proves it without sending it.
//!
//! Every holder of the secret derives the same Ed25519 key and self-signed certificate, presents it, and
//! trusts nothing else. The handshake and the ciphers are plain mutual TLS 1.3.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use ring::hkdf;
use rustls::pki_types::{PrivatePkcs8KeyDer, ServerName, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::time_provider::TimeProvider;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector, client, server};
use zabra_host::entropy::secret_bytes;
use zabra_host::net::Socket;

use crate::Failure;

const MIN_SECRET_BYTES: usize = 32;

/// The name in the certificate. It is never resolved.
const PEER_NAME: &str = "peer.zabra.invalid";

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
pub fn crypto_provider() -> Arc<rustls::crypto::CryptoProvider> {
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

/// Both ends of a link between holders of one secret.
#[derive(Clone)]
pub(crate) struct Tls {
    connector: TlsConnector,
    acceptor: TlsAcceptor,
    name: ServerName<'static>,
}

impl Tls {
    pub(crate) fn new(secret: &Secret) -> Result<Self, Failure> {
        Self::derive(secret).map_err(Failure::internal)
    }

    fn derive(secret: &Secret) -> Result<Self, Box<dyn std::error::Error>> {
        let mut seed = [0; 32];
        let keys = hkdf::Salt::new(hkdf::HKDF_SHA256, b"zabra").extract(&secret.0);
        let expanded = keys.expand(&[b"peer key 1"], hkdf::HKDF_SHA256).and_then(|key| key.fill(&mut seed));
        expanded.map_err(|_| "cannot derive a key from the secret")?;
        let key = PrivatePkcs8KeyDer::from([PKCS8_PREFIX.as_slice(), &seed].concat());
        let signer = rcgen::KeyPair::from_pkcs8_der_and_sign_algo(&key, &rcgen::PKCS_ED25519)?;
        let certificate =
            rcgen::CertificateParams::new([PEER_NAME.to_owned()])?.self_signed(&signer)?.der().clone();

        let mut trusted = RootCertStore::empty();
        trusted.add(certificate.clone())?;
        // Offered any other key exchange, the two ends spend a round trip to agree on one that takes ten times as long.
        let mut provider = Arc::unwrap_or_clone(crypto_provider());
        provider.kx_groups.retain(|group| group.name() == rustls::NamedGroup::X25519);
        let trusted = Arc::new(trusted);
        let provider = Arc::new(provider);
        let verifier =
            WebPkiClientVerifier::builder_with_provider(trusted.clone(), provider.clone()).build()?;
        let server = ServerConfig::builder_with_details(provider.clone(), Arc::new(Timeless))
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_client_cert_verifier(verifier)
            .with_single_cert(vec![certificate.clone()], key.clone_key().into())?;
        let client = ClientConfig::builder_with_details(provider, Arc::new(Timeless))
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_root_certificates(trusted)
            .with_client_auth_cert(vec![certificate], key.into())?;
        Ok(Self {
            connector: Arc::new(client).into(),
            acceptor: Arc::new(server).into(),
            name: PEER_NAME.try_into()?,
        })
    }

    pub(crate) async fn connect(&self, socket: Socket) -> std::io::Result<client::TlsStream<Socket>> {
        self.connector.connect(self.name.clone(), socket).await.map_err(|error| {
            match error.get_ref().and_then(|cause| cause.downcast_ref()) {
                Some(rustls::Error::InvalidCertificate(_)) => {
                    std::io::Error::other("it has a different secret")
                }
                _ => error,
            }
        })
    }

    pub(crate) async fn accept(&self, socket: Socket) -> std::io::Result<server::TlsStream<Socket>> {
        self.acceptor.accept(socket).await
    }
}

//! Reads key stores and trust stores.

use std::path::PathBuf;

use p12_keystore::{Certificate, KeyStoreEntry, Pkcs12ImportPolicy};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer};

/// A PEM or PKCS12 file of keys or certificates.
#[derive(Clone, PartialEq, Eq)]
pub struct KeyStore {
    pub(super) path: PathBuf,
    password: String,
}

impl KeyStore {
    /// The file at `path`, with no password.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), password: String::new() }
    }

    /// Sets the password of a PKCS12 file.
    #[must_use]
    pub fn password(self, password: impl Into<String>) -> Self {
        Self { password: password.into(), ..self }
    }
}

impl std::fmt::Debug for KeyStore {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("KeyStore").field("path", &self.path).finish_non_exhaustive()
    }
}

const JKS_MAGIC: [u8; 4] = [0xfe, 0xed, 0xfe, 0xed];

/// A key with its chain, or certificates alone.
pub(super) struct Contents {
    pub(super) key: Option<PrivateKeyDer<'static>>,
    pub(super) chain: Vec<CertificateDer<'static>>,
    /// What it vouches for as a trust store.
    pub(super) trusted: Vec<CertificateDer<'static>>,
}

/// Goes by the contents: `keytool` has long written PKCS12 into files that are called `.jks`.
pub(super) fn read(store: &KeyStore) -> Result<Contents, String> {
    let name = store.path.display();
    let bytes = std::fs::read(&store.path).map_err(|error| format!("cannot read {name}: {error}"))?;
    if bytes.starts_with(&JKS_MAGIC) {
        return Err(format!(
            "{name} is a JKS store; convert it with: \
             keytool -importkeystore -srckeystore {name} -destkeystore {name}.p12 -deststoretype PKCS12"
        ));
    }
    let text = String::from_utf8_lossy(&bytes);
    match text.contains("-----BEGIN ") {
        true if text.contains("ENCRYPTED") => Err(format!(
            "{name} has an encrypted key; convert it with: openssl pkcs12 -export -in {name} -out {name}.p12"
        )),
        true => read_pem(text.trim_start_matches('\u{feff}').as_bytes())
            .map_err(|error| format!("{name}: {error}")),
        false => read_pkcs12(&bytes, &store.password)
            .map_err(|error| format!("{name} is not PKCS12 with that password: {error}")),
    }
}

fn read_pem(text: &[u8]) -> Result<Contents, rustls::pki_types::pem::Error> {
    let key = PrivateKeyDer::pem_slice_iter(text).next().transpose()?;
    let chain = CertificateDer::pem_slice_iter(text).collect::<Result<Vec<_>, _>>()?;
    Ok(Contents { key, trusted: chain.clone(), chain })
}

fn read_pkcs12(bytes: &[u8], password: &str) -> Result<Contents, p12_keystore::error::Error> {
    let store = p12_keystore::KeyStore::from_pkcs12(bytes, password, Pkcs12ImportPolicy::Relaxed)?;
    let chain = store.private_key_chain().map(|(_, chain)| chain);
    let key = chain.map(|chain| PrivatePkcs8KeyDer::from(chain.key().as_der().to_vec()).into());
    let der = |certificate: &Certificate| certificate.as_der().to_vec().into();
    // As in Java, a key's own certificate is trusted, and the authorities in its chain are not.
    let trusted = store.entries().filter_map(|(_, entry)| match entry {
        KeyStoreEntry::Certificate(one) => Some(one),
        KeyStoreEntry::PrivateKeyChain(chain) => chain.certs().first(),
        KeyStoreEntry::Secret(_) => None,
    });
    let chain = chain.into_iter().flat_map(|chain| chain.certs()).map(der).collect();
    Ok(Contents { key, chain, trusted: trusted.map(der).collect() })
}

//! Reads key stores and trust stores.

use p12_keystore::{KeyStoreEntry, Pkcs12ImportPolicy};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer};

use super::KeyStore;

const JKS_MAGIC: [u8; 4] = [0xfe, 0xed, 0xfe, 0xed];

/// A key with its chain, or certificates alone.
pub(super) struct Contents {
    pub(super) key: Option<PrivateKeyDer<'static>>,
    pub(super) certificates: Vec<CertificateDer<'static>>,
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
    Ok(Contents { key, certificates: CertificateDer::pem_slice_iter(text).collect::<Result<_, _>>()? })
}

fn read_pkcs12(bytes: &[u8], password: &str) -> Result<Contents, p12_keystore::error::Error> {
    let store = p12_keystore::KeyStore::from_pkcs12(bytes, password, Pkcs12ImportPolicy::Relaxed)?;
    let chain = store.private_key_chain().map(|(_, chain)| chain);
    let key = chain.map(|chain| PrivatePkcs8KeyDer::from(chain.key().as_der().to_vec()).into());
    let trusted = store
        .entries()
        .filter_map(|(_, entry)| if let KeyStoreEntry::Certificate(one) = entry { Some(one) } else { None });
    let certificates = chain.into_iter().flat_map(|chain| chain.certs()).chain(trusted);
    Ok(Contents {
        key,
        certificates: certificates.map(|certificate| certificate.as_der().to_vec().into()).collect(),
    })
}

//! Super users, SASL, enforced authentication and TLS.

use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use zabra::{ClientCertificates, Identity, KeyStore, Security, Tls};

use super::properties::Properties;
use super::text::{host_and_port, read_text};
use super::{jaas, sources};

/// The last part of the class name of each provider that zabra has, and its scheme.
const PROVIDERS: [(&str, &str); 4] = [
    ("SASLAuthenticationProvider", "sasl"),
    ("X509AuthenticationProvider", "x509"),
    ("DigestAuthenticationProvider", "digest"),
    ("IPAuthenticationProvider", "ip"),
];

pub(super) fn security(properties: &mut Properties, has_tls: bool) -> anyhow::Result<Security> {
    let mut security = Security::default();
    for key in properties.keys_starting_with("authProvider.") {
        let class: String = properties.take(&key)?.unwrap_or_default();
        let known = PROVIDERS
            .iter()
            .find(|(name, _)| class.strip_prefix("org.apache.zookeeper.server.auth.") == Some(name));
        let (_, scheme) =
            known.with_context(|| format!("{key} is {class:?}, and zabra cannot load Java classes"))?;
        security.extra_schemes.push((*scheme).to_owned());
    }
    security.extra_schemes.extend(has_tls.then(|| "x509".to_owned()));

    let sasl_keys =
        properties.keys_starting_with("superUser").into_iter().filter(|key| sources::is_sasl_super_user(key));
    let other_keys = [
        ("DigestAuthenticationProvider.superDigest", "digest"),
        ("X509AuthenticationProvider.superUser", "x509"),
    ];
    for (key, scheme) in other_keys
        .map(|(key, scheme)| (key.to_owned(), scheme))
        .into_iter()
        .chain(sasl_keys.map(|key| (key, "sasl")))
    {
        security.super_users.extend(properties.take::<String>(&key)?.map(|id| Identity::new(scheme, id)));
    }
    security.skip_acls = properties.flag("skipACL")?.unwrap_or(false);

    let section = properties.take("sasl.serverconfig")?.unwrap_or_else(|| "Server".to_owned());
    if let Some(path) = properties.take::<PathBuf>("java.security.auth.login.config")? {
        security.sasl_users = jaas::users(&read_text(&path)?, &section, &properties.system)
            .with_context(|| path.display().to_string())?;
    }
    security.allow_failed_sasl = properties.flag("allowSaslFailedClients")?.unwrap_or(false);

    let schemes = properties.list("enforce.auth.schemes")?;
    if properties.flag("enforce.auth.enabled")? == Some(true) {
        ensure!(!schemes.is_empty(), "enforce.auth.enabled needs enforce.auth.schemes");
        security.required_schemes = schemes;
    }
    if properties.flag("sessionRequireClientSASLAuth")? == Some(true) {
        security.required_schemes = vec!["sasl".to_owned()];
    }
    for scheme in &security.required_schemes {
        match scheme.as_str() {
            "digest" | "ip" => {}
            "sasl" => ensure!(
                !security.sasl_users.is_empty(),
                "SASL is required, but java.security.auth.login.config gives no users"
            ),
            "x509" => ensure!(has_tls, "x509 is required, but no port takes TLS"),
            _ => bail!("enforce.auth.schemes has the unknown scheme {scheme:?}"),
        }
    }
    Ok(security)
}

fn store(properties: &mut Properties, name: &str) -> anyhow::Result<Option<KeyStore>> {
    let location: Option<PathBuf> = properties.take(&format!("ssl.{name}.location"))?;
    let mut password: String = properties.take(&format!("ssl.{name}.password"))?.unwrap_or_default();
    if let Some(path) = properties.take::<PathBuf>(&format!("ssl.{name}.passwordPath"))? {
        password = read_text(&path)?.trim_end_matches(['\r', '\n']).to_owned();
    }
    Ok(location.map(|location| KeyStore::new(location).password(password)))
}

/// `None` if no port takes TLS.
pub(super) fn tls(properties: &mut Properties) -> anyhow::Result<Option<Tls>> {
    let (port, host) =
        (properties.take("secureClientPort")?, properties.take::<String>("secureClientPortAddress")?);
    let on_client_port = properties.flag("client.portUnification")?.unwrap_or(false);
    let (keys, authorities) = (store(properties, "keyStore")?, store(properties, "trustStore")?);
    let client_auth: String = properties.take("ssl.clientAuth")?.unwrap_or_else(|| "need".to_owned());
    let (mut protocols, cipher_suites) =
        (properties.list("ssl.enabledProtocols")?, properties.list("ssl.ciphersuites")?);
    if let Some(protocol) = properties
        .take::<String>("ssl.protocol")?
        .filter(|protocol| protocols.is_empty() && protocol == "TLSv1.3")
    {
        protocols.push(protocol);
    }
    let provider: Option<String> = properties.take("ssl.authProvider")?;
    ensure!(provider.is_none_or(|name| name == "x509"), "ssl.authProvider can only be x509");
    if port.is_none() && !on_client_port {
        return Ok(None);
    }
    let authorities = || {
        authorities.context("client certificates need ssl.trustStore.location; or set ssl.clientAuth=none")
    };
    let client_certificates = match client_auth.to_ascii_lowercase().as_str() {
        "none" => ClientCertificates::Ignored,
        "want" => ClientCertificates::Wanted(authorities()?),
        "need" => ClientCertificates::Required(authorities()?),
        _ => bail!("ssl.clientAuth is {client_auth:?}: expected none, want or need"),
    };
    let mut tls = Tls::new(keys.context("TLS needs ssl.keyStore.location")?, client_certificates);
    tls.listener = port.map(|port| host_and_port(host.as_deref().unwrap_or("0.0.0.0"), port));
    (tls.on_client_port, tls.protocols, tls.cipher_suites) = (on_client_port, protocols, cipher_suites);
    Ok(Some(tls))
}

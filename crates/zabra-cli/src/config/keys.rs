//! What to make of the keys that zabra does not use.

use anyhow::ensure;

use super::properties::Properties;

/// Parts of the names, in lower case, of settings that restrict who gets in or who sees what.
const SECURITY_MARKS: [&str; 12] = [
    "ssl",
    "sasl",
    "auth",
    "secure",
    "x509",
    "kerberos",
    "jaas",
    "portunification",
    "superuser",
    "skipacl",
    "digestalg",
    "enforcequota",
];

/// Settings that decide who the members are or what a majority is.
const QUORUM_PREFIXES: [&str; 3] = ["group.", "weight.", "dynamicConfigFile"];

fn is_switched_off(value: &str) -> bool {
    ["", "false", "no"].contains(&value.to_ascii_lowercase().as_str())
}

/// The remaining keys, unless one of them asks for something that it would be unsafe to go without.
pub(super) fn safe_to_ignore(properties: &Properties) -> anyhow::Result<Vec<String>> {
    let named = |is_meant: fn(&str) -> bool| {
        let keys = properties.remaining().filter(|(key, value)| is_meant(key) && !is_switched_off(value));
        keys.map(|(key, _)| key).collect::<Vec<_>>().join(", ")
    };
    let security = named(|key| SECURITY_MARKS.iter().any(|mark| key.to_ascii_lowercase().contains(mark)));
    ensure!(
        security.is_empty(),
        "zabra lacks these security settings, and will not start without them: {security}"
    );
    let quorum = named(|key| QUORUM_PREFIXES.iter().any(|prefix| key.starts_with(prefix)));
    ensure!(quorum.is_empty(), "zabra does not support these settings for the quorum: {quorum}");
    let misspelled = named(|key| key.starts_with("zabra."));
    ensure!(misspelled.is_empty(), "zabra has no such settings: {misspelled}");
    Ok(properties.remaining().map(|(key, _)| key.escape_debug().to_string()).collect())
}

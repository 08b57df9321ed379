//! What to make of the keys that zabra does not use.

/// What a key comes to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Honoured,
    /// What it is for does not arise, for this reason.
    Unneeded(&'static str),
    /// It had no effect on ZooKeeper, for this reason, and so has none here.
    Dead(&'static str),
    /// zabra lacks it, and can safely run without.
    Unsupported,
    /// zabra lacks it, and for this reason does not start.
    Fatal(&'static str),
}

/// The beginnings of keys, and why they are not needed.
const UNNEEDED: [(&[&str], &str); 11] = [
    (
        &[
            "initLimit",
            "syncLimit",
            "connectToLearnerMasterLimit",
            "electionAlg",
            "cnxTimeout",
            "electionPortBindRetry",
            "leaderServes",
            "peerType",
            "syncEnabled",
            "observerMasterPort",
            "tcpKeepAlive",
            "quorumCnxnTimeoutMs",
            "multiAddress.",
            "standaloneEnabled",
        ],
        "Raft takes the place of ZAB",
    ),
    (
        &[
            "autopurge.",
            "snapCount",
            "snapSizeLimitInKb",
            "preAllocSize",
            "snapshot.",
            "txnLogSizeLimitInKb",
            "commitLogCount",
            "digest.enabled",
        ],
        "zabra manages its own files",
    ),
    (&["forceSync", "fsync.warningthresholdms"], "every write is synced"),
    (&["sslQuorum", "ssl.quorum.", "portUnification"], "peers always use mutual TLS, keyed by the secret"),
    (&["requireClientAuthScheme"], "ZooKeeper ignores it too; sessionRequireClientSASLAuth requires SASL"),
    (&["emulate353TTLNodes"], "TTL znodes in the form of ZooKeeper 3.5.3 are always imported"),
    (&["client.certReload"], "certificates are always reloaded"),
    (&["ssl.keyStore.type", "ssl.trustStore.type"], "a store's contents say what it is"),
    (
        &[
            "serverCnxnFactory",
            "globalOutstandingLimit",
            "nio.",
            "netty.",
            "commitProcessor.",
            "clientPortListenBacklog",
            "fips-mode",
            "log.",
            "root.logger",
            "jmx.",
        ],
        "it tunes the Java server",
    ),
    (&["metricsProvider."], "metrics are at /metrics on the admin port"),
    (
        &[
            "clientCnxnSocket",
            "client.secure",
            "sasl.client",
            "ssl.hostnameVerification",
            "request.timeout",
            "jaasLoginRenew",
        ],
        "it does not affect how a server treats clients",
    ),
];

/// Parts of the names, in lower case, of settings that restrict who gets in or who sees what.
const SECURITY_MARKS: [&str; 9] =
    ["ssl", "sasl", "auth", "secure", "x509", "jaas", "portunification", "forcehttps", "digestalg"];

fn is_switched_off(value: &str) -> bool {
    ["", "false", "no"].contains(&value.to_ascii_lowercase().as_str())
}

/// The verdict on a key that nothing has taken.
pub(super) fn judge(key: &str, value: &str) -> Verdict {
    let lower = key.to_ascii_lowercase();
    let starts_with_any = |prefixes: &[&str]| prefixes.iter().any(|prefix| key.starts_with(prefix));
    match UNNEEDED.iter().find(|(prefixes, _)| starts_with_any(prefixes)) {
        Some((_, reason)) => Verdict::Unneeded(reason),
        None if key.starts_with("zabra.") => Verdict::Fatal("zabra has no such setting"),
        // The one setting that restricts by being off.
        None if key == "DigestAuthenticationProvider.enabled" => match value.eq_ignore_ascii_case("true") {
            true => Verdict::Unneeded("digest authentication is always on"),
            false => Verdict::Fatal("digest authentication cannot be switched off"),
        },
        None if is_switched_off(value) => Verdict::Unsupported,
        None if lower.contains("kerberos") || lower.contains("krb5") => {
            Verdict::Fatal("Kerberos is not supported")
        }
        None if key.starts_with("quorum.auth.") => {
            Verdict::Fatal("peers prove zabra.secretFile instead; remove it")
        }
        None if starts_with_any(&["group.", "weight.", "oraclePath"]) => {
            Verdict::Fatal("a quorum is always a plain majority")
        }
        None if SECURITY_MARKS.iter().any(|mark| lower.contains(mark)) => {
            Verdict::Fatal("zabra lacks this security setting")
        }
        None => Verdict::Unsupported,
    }
}

//! The variables of ZooKeeper's container image.

use std::path::PathBuf;

use anyhow::Context;

use super::properties::{Lines, read_lines};

/// Each variable, the key it sets, and the image's default.
const VARIABLES: [(&str, &str, &str); 11] = [
    ("ZOO_DATA_DIR", "dataDir", "/data"),
    ("ZOO_DATA_LOG_DIR", "dataLogDir", "/datalog"),
    ("ZOO_TICK_TIME", "tickTime", "2000"),
    ("ZOO_INIT_LIMIT", "initLimit", ""),
    ("ZOO_SYNC_LIMIT", "syncLimit", ""),
    ("ZOO_MAX_CLIENT_CNXNS", "maxClientCnxns", ""),
    ("ZOO_STANDALONE_ENABLED", "standaloneEnabled", ""),
    ("ZOO_ADMINSERVER_ENABLED", "admin.enableServer", ""),
    ("ZOO_AUTOPURGE_PURGEINTERVAL", "autopurge.purgeInterval", ""),
    ("ZOO_AUTOPURGE_SNAPRETAINCOUNT", "autopurge.snapRetainCount", ""),
    ("ZOO_4LW_COMMANDS_WHITELIST", "4lw.commands.whitelist", ""),
];

/// A variable's value, unless it is unset or blank.
pub(super) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

pub(super) fn conf_dir() -> PathBuf {
    variable("ZOO_CONF_DIR").unwrap_or_else(|| "/conf".to_owned()).into()
}

/// As in that image, a `zoo.cfg` that is there is used in place of the variables.
pub(super) fn read() -> anyhow::Result<Lines> {
    let file = conf_dir().join("zoo.cfg");
    let mut lines = if file.exists() { read_lines(&file)? } else { from_variables()? };
    if let Some(path) = variable("ZABRA_SECRET_FILE") {
        if variable("ZABRA_CREATE_SECRET").is_some_and(|value| value == "true") {
            crate::process::read_or_create_secret(path.as_ref())?;
        }
        lines.insert("zabra.secretFile".to_owned(), path);
    }
    lines.extend(
        variable("ZABRA_ACCEPTED_SECRET_FILE").map(|path| ("zabra.acceptedSecretFile".to_owned(), path)),
    );
    Ok(lines)
}

fn from_variables() -> anyhow::Result<Lines> {
    let mut settings = Lines::new();
    // A container's address can change under it, when it is reconnected to its network.
    settings.insert("quorumListenOnAllIPs".to_owned(), "true".to_owned());
    for (name, key, default) in VARIABLES {
        if let Some(value) = variable(name).or_else(|| (!default.is_empty()).then(|| default.to_owned())) {
            settings.insert(key.to_owned(), value);
        }
    }
    let servers = variable("ZOO_SERVERS").unwrap_or_else(|| "server.1=localhost:2888:3888;2181".to_owned());
    for (name, lines) in
        [("ZOO_SERVERS", servers), ("ZOO_CFG_EXTRA", variable("ZOO_CFG_EXTRA").unwrap_or_default())]
    {
        for line in lines.split_whitespace() {
            let (key, value) = line
                .split_once('=')
                .with_context(|| format!("{name} has {line:?}, which is not key=value"))?;
            settings.insert(key.to_owned(), value.to_owned());
        }
    }
    Ok(settings)
}

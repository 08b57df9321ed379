//! The variables of ZooKeeper's container image.

use std::path::PathBuf;

use anyhow::Context;

use super::properties::Properties;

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
pub(super) fn read() -> anyhow::Result<Properties> {
    let file = conf_dir().join("zoo.cfg");
    let mut properties = if file.exists() { Properties::read(&file)? } else { from_variables()? };
    if let Some(path) = variable("ZABRA_SECRET_FILE") {
        if variable("ZABRA_CREATE_SECRET").is_some_and(|value| value == "true") {
            crate::process::read_or_create_secret(path.as_ref())?;
        }
        properties.set("zabra.secretFile", &path);
    }
    Ok(properties)
}

fn from_variables() -> anyhow::Result<Properties> {
    let mut properties = Properties::default();
    // A container's address can change under it, when it is reconnected to its network.
    properties.set("quorumListenOnAllIPs", "true");
    for (name, key, default) in VARIABLES {
        if let Some(value) = variable(name).or_else(|| (!default.is_empty()).then(|| default.to_owned())) {
            properties.set(key, &value);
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
            properties.set(key, value);
        }
    }
    Ok(properties)
}

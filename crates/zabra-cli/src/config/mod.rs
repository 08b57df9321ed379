//! Turns a ZooKeeper's `zoo.cfg` and `myid` into a node's description.

mod environment;
mod keys;
mod properties;
mod server_line;

use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use zabra::{Builder, Node, Settings};

use self::properties::Properties;
use self::server_line::ServerLine;

/// Where a member's configuration is.
#[derive(clap::Args)]
#[group(required = true, multiple = false)]
#[command(next_help_heading = "Configuration")]
pub(crate) struct Source {
    /// The member's zoo.cfg
    #[arg(long, short, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Take it from the ZOO_* variables of ZooKeeper's container image
    #[arg(long)]
    from_env: bool,
}

/// What a configuration comes to.
pub(crate) struct Config {
    pub(crate) builder: Builder,
    /// Keys that mean nothing to zabra, and that it is safe to run without.
    pub(crate) ignored_keys: Vec<String>,
    /// The HTTP address, if nobody asked for it. A member starts without it if it is taken.
    pub(crate) default_http_address: Option<String>,
}

impl Source {
    pub(crate) fn load(&self) -> anyhow::Result<Config> {
        match &self.config {
            Some(path) => {
                interpret(&mut Properties::read(path)?, None).with_context(|| path.display().to_string())
            }
            None => {
                let id = environment::variable("ZOO_MY_ID").unwrap_or_else(|| "1".to_owned());
                let id = id
                    .parse()
                    .with_context(|| format!("ZOO_MY_ID is {id:?}, which is not a member's number"))?;
                interpret(&mut environment::read()?, Some(id))
            }
        }
    }
}

/// The member that a server line describes.
pub(crate) fn parse_member(id: u64, line: &str) -> anyhow::Result<zabra::Member> {
    server_line::parse(id, line).map(|line| line.member)
}

/// `default_id` stands in for a missing `myid`.
fn interpret(properties: &mut Properties, default_id: Option<u64>) -> anyhow::Result<Config> {
    let data_dir: PathBuf = properties.take("dataDir")?.context("dataDir is not set")?;
    let log_dir: PathBuf = properties.take("dataLogDir")?.unwrap_or_else(|| data_dir.clone());
    refuse_zookeeper_data(&data_dir)?;
    refuse_zookeeper_data(&log_dir)?;

    let lines = server_line::take_all(properties)?;
    let is_standalone =
        lines.is_empty() || (properties.flag("standaloneEnabled")?.unwrap_or(true) && lines.len() == 1);
    let id = match read_myid(&data_dir)?.or(default_id) {
        Some(id) => id,
        None if is_standalone => lines.first().map_or(1, |line| line.member.id()),
        None => bail!(
            "{} is missing; it holds the N of this member's server.N line",
            data_dir.join("myid").display()
        ),
    };
    let own_line = lines.iter().find(|line| is_standalone || line.member.id() == id);
    let mut builder = Node::builder(id, data_dir).log_dir(log_dir).settings(settings(properties)?);
    builder = builder.client_listener(client_listener(properties, own_line)?);
    let listens_everywhere = properties.flag("quorumListenOnAllIPs")? == Some(true);
    if !is_standalone {
        let own_line = own_line.with_context(|| format!("myid is {id}, and there is no server.{id} line"))?;
        if listens_everywhere {
            builder = builder.peer_listener(format!("0.0.0.0:{}", own_line.peer_port));
        }
        builder = builder.members(lines.iter().map(|line| line.member.clone()));
    }
    match properties.take::<PathBuf>("zabra.secretFile")? {
        Some(path) => {
            builder = builder
                .secret(std::fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?);
        }
        None => ensure!(
            is_standalone || lines.len() == 1,
            "an ensemble needs zabra.secretFile, naming a file with the same secret on every member; \
             `zabra secret > FILE` makes one"
        ),
    }
    builder = tune(builder, properties)?;
    let (builder, default_http_address) = match http_listener(properties)? {
        Some((address, true)) => (builder.http_listener(address), None),
        unasked => (builder, unasked.map(|(address, _)| address)),
    };
    Ok(Config { builder, ignored_keys: keys::safe_to_ignore(properties)?, default_http_address })
}

/// The HTTP address unless it is switched off, and whether any setting asked for it.
fn http_listener(properties: &mut Properties) -> anyhow::Result<Option<(String, bool)>> {
    let is_enabled = properties.flag("admin.enableServer")?;
    let (host, port) =
        (properties.take::<String>("admin.serverAddress")?, properties.take("admin.serverPort")?);
    let is_asked_for = is_enabled.is_some() || host.is_some() || port.is_some();
    let address = host_and_port(host.as_deref().unwrap_or("127.0.0.1"), port.unwrap_or(8080));
    Ok((is_enabled != Some(false)).then_some((address, is_asked_for)))
}

/// zabra's own settings.
fn tune(mut builder: Builder, properties: &mut Properties) -> anyhow::Result<Builder> {
    if let Some(bytes) = properties.take("zabra.checkpointBytes")? {
        builder = builder.checkpoint_bytes(bytes);
    }
    if let Some(ms) = properties.take("zabra.electionTimeout")? {
        builder = builder.election_timeout(Duration::from_millis(ms));
    }
    if let Some(threads) = properties.take::<NonZero<usize>>("zabra.threads")? {
        builder = builder.threads(threads);
    }
    Ok(builder)
}

fn settings(properties: &mut Properties) -> anyhow::Result<Settings> {
    let mut settings = Settings::default();
    settings.tick = properties.millis("tickTime")?.unwrap_or(settings.tick);
    settings.min_session_timeout = properties.millis("minSessionTimeout")?;
    settings.max_session_timeout = properties.millis("maxSessionTimeout")?;
    settings.reap_interval =
        properties.millis("znode.container.checkIntervalMs")?.unwrap_or(settings.reap_interval);
    settings.max_connections_per_address =
        properties.size("maxClientCnxns")?.unwrap_or(settings.max_connections_per_address);
    settings.max_connections = properties.size("maxCnxns")?.unwrap_or(settings.max_connections);
    settings.max_request_bytes = properties.size("jute.maxbuffer")?.unwrap_or(settings.max_request_bytes);
    settings.max_data_bytes = properties.take("zabra.maxDataBytes")?.unwrap_or(settings.max_data_bytes);
    settings.four_letter_words = properties.list("4lw.commands.whitelist")?;
    settings.ttl_nodes = properties.flag("extendedTypesEnabled")?.unwrap_or(false);
    settings.super_digest = properties.take("DigestAuthenticationProvider.superDigest")?;
    Ok(settings)
}

/// The port may come from `clientPort` or from this member's server line.
fn client_listener(properties: &mut Properties, own_line: Option<&ServerLine>) -> anyhow::Result<String> {
    let (key_port, key_host) =
        (properties.take::<u16>("clientPort")?, properties.take::<String>("clientPortAddress")?);
    let line_port = own_line.and_then(|line| line.client_port);
    if let Some((key_port, line_port)) = key_port.zip(line_port) {
        ensure!(
            key_port == line_port,
            "clientPort is {key_port}, but this member's server line says {line_port}"
        );
    }
    let port = key_port.or(line_port).context("clientPort is not set")?;
    let host = key_host.or_else(|| own_line?.client_host.clone()).unwrap_or_else(|| "0.0.0.0".to_owned());
    Ok(host_and_port(&host, port))
}

/// Joins them, with an IPv6 host in brackets.
fn host_and_port(host: &str, port: u16) -> String {
    if host.contains(':') && !host.starts_with('[') {
        format!("[{host}]:{port}")
    } else {
        format!("{host}:{port}")
    }
}

fn read_myid(data_dir: &Path) -> anyhow::Result<Option<u64>> {
    let path = data_dir.join("myid");
    if !path.exists() {
        return Ok(None);
    }
    let text = properties::read_text(&path)?;
    let id = text.trim().lines().next().unwrap_or_default().trim();
    id.parse()
        .map(Some)
        .with_context(|| format!("{} holds {id:?}, which is not a member's number", path.display()))
}

/// Starting empty beside ZooKeeper's data would look to clients as if all of it were lost.
fn refuse_zookeeper_data(directory: &Path) -> anyhow::Result<()> {
    let path = directory.join("version-2");
    let has_files =
        std::fs::read_dir(&path).map_or_else(|_| path.exists(), |mut files| files.next().is_some());
    ensure!(!has_files, "{} holds ZooKeeper's data, which zabra cannot import", path.display());
    Ok(())
}

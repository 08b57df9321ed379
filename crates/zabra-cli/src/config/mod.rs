//! Turns a ZooKeeper's configuration into a node's description.

mod dynamic_file;
mod environment;
mod jaas;
mod jvm_flags;
mod keys;
mod properties;
mod scripts;
mod security;
mod sources;
mod text;

use std::collections::BTreeMap;
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use zabra::{Builder, Member, Node, ServerLine, Settings};

pub(crate) use self::dynamic_file::DynamicFile;
pub(crate) use self::keys::Verdict;
use self::properties::{Properties, read_lines};
use self::text::{host_and_port, read_text};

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
    /// Whether the member finds its peers by a name, and so can join again by itself.
    pub(crate) is_discovered: bool,
    /// The file to keep current, if `reconfig` is on and there is one.
    pub(crate) dynamic_file: Option<DynamicFile>,
    /// Every key in it.
    pub(crate) verdicts: BTreeMap<String, Verdict>,
    /// Why no member can start from it.
    pub(crate) obstacles: Vec<String>,
}

impl Source {
    /// A configuration that a member can start from.
    pub(crate) fn load(&self) -> anyhow::Result<Config> {
        let config = self.examine()?;
        ensure!(config.obstacles.is_empty(), "{}", config.obstacles.join("\n"));
        Ok(config)
    }

    /// A configuration, with whatever would keep a member from starting.
    pub(crate) fn examine(&self) -> anyhow::Result<Config> {
        if let Some(path) = &self.config {
            let file = read_lines(path)?;
            let properties = sources::merge(jvm_flags::read(path)?, file);
            return interpret(properties, path, None).with_context(|| path.display().to_string());
        }
        let id = environment::variable("ZOO_MY_ID").unwrap_or_else(|| "1".to_owned());
        let id =
            id.parse().with_context(|| format!("ZOO_MY_ID is {id:?}, which is not a member's number"))?;
        let file = environment::conf_dir().join("zoo.cfg");
        let flags = jvm_flags::read(&file)?;
        interpret(sources::merge(flags, environment::read()?), &file, Some(id))
    }
}

/// The member that a server line describes.
pub(crate) fn parse_member(id: u64, line: &str) -> anyhow::Result<Member> {
    Ok(Member::from_line(id, &line.parse()?))
}

/// `file` is the `zoo.cfg`, which need not exist. `default_id` stands in for a missing `myid`.
fn interpret(mut properties: Properties, file: &Path, default_id: Option<u64>) -> anyhow::Result<Config> {
    let dynamic_path = properties.take::<PathBuf>("dynamicConfigFile")?;
    if let Some(path) = &dynamic_path {
        for (key, value) in read_lines(path)? {
            let is_about_members =
                ["server.", "group.", "weight.", "version"].iter().any(|start| key.starts_with(start));
            ensure!(is_about_members, "{} has {key}, which ZooKeeper takes only in zoo.cfg", path.display());
            properties.set(&key, &value);
        }
        properties.take::<String>("version")?;
    }
    let properties = &mut properties;
    let data_dir: PathBuf = properties.take("dataDir")?.context("dataDir is not set")?;
    let log_dir: PathBuf = properties.take("dataLogDir")?.unwrap_or_else(|| data_dir.clone());
    let lines = server_lines(properties)?;
    let is_standalone_enabled = properties.flag("standaloneEnabled")?.unwrap_or(true);
    let listens_everywhere = properties.flag("quorumListenOnAllIPs")? == Some(true);
    let name = properties.take::<String>("zabra.discover")?;
    let is_discovered = name.is_some();
    let (builder, own_line) = match name {
        // One line can only be there for its client port, as the container image's default is.
        Some(name) if lines.len() <= 1 => (Node::discover(name, data_dir), lines.values().next()),
        Some(_) => bail!("zabra.discover and server lines are two ways to name the members; remove one"),
        None => listed_member(data_dir, &lines, default_id, is_standalone_enabled, listens_everywhere)?,
    };
    let mut builder = tune(builder.log_dir(log_dir), properties)?;
    let written_at = |path: &Path| std::fs::metadata(path).and_then(|metadata| metadata.modified()).ok();
    if let Some(time) = written_at(file).max(dynamic_path.as_deref().and_then(written_at)) {
        builder = builder.members_written_at(time);
    }

    let (tls, mut settings) = (security::tls(properties)?, settings(properties)?);
    settings.security = security::security(properties, tls.is_some())?;
    settings.allow_single_voter = !is_standalone_enabled;
    let dynamic_file = dynamic_path.filter(|_| settings.allow_reconfig).map(DynamicFile);
    match client_listener(properties, own_line, dynamic_file.is_some())? {
        Some(address) => builder = builder.client_listener(address),
        None => ensure!(tls.as_ref().is_some_and(|tls| tls.listener.is_some()), "clientPort is not set"),
    }
    builder = http_listener(tls.into_iter().fold(builder.settings(settings), Builder::tls), properties)?;

    let mut obstacles = Vec::new();
    match properties.take::<PathBuf>("zabra.secretFile")? {
        Some(path) => builder = builder.secret(read_secret(&path)?),
        None if lines.len() > 1 || is_discovered => obstacles.push(
            "an ensemble needs zabra.secretFile, naming a file with the same secret on every member; \
             `zabra secret > FILE` makes one"
                .to_owned(),
        ),
        None => {}
    }
    if let Some(path) = properties.take::<PathBuf>("zabra.acceptedSecretFile")? {
        builder = builder.accepted_secret(read_secret(&path)?);
    }
    let verdicts = properties.verdicts(keys::judge);
    for (key, verdict) in &verdicts {
        if let Verdict::Fatal(reason) = verdict {
            obstacles.push(format!("{key}: {reason}"));
        }
    }
    Ok(Config { builder, is_discovered, dynamic_file, verdicts, obstacles })
}

fn read_secret(path: &Path) -> anyhow::Result<Vec<u8>> {
    std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

/// Describes a member by its `myid` and the server lines, and finds its own line.
fn listed_member(
    data_dir: PathBuf,
    lines: &BTreeMap<u64, ServerLine>,
    default_id: Option<u64>,
    is_standalone_enabled: bool,
    listens_everywhere: bool,
) -> anyhow::Result<(Builder, Option<&ServerLine>)> {
    let is_standalone = lines.len() <= usize::from(is_standalone_enabled);
    let id = match read_myid(&data_dir)?.or(default_id) {
        Some(id) => id,
        None if is_standalone => lines.keys().next().copied().unwrap_or(1),
        None => bail!(
            "{} is missing; it holds the N of this member's server.N line",
            data_dir.join("myid").display()
        ),
    };
    let members = lines.iter().map(|(&id, line)| Member::from_line(id, line));
    let mut builder = Node::builder(id, data_dir);
    if let Some(own_line) = lines.get(&id).filter(|_| listens_everywhere) {
        let everywhere = if own_line.host.starts_with('[') { "::" } else { "0.0.0.0" };
        builder = builder.peer_listener(host_and_port(everywhere, own_line.peer_port));
    }
    if is_standalone {
        return Ok((members.fold(builder, Builder::standalone_line), lines.values().next()));
    }
    let own_line =
        lines.get(&id).with_context(|| format!("myid is {id}, and there is no server.{id} line"))?;
    Ok((builder.members(members), Some(own_line)))
}

fn server_lines(properties: &mut Properties) -> anyhow::Result<BTreeMap<u64, ServerLine>> {
    let keys = properties.keys_starting_with("server.");
    let take = |key: String| {
        let id = key["server.".len()..]
            .parse()
            .with_context(|| format!("{key} does not end in a member's number"))?;
        Ok((id, properties.take(&key)?.with_context(|| format!("{key} is empty"))?))
    };
    keys.into_iter().map(take).collect()
}

/// HTTP is on by default, but a member does not fail for a port that nobody asked for.
fn http_listener(builder: Builder, properties: &mut Properties) -> anyhow::Result<Builder> {
    let is_enabled = properties.flag("admin.enableServer")?;
    let (host, port) =
        (properties.take::<String>("admin.serverAddress")?, properties.take("admin.serverPort")?);
    let address = host_and_port(host.as_deref().unwrap_or("127.0.0.1"), port.unwrap_or(8080));
    Ok(match (is_enabled, host, port) {
        (Some(false), ..) => builder,
        (None, None, None) => builder.http_listener_if_free(address),
        _ => builder.http_listener(address),
    })
}

/// zabra's own settings.
fn tune(mut builder: Builder, properties: &mut Properties) -> anyhow::Result<Builder> {
    if let Some(bytes) = properties.take("zabra.checkpointBytes")? {
        builder = builder.checkpoint_bytes(bytes);
    }
    if let Some(ms) = properties.take("zabra.electionTimeout")? {
        builder = builder.election_timeout(Duration::from_millis(ms));
    }
    if let Some(version) = properties.take("zabra.maxEnsembleVersion")? {
        builder = builder.max_ensemble_version(version);
    }
    if let Some(threads) = properties.take::<NonZero<usize>>("zabra.threads")? {
        builder = builder.threads(threads);
    }
    if let Some(voters) = properties.take("zabra.voters")? {
        builder = builder.voters(voters);
    }
    if let Some(zone) = properties.take::<String>("zabra.zone")? {
        builder = builder.zone(zone);
    }
    if let Some(patience) = properties.millis("zabra.replaceAfter")? {
        builder = builder.replace_after(patience);
    }
    if let Some(patience) = properties.millis("zabra.forgetAfter")? {
        builder = builder.forget_after(patience);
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
    settings.history_changes = properties.size("zabra.historyChanges")?.unwrap_or(settings.history_changes);
    settings.history_bytes = properties.size("zabra.historyBytes")?.unwrap_or(settings.history_bytes);
    settings.four_letter_words = properties.list("4lw.commands.whitelist")?;
    settings.ttl_nodes = properties.flag("extendedTypesEnabled")?.unwrap_or(false);
    settings.enforce_quotas = properties.flag("enforceQuota")?.unwrap_or(false);
    settings.allow_reconfig = properties.flag("reconfigEnabled")?.unwrap_or(false);
    settings.read_only_mode = properties.flag("readonlymode.enabled")?.unwrap_or(false);
    Ok(settings)
}

/// The port may come from `clientPort` or from this member's server line. A line that `reconfig` may have rewritten has the last word.
fn client_listener(
    properties: &mut Properties,
    own_line: Option<&ServerLine>,
    is_line_rewritten: bool,
) -> anyhow::Result<Option<String>> {
    let (key_port, key_host) =
        (properties.take::<u16>("clientPort")?, properties.take::<String>("clientPortAddress")?);
    let line_port = own_line.and_then(|line| line.client_port);
    if let Some((key_port, line_port)) = key_port.zip(line_port) {
        ensure!(
            key_port == line_port || is_line_rewritten,
            "clientPort is {key_port}, but this member's server line says {line_port}"
        );
    }
    let host = key_host.or_else(|| own_line?.client_host.clone()).unwrap_or_else(|| "0.0.0.0".to_owned());
    // To ZooKeeper, port 0 means no plain port.
    Ok(line_port.or(key_port).filter(|&port| port != 0).map(|port| host_and_port(&host, port)))
}

fn read_myid(data_dir: &Path) -> anyhow::Result<Option<u64>> {
    let path = data_dir.join("myid");
    if !path.exists() {
        return Ok(None);
    }
    let text = read_text(&path)?;
    let id = text.trim().lines().next().unwrap_or_default().trim();
    id.parse()
        .map(Some)
        .with_context(|| format!("{} holds {id:?}, which is not a member's number", path.display()))
}

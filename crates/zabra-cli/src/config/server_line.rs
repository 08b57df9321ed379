//! `server.N=host:peerPort:secondPort[:participant|:observer][;[clientHost:]clientPort]`

use std::net::IpAddr;

use anyhow::{Context, bail};
use zabra::Member;

use super::host_and_port;
use super::properties::Properties;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct ServerLine {
    pub(super) member: Member,
    pub(super) peer_port: u16,
    pub(super) client_host: Option<String>,
    pub(super) client_port: Option<u16>,
}

pub(super) fn take_all(properties: &mut Properties) -> anyhow::Result<Vec<ServerLine>> {
    let keys = properties.remaining().filter(|(key, _)| key.starts_with("server."));
    let keys: Vec<String> = keys.map(|(key, _)| key.to_owned()).collect();
    let mut take = |key: &String| {
        let value: String = properties.take(key)?.unwrap_or_default();
        let id = key["server.".len()..]
            .parse()
            .with_context(|| format!("{key} does not end in a member's number"))?;
        parse(id, &value).with_context(|| format!("{key} is {value:?}"))
    };
    keys.iter().map(&mut take).collect()
}

/// Splits off a leading host, which is in brackets if it is IPv6.
fn split_host(text: &str) -> Option<(&str, &str)> {
    match text.strip_prefix('[') {
        Some(rest) => rest.split_once("]:"),
        None => text.split_once(':').filter(|(host, _)| !host.is_empty()),
    }
}

fn parse_port(text: &str) -> anyhow::Result<u16> {
    text.trim().parse().with_context(|| format!("{text:?} is not a port"))
}

pub(super) fn parse(id: u64, line: &str) -> anyhow::Result<ServerLine> {
    let (peer_part, client_part) = line.split_once(';').unwrap_or((line, ""));
    let (host, ports) = split_host(peer_part.trim()).context("expected host:port:port")?;
    let fields: Vec<&str> = ports.split(':').map(str::trim).collect();
    let (peer_port, second_port, role) = match fields[..] {
        [peer] => (peer, None, "participant"),
        [peer, second] => (peer, Some(second), "participant"),
        [peer, second, role] => (peer, Some(second), role),
        _ => bail!("expected host:port:port, with an IPv6 host in brackets"),
    };
    let peer_port = parse_port(peer_port)?;
    let mut member = Member::new(id, host_and_port(host, peer_port));
    if let Some(port) = second_port {
        member = member.second_port(parse_port(port)?);
    }
    match role.to_ascii_lowercase().as_str() {
        "participant" => {}
        "observer" => member = member.observer(),
        _ => bail!("{role:?} is neither participant nor observer"),
    }
    let client_part = client_part.trim();
    let (client_host, client_port) = match split_host(client_part) {
        Some((host, port)) => (Some(host), Some(parse_port(port)?)),
        None => (None, (!client_part.is_empty()).then(|| parse_port(client_part)).transpose()?),
    };
    // Only an address that was spelled out is known to be one that clients can reach.
    if let Some((host, port)) = client_host.zip(client_port)
        && !host.parse::<IpAddr>().is_ok_and(|ip| ip.is_unspecified())
    {
        member = member.client_address(host_and_port(host, port));
    }
    Ok(ServerLine { member, peer_port, client_host: client_host.map(str::to_owned), client_port })
}

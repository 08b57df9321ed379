//! `server.N=host:peerPort:secondPort[:participant|:observer][;[clientHost:]clientPort]`

use std::net::IpAddr;
use std::str::FromStr;

use zabra_consensus::Member;

/// The value of a `server.N` line, in a `zoo.cfg` or a reconfig request. Parse one with [`str::parse`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ServerLine {
    /// The peer host, with an IPv6 address in brackets.
    pub host: String,
    /// The port that carries all peer traffic.
    pub peer_port: u16,
    /// ZooKeeper's election port, which zabra only shows.
    pub second_port: Option<u16>,
    /// Whether the member never votes.
    pub is_observer: bool,
    /// The host of the client part, with an IPv6 address in brackets.
    pub client_host: Option<String>,
    /// The port of the client part.
    pub client_port: Option<u16>,
}

/// Why some text is not a [`ServerLine`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ServerLineError(String);

/// Splits off a leading host, which is in brackets if it is IPv6.
fn split_host(text: &str) -> Option<(&str, &str)> {
    let end = if text.starts_with('[') { text.find("]:")? + 1 } else { text.find(':')? };
    let host = text[..end].trim();
    (!host.is_empty() && !host.contains(|c: char| c.is_whitespace() || c.is_control()))
        .then(|| (host, &text[end + 1..]))
}

fn parse_port(text: &str) -> Result<u16, ServerLineError> {
    text.trim().parse().map_err(|_| ServerLineError(format!("{text:?} is not a port")))
}

impl FromStr for ServerLine {
    type Err = ServerLineError;

    /// Of several addresses joined by `|`, the first is used.
    fn from_str(line: &str) -> Result<Self, ServerLineError> {
        let malformed =
            || ServerLineError("expected host:port:port, with an IPv6 host in brackets".to_owned());
        let (peer_part, client_part) = line.split_once(';').unwrap_or((line, ""));
        let role = peer_part.rsplit(':').next().unwrap_or_default().trim().to_ascii_lowercase();
        let (host, ports) =
            split_host(peer_part.split('|').next().unwrap_or_default().trim()).ok_or_else(malformed)?;
        let is_role =
            |field: &&str| ["participant", "observer"].contains(&field.trim().to_ascii_lowercase().as_str());
        let mut fields: Vec<&str> = ports.split(':').collect();
        let is_observer = fields
            .pop_if(|last| is_role(last))
            .is_some_and(|last| last.trim().eq_ignore_ascii_case("observer"))
            || role == "observer";
        let (peer_port, second_port) = match fields[..] {
            [peer] => (parse_port(peer)?, None),
            [peer, second] => (parse_port(peer)?, Some(parse_port(second)?)),
            _ => return Err(malformed()),
        };
        let (client_host, client_port) = match split_host(client_part.trim()) {
            Some((host, port)) => (Some(host.to_owned()), Some(parse_port(port)?)),
            None => (None, (!client_part.trim().is_empty()).then(|| parse_port(client_part)).transpose()?),
        };
        Ok(Self { host: host.to_owned(), peer_port, second_port, is_observer, client_host, client_port })
    }
}

impl ServerLine {
    /// The client address, if it is spelled out. Only then is it known to be one that clients can reach.
    pub fn published_client_address(&self) -> Option<String> {
        let (host, port) = self.client_host.as_ref().zip(self.client_port)?;
        let is_wildcard = host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|ip| ip.is_unspecified());
        (!is_wildcard).then(|| format!("{host}:{port}"))
    }

    /// The member that this line of a `reconfig` describes. Its client part is published even if it is a wildcard, because new
    /// members use the reply as their file.
    pub(crate) fn to_member(&self, id: u64) -> Member {
        let address = format!("{}:{}", self.host, self.peer_port);
        let client_host = self.client_host.as_deref().unwrap_or("0.0.0.0");
        let client_address = self.client_port.map(|port| format!("{client_host}:{port}"));
        let details = details(&address, self.second_port, client_address.as_deref());
        Member { id, address, details, is_observer: self.is_observer }
    }
}

/// The [`Member::details`] of the member at `address`.
pub fn details(address: &str, second_port: Option<u16>, client_address: Option<&str>) -> String {
    let second_port =
        second_port.map_or_else(|| zabra_consensus::second_port(address), |port| format!(":{port}"));
    let client_part = client_address.map(|address| format!(";{address}")).unwrap_or_default();
    format!("{second_port}{client_part}")
}

/// A member's line in `/zookeeper/config`.
pub fn server_line(Member { id, address, details, is_observer }: &Member) -> String {
    let role = if *is_observer { "observer" } else { "participant" };
    let (second_port, client_part) = details.split_at(details.find(';').unwrap_or(details.len()));
    format!("server.{id}={address}{second_port}:{role}{client_part}")
}

/// The members as ZooKeeper lists them. A single node, which has no address, lists nothing.
pub(crate) fn server_lines(members: &[Member]) -> String {
    let listed = members.iter().filter(|member| !member.address.is_empty());
    listed.map(|member| server_line(member) + "\n").collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_line_is_published_as_curator_needs_it() {
        for (line, published) in [
            ("a:2888:3888", "a:2888:3888:participant"),
            (" a:2888:3888:Observer ; 2181 ", "a:2888:3888:observer;0.0.0.0:2181"),
            ("a:2888:3888:participant;0.0.0.0:2181", "a:2888:3888:participant;0.0.0.0:2181"),
            ("[::1]:2888:3888;[::]:2181", "[::1]:2888:3888:participant;[::]:2181"),
            ("[fe80::1]:2888:3888;[fe80::1]:2181", "[fe80::1]:2888:3888:participant;[fe80::1]:2181"),
            ("a:2888:3888|b:2889:3889:observer;a:2181", "a:2888:3888:observer;a:2181"),
            ("a:2888", "a:2888:2889:participant"),
        ] {
            let member = line.parse::<ServerLine>().unwrap().to_member(1);
            assert_eq!(server_lines(&[member]), format!("server.1={published}\n"));
        }
        for wildcard in ["a:1:2;2181", "a:1:2;0.0.0.0:2181", "a:1:2;[::]:2181"] {
            assert_eq!(wildcard.parse::<ServerLine>().unwrap().published_client_address(), None);
        }
        for bad in ["", "a", "::1:2888:3888", "a:2888:3888:voter", "a:x:3888", "a:2888:3888;b", "a\nb:1:2"] {
            assert!(bad.parse::<ServerLine>().is_err(), "{bad:?}");
        }
    }
}

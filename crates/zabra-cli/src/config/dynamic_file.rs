//! Keeps the file that `dynamicConfigFile` names current, since probes read a member's role from it.

use std::io::Write;
use std::net::IpAddr;
use std::path::PathBuf;

use anyhow::Context;
use tempfile::NamedTempFile;
use zabra::{Member, Node, NodeEvent};

use super::properties::read_lines;

pub(crate) struct DynamicFile(pub(super) PathBuf);

impl DynamicFile {
    /// Runs until the node stops.
    pub(crate) async fn keep_current(&self, node: &Node) {
        let mut events = node.events();
        // The members that the file was right about.
        let mut described = Vec::new();
        let mut members = Vec::new();
        while let Some(event) = events.next().await {
            match event {
                NodeEvent::Members(latest) => members = latest,
                NodeEvent::Ready(true) => {}
                _ => continue,
            }
            if described.is_empty() {
                described.clone_from(&members);
            }
            // Until it is ready its list may be an old one, and without its own line it could not start again.
            let is_listed =
                members.iter().any(|member| member.id() == node.id() && !member.address().is_empty());
            if !node.is_ready() || !is_listed {
                continue;
            }
            match self.write(node.id(), &described, &members) {
                Ok(()) => described.clone_from(&members),
                Err(error) => tracing::warn!("cannot bring {} up to date: {error:#}", self.0.display()),
            }
        }
    }

    fn write(&self, own: u64, described: &[Member], members: &[Member]) -> anyhow::Result<()> {
        let path = std::fs::canonicalize(&self.0)?;
        let written = read_lines(&path)?;
        let mut text = String::new();
        for member in members {
            let published = member.to_string();
            let (key, now) = published.split_once('=').context("a member has no line")?;
            let before = described.iter().find(|it| it.id() == member.id()).map(Member::to_string);
            let before =
                before.as_deref().and_then(|line| line.split_once('=')).map_or(now, |(_, value)| value);
            let line =
                written.get(key).map_or(now.to_owned(), |it| updated(it, before, now, member.id() == own));
            text += &format!("{key}={line}\n");
        }
        if std::fs::read(&path)? == text.as_bytes() {
            return Ok(());
        }
        let mut draft = NamedTempFile::new_in(path.parent().context("it is in no directory")?)?;
        draft.write_all(text.as_bytes())?;
        draft.as_file().set_permissions(std::fs::metadata(&path)?.permissions())?;
        draft.as_file().sync_all()?;
        Ok(draft.persist(&path).map(drop)?)
    }
}

/// The three parts of a server line, as they are spelled.
#[derive(Clone, Copy)]
struct Parts<'a> {
    peer: &'a str,
    role: &'a str,
    client: &'a str,
}

impl<'a> Parts<'a> {
    fn of(line: &'a str) -> Self {
        let (rest, client) = line.split_once(';').unwrap_or((line, ""));
        let has_role = |(_, role): &(&str, &str)| role.trim().parse::<u16>().is_err();
        let (peer, role) = rest.rsplit_once(':').filter(has_role).unwrap_or((rest, ""));
        Self { peer: peer.trim(), role, client: client.trim() }
    }
}

/// The host of a peer part or a client part, and the ports after it. A bare port has no host.
fn split_host(part: &str) -> (&str, &str) {
    let end = if part.starts_with('[') { part.find("]:").map(|at| at + 1) } else { part.find(':') };
    end.map_or(("", part), |end| (&part[..end], &part[end + 1..]))
}

fn is_wildcard(host: &str) -> bool {
    host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|ip| ip.is_unspecified())
}

/// Carries over to the `written` line what has changed between two published ones. Whatever has not changed keeps this member's
/// own spelling, and the member goes on listening on the interfaces that it has.
fn updated(written: &str, before: &str, now: &str, is_own: bool) -> String {
    let [written, before, now] = [written, before, now].map(Parts::of);
    let peer = match (split_host(written.peer), split_host(now.peer)) {
        _ if now.peer == before.peer => written.peer.to_owned(),
        ((host, _), (_, ports)) if is_own && is_wildcard(host) => format!("{host}:{ports}"),
        _ => now.peer.to_owned(),
    };
    let client = match (split_host(written.client), split_host(now.client)) {
        _ if now.client.is_empty() || (now.client == before.client && !written.client.is_empty()) => {
            written.client.to_owned()
        }
        ((own_host, _), (host, port)) if is_own && !own_host.is_empty() && is_wildcard(host) => {
            format!("{own_host}:{port}")
        }
        _ => now.client.to_owned(),
    };
    let separator = if client.is_empty() { "" } else { ";" };
    format!("{peer}:{}{separator}{client}", now.role)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_members_own_line_takes_only_what_has_changed() {
        let before = "a:1:2:observer";
        for (written, now, expected) in [
            ("nat:7:8;9", before, "nat:7:8:observer;9"),
            ("[::1]:7:8:observer", "a:1:2:participant", "[::1]:7:8:participant"),
            ("nat:7:8", "b:3:4:observer", "b:3:4:observer"),
            ("0.0.0.0:1:2", "b:3:4:observer", "0.0.0.0:3:4:observer"),
            ("a:1:2;9", "a:1:2:observer;0.0.0.0:5", "a:1:2:observer;0.0.0.0:5"),
            ("a:1:2;127.0.0.1:9", "a:1:2:observer;0.0.0.0:5", "a:1:2:observer;127.0.0.1:5"),
            ("a:1:2;127.0.0.1:9", "a:1:2:observer;a:5", "a:1:2:observer;a:5"),
        ] {
            assert_eq!(updated(written, before, now, true), expected);
        }
    }
}

//! Keeps the file that `dynamicConfigFile` names current, since probes read a member's role from it.

use std::io::Write;
use std::net::IpAddr;
use std::path::PathBuf;

use anyhow::Context;
use tempfile::NamedTempFile;
use zabra::{Member, Node, NodeEvent, ServerLine};

use super::properties::{Lines, read_lines};

pub(crate) struct DynamicFile(pub(super) PathBuf);

impl DynamicFile {
    /// Runs until the node stops.
    pub(crate) async fn keep_current(&self, node: &Node) {
        let mut events = node.events();
        let mut members = Vec::new();
        while let Some(event) = events.next().await {
            match event {
                NodeEvent::Members(latest) => members = latest,
                NodeEvent::Ready(true) => {}
                _ => continue,
            }
            // Until it is ready its list may be an old one, and without its own line it could not start again.
            let is_listed =
                members.iter().any(|member| member.id() == node.id() && !member.address().is_empty());
            if node.is_ready()
                && is_listed
                && let Err(error) = self.write(node.id(), &members)
            {
                tracing::warn!("cannot bring {} up to date: {error:#}", self.0.display());
            }
        }
    }

    fn write(&self, own: u64, members: &[Member]) -> anyhow::Result<()> {
        let path = std::fs::canonicalize(&self.0)?;
        let earlier = read_lines(&path)?;
        let text: String =
            members.iter().map(|member| line_for(member, member.id() == own, &earlier) + "\n").collect();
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

/// A member's published line, with what only the `earlier` file says: an unpublished client part, and a wildcard to listen on.
fn line_for(member: &Member, is_own: bool, earlier: &Lines) -> String {
    let mut line = member.to_string();
    let Some(earlier) = earlier.get(&format!("server.{}", member.id())) else { return line };
    if let Some((_, client_part)) = earlier.split_once(';').filter(|_| !line.contains(';')) {
        line = format!("{line};{}", client_part.trim());
    }
    let is_wildcard =
        |host: &str| host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|ip| ip.is_unspecified());
    match earlier.parse::<ServerLine>().ok().zip(member.address().rsplit_once(':')) {
        Some((earlier, (host, _))) if is_own && is_wildcard(&earlier.host) => {
            line.replacen(&format!("={host}:"), &format!("={}:", earlier.host), 1)
        }
        _ => line,
    }
}

//! `zabra serve`: one member, until it is told to stop.

use std::path::Path;
use std::time::Duration;

use zabra::{Node, NodeErrorKind};

use crate::config;
use crate::process::{self, StopSignals};

/// How often a member that is not ready says why.
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(3);

pub(crate) async fn run(config_path: &Path) -> anyhow::Result<()> {
    process::prepare_to_serve("info");
    let mut signals = StopSignals::catch()?;
    let config = config::load(config_path)?;
    if !config.ignored_keys.is_empty() {
        tracing::warn!("these settings have no effect on zabra: {}", config.ignored_keys.join(", "));
    }
    let node = tokio::select! {
        started = config.builder.start() => started?,
        () = signals.received() => return Ok(()),
    };
    if let Some(address) = node.client_address() {
        tracing::info!("member {} is listening for clients on {address}", node.id());
    }
    tokio::select! {
        () = signals.received() => tracing::info!("stopping"),
        _ = node.failed() => {}
        () = explain_while_not_ready(&node) => {}
    }
    Ok(node.shutdown().await?)
}

async fn explain_while_not_ready(node: &Node) {
    let mut last_complaint = None;
    loop {
        let complaint = node.ready(COMPLAINT_INTERVAL).await.err();
        match &complaint {
            Some(error) if error.kind() != NodeErrorKind::NotReady => return,
            Some(error) if complaint != last_complaint => tracing::warn!("not ready: {error}"),
            Some(_) => {}
            None => tokio::time::sleep(COMPLAINT_INTERVAL).await,
        }
        last_complaint = complaint;
    }
}

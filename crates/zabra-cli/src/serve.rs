//! `zabra serve`: one member, until it is told to stop.

use std::time::Duration;

use futures_util::future::OptionFuture;
use sd_notify::NotifyState;
use zabra::{Node, NodeErrorKind};

use crate::config::{Source, Verdict};
use crate::process::{self, StopSignals};

/// How often a member that is not ready says why.
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(3);

pub(crate) async fn run(source: &Source) -> anyhow::Result<()> {
    process::prepare_to_serve("info");
    let mut signals = StopSignals::catch()?;
    let config = source.load()?;
    let ignored = config.verdicts.iter().filter(|(_, verdict)| **verdict != Verdict::Honoured);
    let ignored: Vec<String> = ignored.map(|(key, _)| key.escape_debug().to_string()).collect();
    if !ignored.is_empty() {
        tracing::warn!("these settings have no effect (`zabra check` says why): {}", ignored.join(", "));
    }
    let node = tokio::select! {
        started = config.builder.start() => started?,
        () = signals.received() => return Ok(()),
    };
    if let Some(address) = node.client_address() {
        tracing::info!("member {} is listening for clients on {address}", node.id());
    }
    if let Some(address) = node.http_address() {
        tracing::info!("the console is at http://{address}/");
    }
    tokio::select! {
        () = signals.received() => tracing::info!("stopping"),
        _ = node.failed() => {}
        () = explain_while_not_ready(&node) => {}
        Some(()) = OptionFuture::from(config.dynamic_file.as_ref().map(|file| file.keep_current(&node))) => {}
    }
    tell_systemd(&[NotifyState::Stopping]);
    if !config.is_discovered {
        return Ok(node.shutdown().await?);
    }
    match node.leave_if_spare().await {
        Ok(true) => tracing::info!("this member has left the ensemble, and joins again if it is started"),
        Ok(false) => {}
        Err(error) if error.kind() == NodeErrorKind::NotRemoved => tracing::warn!("{error}"),
        Err(failure) => return Err(failure.into()),
    }
    Ok(())
}

/// It does nothing unless systemd has started this process as a service of `Type=notify`.
fn tell_systemd(states: &[NotifyState<'_>]) {
    if let Err(error) = sd_notify::notify(false, states) {
        tracing::warn!("cannot report to systemd: {error}");
    }
}

async fn explain_while_not_ready(node: &Node) {
    let mut last_complaint = None;
    loop {
        let complaint = node.ready(COMPLAINT_INTERVAL).await.err();
        match &complaint {
            Some(error) if error.kind() != NodeErrorKind::NotReady => return,
            Some(error) if complaint != last_complaint => {
                tracing::warn!("not ready: {error}");
                tell_systemd(&[NotifyState::Status(&format!("not ready: {error}").replace('\n', " "))]);
            }
            Some(_) => {}
            None => {
                tell_systemd(&[NotifyState::Ready, NotifyState::Status("serving clients")]);
                tokio::time::sleep(COMPLAINT_INTERVAL).await;
            }
        }
        last_complaint = complaint;
    }
}

//! zabra's own client behind proxies, for the workloads that reset their own connections.

use std::time::Duration;

use zabra_client::{Client, Error};
use zabra_host::time::{sleep, timeout};

pub(super) use super::links::Links;
use crate::history::{History, Record};
use crate::session::{Session, Stage};
use crate::verdict::{Promise, Verdict};
use crate::workload::LAST_READ_PATIENCE;

/// Longer than any outage, so that neither an expiry nor an unknown outcome has an excuse.
const SESSION_TIMEOUT: Duration = Duration::from_secs(60);

const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub(super) async fn connect(members: &[String]) -> Client {
    let hosts = members.join(",");
    loop {
        match Client::connector(&hosts).session_timeout(SESSION_TIMEOUT).connect().await {
            Ok(client) => return client,
            Err(_) => sleep(POLL_INTERVAL).await,
        }
    }
}

/// Runs `work`, which breaks `promise` if it fails or goes on long after the run.
pub(super) async fn run(
    session: &mut Session<'_>,
    promise: Promise,
    work: impl AsyncFnOnce(&mut Session<'_>, &Client, &Links) -> Result<(), Error>,
) {
    let (stage, number) = (session.stage, session.client());
    let links = Links::start(&stage.members).await.expect("ports on loopback");
    let working = async {
        let client = connect(&links.addresses).await;
        let outcome = work(session, &client, &links).await;
        _ = timeout(Duration::from_secs(1), client.close()).await;
        outcome.map_err(|error| error.to_string())
    };
    let overdue = async {
        while !stage.is_over.load(std::sync::atomic::Ordering::Relaxed) {
            sleep(POLL_INTERVAL).await;
        }
        sleep(LAST_READ_PATIENCE).await;
        Err("it never finished".to_owned())
    };
    let outcome = tokio::select! {
        outcome = working => outcome,
        outcome = overdue => outcome,
    };
    if let Err(cause) = outcome {
        stage.recorder.broken(promise, format!("client {number} failed: {cause}"));
    }
}

/// Records one observation of the kind `what`, which breaks `promise` if there is a `flaw`.
pub(super) fn observe(stage: &Stage<'_>, promise: Promise, what: &str, flaw: Option<String>) {
    match flaw {
        None => stage.recorder.kept(promise, what.to_owned()),
        Some(flaw) => stage.recorder.broken(promise, format!("among {what}, {flaw}")),
    }
}

/// Demands `needed` sound observations of the kind `what`.
pub(super) fn require(history: &History, verdict: &mut Verdict, promise: Promise, what: &str, needed: usize) {
    let is_meant = |record: &&Record| matches!(record, Record::Kept { detail, .. } if detail == what);
    verdict.require(promise, what, history.0.iter().filter(is_meant).count(), needed);
}

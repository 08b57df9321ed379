//! zabra's own client behind proxies, for the workloads that reset their own connections.

use std::net::SocketAddr;
use std::time::Duration;

use tokio::time::{sleep, timeout};
use zabra::{Client, Error};

use super::LAST_READ_PATIENCE;
use crate::Proxy;
use crate::history::{History, Record};
use crate::session::{Session, Stage};
use crate::verdict::{Promise, Verdict};

/// Longer than any outage, so that neither an expiry nor an unknown outcome has an excuse.
const SESSION_TIMEOUT: Duration = Duration::from_secs(60);

const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// A proxy in front of each member's client port.
pub(super) struct Links(Vec<Proxy>);

impl Links {
    pub(super) fn set_delay(&self, one_way: Duration) {
        self.0.iter().for_each(|proxy| proxy.set_delay(one_way));
    }

    /// Says whether there was a connection to cut.
    pub(super) fn cut(&self) -> bool {
        self.0.iter().map(Proxy::cut_connections).sum::<usize>() > 0
    }
}

pub(super) async fn connect(members: impl Iterator<Item = SocketAddr>) -> Client {
    let hosts = members.map(|member| member.to_string()).collect::<Vec<String>>().join(",");
    loop {
        match Client::connector(&hosts).session_timeout(SESSION_TIMEOUT).connect().await {
            Ok(client) => return client,
            Err(_) => sleep(POLL_INTERVAL).await,
        }
    }
}

/// Runs `work`, which breaks `promise` if it fails or goes on long after the run.
pub(super) fn run(
    session: &mut Session<'_>,
    promise: Promise,
    work: impl AsyncFnOnce(&mut Session<'_>, &Client, &Links) -> Result<(), Error>,
) {
    let (stage, number) = (session.stage, session.client());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime");
    let links = Links(stage.members.iter().map(|&member| Proxy::start(member).expect("a proxy")).collect());
    let working = async {
        let client = connect(links.0.iter().map(Proxy::address)).await;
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
    let outcome = runtime.block_on(async {
        tokio::select! {
            outcome = working => outcome,
            outcome = overdue => outcome,
        }
    });
    if let Err(cause) = outcome {
        stage.recorder.broken(promise, format!("client {number} failed: {cause}"));
    }
}

/// Pauses for about `mean_ms`, and says whether the run goes on.
pub(super) async fn goes_on_after(session: &mut Session<'_>, mean_ms: u64) -> bool {
    sleep(Duration::from_millis(session.random.u64(..=2 * mean_ms))).await;
    !session.is_over()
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

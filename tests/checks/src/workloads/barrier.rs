//! Two parties meet at a barrier, and the one with the quicker link resets it at once. The other must pass all the same.

use std::time::Duration;

use futures_util::future::try_join;
use zabra_client::{Client, Error};

use super::proxied::{self, Links, observe, require};
use crate::session::Session;
use crate::verdict::Promise::Locks;
use crate::workload::Workload;

const ROUNDS: &str = "rounds of a barrier";

pub(super) const WORKLOAD: Workload = Workload {
    name: "barrier",
    znodes: &[],
    clients: &[|it| Box::pin(proxied::run(it, Locks, meet))],
    conclude: |_| Box::pin(async {}),
    check: |history, verdict| require(history, verdict, Locks, ROUNDS, 3),
};

/// A party that is left waiting fails the workload by never finishing.
async fn meet(session: &mut Session<'_>, slow: &Client, links: &Links) -> Result<(), Error> {
    let stage = session.stage;
    let quick = proxied::connect(&stage.members).await;
    let [for_quick, for_slow] = [&quick, slow].map(|client| client.barrier("/barrier"));
    while session.goes_on_after(100).await {
        let start = stage.recorder.now();
        links.set_delay(Duration::from_millis(session.random.u64(..30)));
        let pass_and_reset = async {
            for_quick.arrive(2).await?;
            for_quick.reset().await
        };
        try_join(pass_and_reset, for_slow.arrive(2)).await?;
        observe(stage, Locks, ROUNDS, None);
        session.note_success(start);
    }
    quick.close().await;
    Ok(())
}

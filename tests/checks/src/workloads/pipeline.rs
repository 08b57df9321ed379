//! Bursts of writes and reads, sent without waiting, to a znode that one client has to itself.
//!
//! Each write stores the version that it should make. So a value and its version part ways as soon as a write
//! is skipped, repeated or moved.

use std::collections::HashMap;

use zabra_harness::request;

use crate::history::{Action, History, Outcome};
use crate::session::Session;
use crate::verdict::{Promise, Verdict};
use crate::workload::{ENOUGH, Workload};

const ZNODES: [&str; 3] = ["/pipeline-a", "/pipeline-b", "/pipeline-c"];

pub(super) const WORKLOAD: Workload = Workload {
    name: "pipeline",
    znodes: &ZNODES,
    clients: &[
        |it| Box::pin(burst(it, ZNODES[0])),
        |it| Box::pin(burst(it, ZNODES[1])),
        |it| Box::pin(burst(it, ZNODES[2])),
    ],
    conclude: |_| Box::pin(async {}),
    check,
};

async fn burst(session: &mut Session<'_>, path: &str) {
    while session.goes_on_after(120).await {
        // On a new connection, this tells how much of the last burst took effect.
        let Some(mut version) = session.call(request::get_data(path)).await.map(|seen| seen.version) else {
            continue;
        };
        let mut requests = Vec::new();
        for _ in 0..session.random.usize(2..8) {
            if session.random.u8(..3) == 0 {
                requests.push(request::get_data(path));
            } else {
                version += 1;
                requests.push(request::set_data(path, version.to_string()));
            }
        }
        session.pipeline(&requests).await;
    }
}

/// The values that the znode may hold: from the last one confirmed to the last one sent.
#[derive(Clone, Copy, Default)]
struct Possible {
    least: i64,
    most: i64,
}

fn check(history: &History, verdict: &mut Verdict) {
    let (mut znodes, mut writes) = (HashMap::<&str, Possible>::new(), 0);
    for operation in history.under("/pipeline-") {
        let possible = znodes.entry(&operation.path).or_default();
        let (value, version) = match (&operation.action, &operation.outcome) {
            (Action::Set { value, .. }, Outcome::Unknown) => {
                possible.most = *value;
                continue;
            }
            (Action::Set { value, .. }, Outcome::Done(answer)) => {
                writes += 1;
                (*value, i64::from(answer.version))
            }
            (Action::Get, Outcome::Done(answer)) => {
                let (value, Possible { least, most }) =
                    (answer.values.first().copied().unwrap_or(-1), *possible);
                let explain = || format!("{operation}, where its own writes allow {least} to {most}");
                verdict.expect(Promise::ClientOrder, (least..=most).contains(&value), explain);
                (value, i64::from(answer.version))
            }
            _ => continue,
        };
        let explain = || format!("a write took effect twice or late before {operation}");
        verdict.expect(Promise::InvisibleElections, version <= value, explain);
        verdict.expect(Promise::ClientOrder, version >= value, || {
            format!("a write was skipped before {operation}")
        });
        *possible = Possible { least: version, most: version };
    }
    verdict.require(Promise::ClientOrder, "pipelined writes", writes, ENOUGH);
}

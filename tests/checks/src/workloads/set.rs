//! A set that only grows, and must lose no acknowledged element.

use std::collections::HashSet;

use zabra_harness::request;

use crate::history::{Action, History, Outcome, answered};
use crate::session::Session;
use crate::verdict::{Promise, Verdict};
use crate::workload::{ENOUGH, LAST_READ_PATIENCE, Workload};

const SET: &str = "/set";

/// Makes the log grow, so that checkpoints and purges come often at a gentle pace.
const PADDING: [u8; 400] = [b'.'; 400];

pub(super) const WORKLOAD: Workload = Workload {
    name: "set",
    znodes: &[SET],
    clients: &[|it| Box::pin(add(it)), |it| Box::pin(add(it))],
    conclude: |it| Box::pin(list(it)),
    check,
};

async fn add(session: &mut Session<'_>) {
    while session.goes_on_after(50).await {
        let path = format!("{SET}/{}", session.unique_value());
        session.call(request::create(request::node(&path, PADDING))).await;
    }
}

async fn list(session: &mut Session<'_>) {
    session
        .insist(LAST_READ_PATIENCE, async |session| session.sync_and(request::get_children(SET)).await)
        .await;
}

fn check(history: &History, verdict: &mut Verdict) {
    let listing = answered(history.under(SET)).filter(|(read, _)| read.action == Action::List).last();
    verdict.require(Promise::Durable, "last listings of the set", listing.iter().len(), 1);
    let Some((_, listing)) = listing else { return };
    let mut present: HashSet<String> = listing.names.iter().map(|name| format!("{SET}/{name}")).collect();
    let mut acknowledged = 0;
    for add in history.under(SET).filter(|add| add.action == Action::Create && add.path != SET) {
        let is_present = present.remove(&add.path);
        match add.outcome {
            Outcome::Done(_) => {
                acknowledged += 1;
                verdict.expect(Promise::Durable, is_present, || format!("{add} is lost"));
            }
            Outcome::Failed(_) => {
                verdict.expect(Promise::OneOrder, !is_present, || format!("{add} took effect"))
            }
            Outcome::Unknown => {}
        }
    }
    verdict.expect(Promise::OneOrder, present.is_empty(), || format!("nobody added {present:?}"));
    verdict.require(Promise::Durable, "acknowledged adds", acknowledged, ENOUGH);
}

//! Sequential znodes, whose names must be unique and grow with their zxids, even as old ones are deleted.

use zabra_harness::request;

use crate::history::{Action, History, answered};
use crate::session::Session;
use crate::verdict::{Promise, Verdict};
use crate::workload::{ENOUGH, Workload};

const PREFIX: &str = "/sequence/n-";

pub(super) const WORKLOAD: Workload = Workload {
    name: "sequence",
    znodes: &["/sequence"],
    clients: &[|it| Box::pin(draw(it)), |it| Box::pin(draw(it))],
    conclude: |_| Box::pin(async {}),
    check,
};

async fn draw(session: &mut Session<'_>) {
    while session.goes_on_after(100).await {
        if let Some(created) = session.call(request::create(request::sequential(PREFIX, ""))).await
            && let Some(path) = created.names.first()
            && session.random.bool()
        {
            session.call(request::delete(path)).await;
        }
    }
}

fn check(history: &History, verdict: &mut Verdict) {
    let mut draws: Vec<_> =
        answered(history.under(PREFIX)).filter(|(it, _)| it.action == Action::Create).collect();
    draws.sort_by_key(|(_, answer)| answer.zxid);
    for ((earlier, first), (later, second)) in draws.iter().zip(draws.iter().skip(1)) {
        let explain =
            || format!("{earlier} drew {:?}, and then {later} drew {:?}", first.names, second.names);
        verdict.expect(Promise::OneOrder, first.names < second.names, explain);
    }
    verdict.require(Promise::OneOrder, "sequential names", draws.len(), ENOUGH);
}

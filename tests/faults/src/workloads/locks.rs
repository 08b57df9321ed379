//! The lock and election recipes of zabra's own client: never two holders at once, and growing tokens.

use std::time::Duration;

use tokio::time::sleep;
use zabra::Client;
use zabra::recipes::Guard;

use super::Workload;
use crate::history::{History, Record, Tenure, seconds};
use crate::session::Session;
use crate::verdict::{Promise, Verdict};

const LOCK: &str = "/lock";
const ELECTION: &str = "/election";

/// Shorter than many faults, so that holders do lose what they hold.
const SESSION_TIMEOUT: Duration = Duration::from_millis(2500);

const POLL_INTERVAL: Duration = Duration::from_millis(10);

pub(super) const WORKLOAD: Workload = Workload {
    name: "locks",
    znodes: &[],
    clients: &[
        |it| contend(it, LOCK),
        |it| contend(it, LOCK),
        |it| contend(it, LOCK),
        |it| contend(it, ELECTION),
        |it| contend(it, ELECTION),
    ],
    conclude: |_| {},
    check,
};

fn contend(session: &mut Session<'_>, path: &str) {
    let stage = session.stage;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime");
    let hosts = stage.members.iter().map(ToString::to_string).collect::<Vec<String>>().join(",");
    let turns = async {
        let client = loop {
            if let Ok(client) = Client::connector(&hosts).session_timeout(SESSION_TIMEOUT).connect().await {
                break client;
            }
        };
        loop {
            // Dropping the guard releases. After an error, the next turn is the retry.
            if path == LOCK {
                if let Ok(guard) = client.lock(path).await {
                    hold(session, path, &guard).await;
                }
            } else if let Ok(leadership) = client.election(path).campaign("").await {
                hold(session, path, &leadership).await;
            }
            sleep(POLL_INTERVAL).await;
        }
    };
    let end = async {
        while !stage.is_over.load(std::sync::atomic::Ordering::Relaxed) {
            sleep(10 * POLL_INTERVAL).await;
        }
    };
    runtime.block_on(async {
        tokio::select! {
            () = turns => {}
            () = end => {}
        }
    });
}

async fn hold(session: &mut Session<'_>, path: &str, guard: &Guard) {
    let recorder = session.stage.recorder;
    // A long turn outlasts the session of a holder that is cut off. The first is short, so that all get one.
    let is_long = path == ELECTION && recorder.now() > 2_000_000 && session.random.u8(..6) == 0;
    let (start, mut end) = (recorder.now(), None);
    let until = start + if is_long { 4_000_000 } else { session.random.u64(..150_000) };
    while end.is_none_or(|end| end < until) && !session.is_over() {
        // Taken first: a guard that is held afterwards was held then.
        let now = recorder.now();
        if !guard.is_held() {
            break;
        }
        end = Some(now);
        sleep(POLL_INTERVAL).await;
    }
    if let Some(end) = end {
        let (client, token) = (session.client(), guard.fencing_token());
        recorder.record(Record::Held(Tenure { client, path: path.to_owned(), token, start, end }));
        session.note_success(start);
    }
}

fn check(history: &History, verdict: &mut Verdict) {
    for path in [LOCK, ELECTION] {
        let mut tenures: Vec<&Tenure> = Vec::new();
        for record in &history.0 {
            match record {
                Record::Held(tenure) if tenure.path == path => tenures.push(tenure),
                _ => {}
            }
        }
        tenures.sort_by_key(|tenure| tenure.start);
        let show = |Tenure { client, token, start, end, .. }: &Tenure| {
            format!(
                "client {client} held {path} in {}..{} with token {token:#x}",
                seconds(*start),
                seconds(*end)
            )
        };
        for (earlier, later) in tenures.iter().zip(tenures.iter().skip(1)) {
            let is_orderly = earlier.end < later.start && earlier.token < later.token;
            verdict.expect(Promise::Locks, is_orderly, || format!("{}, and {}", show(earlier), show(later)));
        }
        verdict.require(Promise::Locks, &format!("holders of {path}"), tenures.len(), 3);
    }
}

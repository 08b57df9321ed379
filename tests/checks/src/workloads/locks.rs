//! The lock and election recipes of zabra's own client: never two holders at once, growing tokens, and no
//! write by a former holder.

use std::time::Duration;

use zabra_client::recipes::Guard;
use zabra_client::{Client, Error, Transaction};
use zabra_host::time::sleep;
use zabra_types::{OpResult, Zxid};

use crate::history::{History, Record, Tenure, seconds};
use crate::session::Session;
use crate::verdict::{Promise, Verdict};
use crate::workload::Workload;

const LOCK: &str = "/lock";
const ELECTION: &str = "/election";

/// What the holders of each write their tokens to.
const LOCK_REGISTER: &str = "/fenced-by-lock";
const ELECTION_REGISTER: &str = "/fenced-by-election";

/// Shorter than many faults, so that holders do lose what they hold.
const SESSION_TIMEOUT: Duration = Duration::from_millis(2500);

const POLL_INTERVAL: Duration = Duration::from_millis(10);

pub(super) const WORKLOAD: Workload = Workload {
    name: "locks",
    znodes: &[LOCK_REGISTER, ELECTION_REGISTER],
    clients: &[
        |it| Box::pin(contend(it, LOCK)),
        |it| Box::pin(contend(it, LOCK)),
        |it| Box::pin(contend(it, LOCK)),
        |it| Box::pin(contend(it, ELECTION)),
        |it| Box::pin(contend(it, ELECTION)),
    ],
    conclude: |_| Box::pin(async {}),
    check,
};

async fn contend(session: &mut Session<'_>, path: &str) {
    let stage = session.stage;
    let hosts = stage.members.join(",");
    let turns = async {
        let client = loop {
            if let Ok(client) = Client::connector(&hosts).session_timeout(SESSION_TIMEOUT).connect().await {
                break client;
            }
        };
        let mut stale: Option<FencedWrite> = None;
        loop {
            // Dropping the guard releases. After an error, the next turn is the retry.
            if path == LOCK {
                if let Ok(guard) = client.lock(path).await {
                    hold(session, path, &guard).await;
                    write(session, path, &guard, &mut stale).await;
                }
            } else if let Ok(leadership) = client.election(path).campaign("").await {
                hold(session, path, &leadership).await;
                write(session, path, &leadership, &mut stale).await;
            }
            sleep(POLL_INTERVAL).await;
        }
    };
    let end = async {
        while !stage.is_over.load(std::sync::atomic::Ordering::Relaxed) {
            sleep(10 * POLL_INTERVAL).await;
        }
    };
    tokio::select! {
        () = turns => {}
        () = end => {}
    }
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

/// A guard's token, and its transaction that writes it.
type FencedWrite = (Zxid, Transaction);

/// Ends a turn with a write, whether or not the guard is still held. Then comes one kept from the turn before,
/// as from a holder that was paused: its session may well be alive, so that only the fence can stop it.
async fn write(session: &Session<'_>, path: &str, guard: &Guard, stale: &mut Option<FencedWrite>) {
    let register = if path == LOCK { LOCK_REGISTER } else { ELECTION_REGISTER };
    let token = guard.fencing_token();
    let prepare = || -> FencedWrite { (token, guard.transaction().set(register, token.to_string())) };
    for (token, transaction) in [Some(prepare()), stale.replace(prepare())].into_iter().flatten() {
        let version = match transaction.commit().await.as_deref() {
            Ok([OpResult::Updated(stat)]) => Some(stat.version),
            Err(Error::LockLost) => None,
            _ => continue,
        };
        session.stage.recorder.record(Record::Fenced { path: path.to_owned(), token, version });
    }
}

fn tokens_never_fall(history: &History, path: &str, verdict: &mut Verdict) {
    let (mut writes, mut refusals): (Vec<(i32, Zxid)>, usize) = (Vec::new(), 0);
    for record in &history.0 {
        match record {
            Record::Fenced { path: held, token, version } if held == path => match version {
                Some(version) => writes.push((*version, *token)),
                None => refusals += 1,
            },
            _ => {}
        }
    }
    writes.sort_unstable();
    for (&(_, earlier), &(version, token)) in writes.iter().zip(writes.iter().skip(1)) {
        let explain =
            || format!("under {path}, token {token:#x} wrote version {version} after token {earlier:#x}");
        verdict.expect(Promise::Locks, earlier <= token, explain);
    }
    verdict.require(Promise::Locks, &format!("fenced writes under {path}"), writes.len(), 3);
    verdict.require(Promise::Locks, &format!("refusals of former holders of {path}"), refusals, 1);
}

fn check(history: &History, verdict: &mut Verdict) {
    for path in [LOCK, ELECTION] {
        tokens_never_fall(history, path, verdict);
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

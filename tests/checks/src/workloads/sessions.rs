//! Short sessions, each with an ephemeral znode that must be there exactly as long as the session lives.

use std::collections::HashMap;
use std::time::Duration;

use zabra_harness::request;
use zabra_host::time::sleep;
use zabra_types::{Request, SessionId, Zxid};

use crate::history::{Action, History, Operation, answered, seconds};
use crate::inference::{promised_lives, tells_of_expiry};
use crate::session::Session;
use crate::verdict::{Promise, Verdict};
use crate::workload::{ENOUGH, LAST_READ_PATIENCE, Workload};

const ROOT: &str = "/sessions";

pub const WORKLOAD: Workload = Workload {
    name: "sessions",
    znodes: &[ROOT],
    clients: &[
        |it| Box::pin(live_briefly(it)),
        |it| Box::pin(live_briefly(it)),
        |it| Box::pin(live_long(it)),
        |it| Box::pin(live_long(it)),
        |it| Box::pin(live_long(it)),
        |it| Box::pin(observe(it)),
        |it| Box::pin(observe(it)),
        |it| Box::pin(observe(it)),
    ],
    conclude: |it| Box::pin(conclude(it)),
    check,
};

async fn live_briefly(session: &mut Session<'_>) {
    live(session, 1..8).await;
}

/// Long enough to be caught behind a partition.
async fn live_long(session: &mut Session<'_>) {
    live(session, 40..120).await;
}

async fn live(session: &mut Session<'_>, heartbeats: std::ops::Range<u32>) {
    // An open but silent connection must not keep a session alive.
    let mut silent_connections = Vec::new();
    while session.goes_on_after(100).await {
        session.timeout = Duration::from_millis(session.random.u64(1500..3000));
        if !session.connect().await {
            continue;
        }
        let (id, is_pinging) = (session.id(), session.random.u8(..4) > 0);
        session.call(request::create(request::ephemeral(&format!("{ROOT}/{id}")))).await;
        for _ in 0..session.random.u32(heartbeats.clone()) {
            sleep(Duration::from_millis(150)).await;
            // Only a client that does not come back shows whether its last answer told the truth.
            let gives_up = !session.is_connected() && session.random.bool();
            if session.is_over() || session.id() != id || gives_up {
                break;
            }
            session.call(if is_pinging { Request::Ping } else { request::exists(ROOT) }).await;
        }
        if session.id() == id && session.is_connected() && session.random.u8(..3) == 0 {
            session.call(Request::CloseSession).await;
        }
        silent_connections.extend(session.abandon().filter(|_| session.random.bool()));
    }
}

async fn observe(session: &mut Session<'_>) {
    while session.goes_on_after(100).await {
        if session.random.u8(..3) == 0 {
            session.sync_and(request::get_children(ROOT)).await;
        } else {
            session.call(request::get_children(ROOT)).await;
        }
    }
}

/// Every session has been left by now, so all must expire.
async fn conclude(session: &mut Session<'_>) {
    let list = async |session: &mut Session<'_>| session.sync_and(request::get_children(ROOT)).await;
    session
        .insist(LAST_READ_PATIENCE, async |session| {
            list(session).await.filter(|listing| listing.names.is_empty())
        })
        .await;
}

fn check(history: &History, verdict: &mut Verdict) {
    let mut listings: Vec<_> =
        answered(history.under(ROOT)).filter(|(it, _)| it.action == Action::List).collect();
    listings.sort_by_key(|(listing, answer)| (answer.zxid, listing.end));
    let lives = promised_lives(history);
    let is_ending =
        |it: &&Operation| tells_of_expiry(it) || (it.action == Action::Close && it.answer().is_some());
    let endings: HashMap<SessionId, &Operation> =
        history.operations().filter(is_ending).map(|ending| (ending.by.session, ending)).collect();
    let mut expiries = 0;
    for (create, created) in answered(history.under(ROOT)).filter(|(it, _)| it.action == Action::Create) {
        let (session, name) = (create.by.session, create.by.session.to_string());
        let Some(&(until, promise)) = lives.get(&session).filter(|_| create.path != ROOT) else { continue };
        let ending = endings.get(&session);
        let mut gone_at: Option<Zxid> = None;
        for (listing, answer) in listings.iter().filter(|(_, answer)| answer.zxid >= created.zxid) {
            if answer.names.contains(&name) {
                let has_ended =
                    ending.is_some_and(|ending| listing.follows_sync && ending.end < listing.start);
                let explain = || format!("{listing} shows {name}, whose session had ended");
                verdict.expect(Promise::Sessions, !has_ended && gone_at.is_none(), explain);
            } else if listing.end < until || gone_at.is_none() {
                gone_at = Some(answer.zxid);
                let explain =
                    || format!("{listing} lacks {name}, which {promise} promised until {}", seconds(until));
                verdict.expect(Promise::Sessions, listing.end >= until, explain);
            }
        }
        expiries += usize::from(gone_at.is_some() && ending.is_none_or(|ending| tells_of_expiry(ending)));
    }
    if let Some((listing, answer)) = listings.last() {
        let explain = || format!("{:?} have not expired by {listing}", answer.names);
        verdict.expect(Promise::Sessions, answer.names.is_empty(), explain);
    }
    verdict.require(Promise::Sessions, "listings of ephemerals", listings.len(), ENOUGH);
    verdict.require(Promise::Sessions, "sessions expire", expiries, 2);
}

//! Judges a history: by the checks that apply to every workload, and then by each workload's own.

use std::collections::HashMap;

use zabra_types::{SessionId, Zxid};

use crate::history::{Action, History, Operation, Record, Time, answered, seconds};
use crate::inference::{Precedents, promised_lives, tells_of_expiry};
use crate::verdict::{Promise, Verdict};
use crate::workloads;

pub fn judge(history: &History) -> Verdict {
    let mut verdict = Verdict::default();
    for record in &history.0 {
        match record {
            Record::Began { is_zookeeper, workloads: names, .. } => {
                verdict.is_zookeeper = *is_zookeeper;
                for name in names {
                    let workload = workloads::named(name);
                    verdict.require(
                        Promise::Progress,
                        &format!("workloads called {name}"),
                        workload.iter().len(),
                        1,
                    );
                    workload.into_iter().for_each(|workload| (workload.check)(history, &mut verdict));
                }
            }
            Record::Kept { promise, .. } => verdict.expect(*promise, true, String::new),
            Record::Broken { promise, at, detail } => {
                verdict.expect(*promise, false, || format!("at {}, {detail}", seconds(*at)));
            }
            Record::Digests(digests) => {
                let are_equal = digests.iter().all(|digest| *digest == digests[0]);
                verdict
                    .expect(Promise::OneOrder, are_equal, || format!("the members ended with {digests:?}"));
            }
            Record::Failover { leader, start, end, probes } => {
                probes_survive(probes, *leader, *end, &mut verdict);
                connections_survive(history, *leader, *start..*end, &mut verdict);
            }
            _ => {}
        }
    }
    let is_bound = |record: &&Record| matches!(record, Record::Began { .. } | Record::Ended);
    verdict.require(
        Promise::Progress,
        "of a history's two ends",
        history.0.iter().filter(is_bound).count(),
        2,
    );
    zxids_follow_real_time(history, &mut verdict);
    time_never_goes_back(history, &mut verdict);
    sessions_expire_no_earlier_than_promised(history, &mut verdict);
    verdict
}

/// A write comes after every write acknowledged before it began, and a read behind a sync sees them all.
fn zxids_follow_real_time(history: &History, verdict: &mut Verdict) {
    let writes = answered(history.operations()).filter(|(operation, _)| operation.is_write());
    let precedents = Precedents::new(writes.map(|(write, answer)| (write, answer.zxid)));
    let mut owners: HashMap<Zxid, &Operation> = HashMap::new();
    for (operation, answer) in answered(history.operations()) {
        if operation.is_write()
            && let Some(other) = owners.insert(answer.zxid, operation)
        {
            verdict.expect(Promise::OneOrder, false, || format!("{operation} has the zxid of {other}"));
        }
        let Some((zxid, earlier)) = precedents.before(operation.start) else { continue };
        if operation.is_write() {
            verdict
                .expect(Promise::OneOrder, answer.zxid > zxid, || format!("{operation} follows {earlier}"));
        } else if operation.follows_sync {
            let explain = || format!("after a sync, {operation} misses {earlier}");
            verdict.expect(Promise::LocalReads, answer.zxid >= zxid, explain);
        }
    }
}

/// Neither zxids nor a znode's versions fall within a session, whichever members it visits.
fn time_never_goes_back(history: &History, verdict: &mut Verdict) {
    let mut zxids: HashMap<SessionId, (Zxid, &Operation)> = HashMap::new();
    let mut versions: HashMap<(SessionId, &str), (i32, &Operation)> = HashMap::new();
    for (operation, answer) in answered(history.operations()) {
        let session = operation.by.session;
        if !matches!(operation.action, Action::Connect { .. } | Action::Ping)
            && let Some((zxid, earlier)) = zxids.insert(session, (answer.zxid, operation))
        {
            verdict.expect(Promise::ClientOrder, answer.zxid >= zxid, || {
                format!("{operation} follows {earlier}")
            });
        }
        if matches!(operation.action, Action::Get | Action::Set { .. })
            && let Some((version, earlier)) =
                versions.insert((session, &operation.path), (answer.version, operation))
        {
            let explain = || format!("{operation} follows {earlier}");
            verdict.expect(Promise::ClientOrder, answer.version >= version, explain);
        }
    }
}

fn sessions_expire_no_earlier_than_promised(history: &History, verdict: &mut Verdict) {
    let lives = promised_lives(history);
    for refusal in history.operations().filter(|operation| tells_of_expiry(operation)) {
        let Some((until, promise)) = lives.get(&refusal.by.session) else { continue };
        let explain = || format!("{refusal}, but {promise} promised the session until {}", seconds(*until));
        verdict.expect(Promise::Sessions, refusal.end >= *until, explain);
    }
}

/// The probes are known to have been connected throughout, so they are a failover's evidence.
fn probes_survive(probes: &[(usize, Option<String>)], leader: usize, end: Time, verdict: &mut Verdict) {
    for (member, loss) in probes {
        verdict.expect(Promise::InvisibleElections, loss.is_none(), || {
            let (end, cause) = (seconds(end), loss.as_deref().unwrap_or_default());
            format!("by {end}, a probe lost member {member} ({cause}) while member {leader} was replaced")
        });
    }
    verdict.require(Promise::InvisibleElections, "probes of a failover", probes.len(), 1);
}

/// No workload loses a connection to another member while the leader is replaced. One that lost none is no
/// evidence, since it may have hung up by itself.
fn connections_survive(history: &History, leader: usize, span: std::ops::Range<Time>, verdict: &mut Verdict) {
    // A connection that had not been heard from just before may have been lost to an earlier fault.
    let lately = span.start.saturating_sub(500_000)..span.start;
    let mut connections: HashMap<(usize, u32), Option<String>> = answered(history.operations())
        .filter(|(operation, _)| lately.contains(&operation.start) && operation.by.member != leader)
        .map(|(operation, _)| ((operation.by.client, operation.by.connection), None))
        .collect();
    for record in &history.0 {
        // The short sessions of that workload run out in an ordinary election, as they must.
        if let Record::Disconnected { by, at, cause } = record
            && by.workload != workloads::sessions::WORKLOAD.name
            && span.contains(at)
            && let Some(loss) = connections.get_mut(&(by.client, by.connection))
        {
            *loss = Some(format!(
                "at {}, client {} lost member {} ({cause})",
                seconds(*at),
                by.client,
                by.member
            ));
        }
    }
    for loss in connections.into_values().flatten() {
        let explain = || format!("{loss} while member {leader} was replaced");
        verdict.expect(Promise::InvisibleElections, false, explain);
    }
}

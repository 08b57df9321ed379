//! Compare-and-set registers, which must be linearizable when read behind a sync.
//!
//! Every value is written once and every answer carries the znode's version, so the only order that could
//! explain a history is known. The check compares that order with real time, and needs no search.

use std::collections::{BTreeMap, HashMap};

use zabra_harness::request;
use zabra_types::{ANY_VERSION, Code, Op, Request};

use crate::history::{Action, History, Operation, Outcome, answered};
use crate::inference::Precedents;
use crate::session::Session;
use crate::verdict::{Promise, Verdict};
use crate::workload::{ENOUGH, LAST_READ_PATIENCE, Workload};

const REGISTERS: [&str; 2] = ["/register-a", "/register-b"];

pub(super) const WORKLOAD: Workload = Workload {
    name: "register",
    znodes: &REGISTERS,
    clients: &[
        |it| Box::pin(work(it)),
        |it| Box::pin(work(it)),
        |it| Box::pin(work(it)),
        |it| Box::pin(work(it)),
    ],
    conclude: |it| Box::pin(conclude(it)),
    check,
};

async fn work(session: &mut Session<'_>) {
    while session.goes_on_after(80).await {
        let path = REGISTERS[session.random.usize(..REGISTERS.len())];
        let data = Some(session.unique_value().to_string().into());
        let write = |version| Request::Write(Op::SetData { path: path.to_owned(), data, version });
        match session.random.u8(..3) {
            0 => session.sync_and(request::get_data(path)).await,
            1 => session.call(write(ANY_VERSION)).await,
            _ => match session.call(request::get_data(path)).await {
                Some(seen) => session.call(write(seen.version)).await,
                None => None,
            },
        };
    }
}

async fn conclude(session: &mut Session<'_>) {
    for path in REGISTERS {
        session
            .insist(LAST_READ_PATIENCE, async |session| session.sync_and(request::get_data(path)).await)
            .await;
    }
}

fn check(history: &History, verdict: &mut Verdict) {
    let (mut writes, mut reads) = (0, 0);
    for path in REGISTERS {
        let operations: Vec<&Operation> = history.under(path).collect();
        let authors = find_authors(&operations, verdict);
        check_real_time(&operations, &authors, verdict);
        writes += authors.len();
        reads += answered(operations.into_iter()).filter(|(read, _)| read.follows_sync).count();
    }
    verdict.require(Promise::OneOrder, "writes to the registers", writes, ENOUGH);
    verdict.require(Promise::LocalReads, "reads of the registers behind a sync", reads, ENOUGH);
}

/// The write that made each version that anyone saw. Each version has one, and each write one version.
fn find_authors<'a>(operations: &[&'a Operation], verdict: &mut Verdict) -> BTreeMap<i32, &'a Operation> {
    let mut writes: HashMap<i64, (&Operation, i32)> = HashMap::new();
    for &write in operations.iter().filter(|write| !matches!(write.outcome, Outcome::Failed(_))) {
        if let Action::Set { value, expected_version } = write.action {
            writes.insert(value, (write, expected_version));
        }
    }
    let (mut authors, mut versions) = (BTreeMap::new(), HashMap::new());
    for (operation, answer) in answered(operations.iter().copied()) {
        let value = match (&operation.action, answer.values.as_slice()) {
            (Action::Get, [0]) if answer.version == 0 => continue,
            (Action::Set { value, .. }, _) | (Action::Get, [value]) => *value,
            _ => continue,
        };
        let author = writes.get(&value).filter(|(write, _)| write.start <= operation.end);
        verdict
            .expect(Promise::OneOrder, author.is_some(), || format!("nobody had written what {operation}"));
        let Some(&(write, expected)) = author else { continue };
        let is_fit = [ANY_VERSION, answer.version - 1].contains(&expected)
            && *versions.entry(value).or_insert(answer.version) == answer.version;
        verdict.expect(Promise::OneOrder, is_fit, || {
            format!("{write} cannot have made the version of {operation}")
        });
        let rival = *authors.entry(answer.version).or_insert(write);
        let explain = || format!("{write} and {rival} both made version {}", answer.version);
        verdict.expect(Promise::OneOrder, rival.action == write.action, explain);
    }
    let last = authors.last_key_value().map_or(0, |(&version, _)| version as usize);
    let explain = || {
        format!(
            "{} writes made {last} versions of {}",
            writes.len(),
            operations.first().map_or("", |it| &it.path)
        )
    };
    verdict.expect(Promise::OneOrder, last <= writes.len(), explain);
    authors
}

/// Nothing takes effect at a version older than one that had been seen before it began.
fn check_real_time(operations: &[&Operation], authors: &BTreeMap<i32, &Operation>, verdict: &mut Verdict) {
    // The expected version was read first, so a refusal shows that the next one exists.
    let refused_for = |operation: &Operation| match (&operation.action, &operation.outcome) {
        (Action::Set { expected_version, .. }, Outcome::Failed(code))
            if *code == Code::BadVersion.number() =>
        {
            Some(expected_version + 1)
        }
        _ => None,
    };
    let seen =
        |operation: &Operation| operation.answer().map(|answer| answer.version).or(refused_for(operation));
    let precedents = Precedents::new(operations.iter().filter_map(|&it| Some((it, seen(it)?))));
    for (&version, write) in authors {
        if let Some((seen, earlier)) = precedents.before(write.start) {
            let explain = || format!("{write} made version {version} after {earlier}");
            verdict.expect(Promise::OneOrder, version > seen, explain);
        }
    }
    for (read, answer) in answered(operations.iter().copied()).filter(|(read, _)| read.follows_sync) {
        if let Some((seen, earlier)) = precedents.before(read.start) {
            let explain = || format!("after a sync, {read} is older than {earlier}");
            verdict.expect(Promise::LocalReads, answer.version >= seen, explain);
        }
    }
}

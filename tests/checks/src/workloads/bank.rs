//! Transfers by multi between accounts, whose sum must stay zero in every read.

use zabra_harness::request;
use zabra_types::{Op, Read, Request};

use crate::history::{Action, History, answered};
use crate::session::Session;
use crate::verdict::{Promise, Verdict};
use crate::workload::{ENOUGH, LAST_READ_PATIENCE, Workload};

const ACCOUNTS: [&str; 4] = ["/account-a", "/account-b", "/account-c", "/account-d"];

pub(super) const WORKLOAD: Workload = Workload {
    name: "bank",
    znodes: &ACCOUNTS,
    clients: &[|it| Box::pin(transfer(it)), |it| Box::pin(transfer(it)), |it| Box::pin(transfer(it))],
    conclude: |it| Box::pin(conclude(it)),
    check,
};

fn audit() -> Request {
    Request::MultiRead(ACCOUNTS.map(|path| Read::Data { path: path.to_owned(), watch: false }).to_vec())
}

async fn transfer(session: &mut Session<'_>) {
    while session.goes_on_after(120).await {
        let mut accounts = ACCOUNTS;
        session.random.shuffle(&mut accounts);
        let amount = session.random.i64(1..100);
        let seen = session
            .pipeline(&[request::get_data(accounts[0]), request::get_data(accounts[1]), audit()])
            .await;
        let change = |part: usize, by: i64| {
            let balance = seen[part].as_ref()?;
            let data = Some(balance.values.first()?.wrapping_add(by).to_string().into());
            Some(Op::SetData { path: accounts[part].to_owned(), data, version: balance.version })
        };
        if let Some((debit, credit)) = change(0, -amount).zip(change(1, amount)) {
            session.call(Request::Multi(vec![debit, credit])).await;
        }
    }
}

async fn conclude(session: &mut Session<'_>) {
    session.insist(LAST_READ_PATIENCE, async |session| session.sync_and(audit()).await).await;
}

fn check(history: &History, verdict: &mut Verdict) {
    let done = |action: Action| {
        answered(history.operations())
            .filter(move |(it, _)| it.action == action && it.by.workload == WORKLOAD.name)
    };
    for (audit, answer) in done(Action::MultiRead) {
        let sum: i128 = answer.values.iter().copied().map(i128::from).sum();
        let is_balanced = sum == 0 && answer.values.len() == ACCOUNTS.len();
        verdict.expect(Promise::OneOrder, is_balanced, || format!("{audit} sums to {sum}"));
    }
    verdict.require(Promise::OneOrder, "transfers", done(Action::Multi).count(), ENOUGH);
    verdict.require(Promise::OneOrder, "audits", done(Action::MultiRead).count(), ENOUGH);
}

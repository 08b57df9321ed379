//! What follows from a history, for the checks that more than one place makes.

use crate::history::{Action, History, Operation, Outcome, Time};
use std::collections::HashMap;
use zabra_types::{Code, SessionId};

/// Answers "what is the greatest rank among the operations that had ended by then?"
pub struct Precedents<'a, Rank>(Vec<(Time, Rank, &'a Operation)>);

impl<'a, Rank: Copy + Ord> Precedents<'a, Rank> {
    pub fn new(ranked: impl Iterator<Item = (&'a Operation, Rank)>) -> Self {
        let mut by_end: Vec<_> = ranked.map(|(operation, rank)| (operation.end, rank, operation)).collect();
        by_end.sort_by_key(|(end, ..)| *end);
        by_end.dedup_by(|later, greatest| later.1 <= greatest.1);
        Self(by_end)
    }

    pub fn before(&self, time: Time) -> Option<(Rank, &'a Operation)> {
        let count = self.0.partition_point(|(end, ..)| *end < time);
        self.0[..count].last().map(|&(_, rank, operation)| (rank, operation))
    }
}

/// For each session: until when it was promised to live, and the answer that promised it.
///
/// An answered ping promises the timeout from when it was sent, and any other answer two thirds of that.
/// Asking to close the session lets the server off.
pub fn promised_lives(history: &History) -> HashMap<SessionId, (Time, &Operation)> {
    let mut timeouts: HashMap<SessionId, Time> = HashMap::new();
    let mut lives: HashMap<SessionId, (Time, &Operation)> = HashMap::new();
    for operation in history.operations() {
        let session = operation.by.session;
        if let Action::Connect { timeout: timeout @ 1.. } = operation.action {
            timeouts.insert(session, timeout);
        }
        let Some(&timeout) = timeouts.get(&session) else { continue };
        let (until, promise) = lives.entry(session).or_insert((0, operation));
        let promised = match operation.action {
            Action::Close => {
                *until = operation.start.min(*until);
                continue;
            }
            _ if operation.answer().is_none() => continue,
            Action::Ping => operation.start + timeout,
            _ => operation.start + timeout * 2 / 3,
        };
        if promised > *until {
            (*until, *promise) = (promised, operation);
        }
    }
    lives
}

pub fn tells_of_expiry(operation: &Operation) -> bool {
    operation.outcome == Outcome::Failed(Code::SessionExpired.number())
}

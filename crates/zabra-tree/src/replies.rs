//! What a session's recent writes came to, kept so that one sent again is answered instead of applied.

use std::collections::VecDeque;

use zabra_types::{Code, MAX_UNCONFIRMED_WRITES, OpResult};

use crate::Outcome;

/// Four times what a client keeps unconfirmed. Beyond this, or the count, the oldest are forgotten.
const MAX_BYTES: usize = 16 << 20;

/// What a result counts for beside its path.
const RESULT_BYTES: usize = 80;

/// The outcomes that a session's client has not yet confirmed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Replies {
    last_sequence: u64,
    kept: VecDeque<(u64, Result<Outcome, Code>)>,
    bytes: usize,
}

fn bytes_of(outcome: &Result<Outcome, Code>) -> usize {
    let bytes = |result: &OpResult| {
        RESULT_BYTES + if let OpResult::Created { path, .. } = result { path.len() } else { 0 }
    };
    match outcome {
        Ok(Outcome::Written(result)) => bytes(result),
        Ok(Outcome::Multi(Ok(results))) => results.iter().map(bytes).sum(),
        _ => RESULT_BYTES,
    }
}

impl Replies {
    /// They are kept by the client's own numbers, which rise. The last is always among them.
    pub fn iter(&self) -> impl Iterator<Item = &(u64, Result<Outcome, Code>)> {
        self.kept.iter()
    }

    /// Keeps the outcome of the write `sequence`, and lets go of those up to `confirmed`.
    pub fn record(&mut self, sequence: u64, outcome: Result<Outcome, Code>, confirmed: u64) {
        self.bytes += bytes_of(&outcome);
        while let Some((oldest, _)) = self.kept.front()
            && (*oldest <= confirmed || self.kept.len() >= MAX_UNCONFIRMED_WRITES || self.bytes > MAX_BYTES)
        {
            self.bytes -= self.kept.pop_front().map_or(0, |(_, outcome)| bytes_of(&outcome));
        }
        self.kept.push_back((sequence, outcome));
        self.last_sequence = sequence;
        if self.kept.capacity() > 16 && self.kept.len() < self.kept.capacity() / 8 {
            self.kept.shrink_to_fit();
        }
    }

    /// The answer to the write `sequence`, unless it is new. One that is forgotten is never applied again.
    pub(crate) fn recall(&self, sequence: u64) -> Option<Result<Outcome, Code>> {
        let kept =
            || self.kept.binary_search_by_key(&sequence, |(kept, _)| *kept).map(|at| self.kept[at].1.clone());
        (sequence <= self.last_sequence).then(|| kept().unwrap_or(Err(Code::ConnectionLoss)))
    }

    pub(crate) fn summary(&self) -> [u64; 2] {
        [self.last_sequence, self.bytes as u64]
    }
}

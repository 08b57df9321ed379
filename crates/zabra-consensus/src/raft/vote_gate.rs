//! Which candidates this member may support, beyond Raft's own rule. `election/first_votes.rs` decides that.

use tokio::sync::watch;

use crate::raft::types::LogId;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Support {
    /// The other members have yet to be asked.
    #[default]
    Undecided,
    Nobody,
    /// Candidates whose log reaches this far.
    From(Option<LogId>),
}

#[derive(Default)]
pub(crate) struct VoteGate(watch::Sender<Support>);

impl VoteGate {
    /// Returns what held until now.
    pub(crate) fn set(&self, support: Support) -> Support {
        self.0.send_replace(support)
    }

    /// Whether this member may vote for a candidate whose log ends with `last_log_id`.
    pub(crate) async fn supports(&self, last_log_id: Option<LogId>) -> bool {
        let mut support = self.0.subscribe();
        let decided = support.wait_for(|&support| support != Support::Undecided).await;
        matches!(decided.as_deref(), Ok(&Support::From(floor)) if last_log_id >= floor)
    }
}

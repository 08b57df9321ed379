use bytes::Bytes;
use zabra_store::records::RecordError;
use zabra_store::{PageReader, Pages};

use crate::Member;

/// A committed log entry, as a [`Machine`] sees it.
#[derive(Clone, Debug)]
pub enum Step {
    /// A leader's term begins.
    NewLeader,
    /// These are now the members, in order of id.
    Members(Vec<Member>),
    /// Commands from an [`Outbox`](crate::Outbox) or from the leader itself.
    Commands {
        /// The leader's clock when it took them.
        time_ms: i64,
        /// Whether they came from this member's outbox.
        is_own: bool,
        /// What was put in.
        payload: Bytes,
    },
}

/// The state that is replicated.
pub trait Machine: Send + Sync + 'static {
    /// Applies committed steps, in order. An error stops the member.
    fn apply(&self, steps: Vec<Step>) -> Result<(), RecordError>;

    /// The whole state as of now: a head and its pages.
    fn freeze(&self) -> (Bytes, Pages<'static>);

    /// The head as of now, and the pages changed since this was last called or the state was restored.
    fn freeze_changes(&self) -> (Bytes, Pages<'static>);

    /// Roughly how many bytes [`Self::freeze_changes`] would give.
    fn changed_bytes(&self) -> u64;

    /// Replaces the whole state.
    fn restore(&self, head: Bytes, pages: PageReader<'_>) -> Result<(), RecordError>;

    /// Renews sessions and returns those it refuses. Called on the leader of `term`, once a quorum has
    /// confirmed it and it has applied everything committed.
    fn renew(&self, term: u64, sessions: &[i64]) -> Vec<i64>;
}

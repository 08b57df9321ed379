use bytes::Bytes;
use zabra_store::records::{RecordError, Version};
use zabra_store::{PageReader, Pages};

use crate::Member;

/// A committed log entry, as a [`Machine`] sees it.
#[derive(Clone, Debug)]
pub enum Step {
    /// A leader's term begins.
    NewLeader,
    /// The members may have changed.
    Members {
        /// All of them, in order of id.
        members: Vec<Member>,
        /// Whether their list is to get a new version even if it is the same as before.
        is_revision: bool,
    },
    /// Commands from a [`ProposalQueue`](crate::ProposalQueue) or from the leader itself.
    Commands {
        /// The leader's clock when it took them.
        time_ms: i64,
        /// Whether they came from this member's proposal queue.
        is_own: bool,
        /// What was put in.
        payload: Bytes,
    },
}

/// A [`Machine`] in a few numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    /// The last write applied.
    pub zxid: i64,
    /// A hash of the whole state.
    pub digest: u64,
    /// The ensemble version.
    pub version: Version,
    /// The sessions connected to this member.
    pub local_sessions: u64,
    /// Roughly how many bytes [`Machine::freeze`] would give.
    pub stored_bytes: u64,
    /// Roughly how many bytes [`Machine::freeze_changes`] would give.
    pub changed_bytes: u64,
}

/// The state that is replicated.
pub trait Machine: Send + Sync + 'static {
    /// Applies committed steps, in order. An error stops the member.
    fn apply(&self, steps: Vec<Step>) -> Result<(), RecordError>;

    /// The lowest ensemble version at which every member could apply these commands. It fails if this member
    /// could not apply them at all.
    fn version_needed_for(&self, payload: Bytes) -> Result<Version, RecordError>;

    /// Commands that do nothing but raise the ensemble version.
    fn raise_command(&self, version: Version) -> Vec<u8>;

    /// The version of the list of members that it publishes.
    fn config_version(&self) -> i64;

    /// The whole state as of now: a head and its pages.
    fn freeze(&self) -> (Bytes, Pages<'static>);

    /// The head as of now, and the pages changed since this was last called or the state was restored.
    fn freeze_changes(&self) -> (Bytes, Pages<'static>);

    /// The state in a few numbers. It is asked for after every apply, so it must be quick.
    fn summary(&self) -> Summary;

    /// The largest state that this member has the memory for.
    fn max_data_bytes(&self) -> u64;

    /// From now on, it proposes nothing that adds to a state of this size. The limit has no part in applying commands.
    fn limit_data(&self, bytes: u64);

    /// Replaces the whole state.
    fn restore(&self, head: Bytes, pages: PageReader<'_>) -> Result<(), RecordError>;

    /// Renews sessions and returns those it refuses. Called on the leader of `term`, once a quorum has
    /// confirmed it and it has applied everything committed.
    fn renew(&self, term: u64, sessions: &[i64]) -> Vec<i64>;
}

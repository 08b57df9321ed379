//! The results of transactions.

use zabra_types::{MultiFailure, OpResult, SessionId};

/// What a transaction came to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The result of a write.
    Written(OpResult),
    /// The results of a multi.
    Multi(Result<Vec<OpResult>, MultiFailure>),
    /// This session now belongs to the caller's connection.
    Attached(SessionId),
    /// The caller's session is over.
    Closed,
    /// The caller's session is over, and it will take more transactions to delete its ephemerals.
    Ending,
    /// There is nothing to tell.
    Done,
}

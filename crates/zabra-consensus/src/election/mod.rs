//! What zabra adds to Raft's elections.

pub(crate) mod abdication;
pub(crate) mod discontent;
pub(crate) mod failover;
pub(crate) mod first_votes;
pub(crate) mod loyalty;
pub(crate) mod succession;

//! What zabra adds to Raft's elections.

pub(crate) mod abdication;
pub(crate) mod backlog;
pub(crate) mod failover;
pub(crate) mod loyalty;
pub(crate) mod vote_gate;

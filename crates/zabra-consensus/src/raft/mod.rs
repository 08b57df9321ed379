//! This member's Raft node: its log and state machine as openraft wants them, and what it tells the rest of the member.

pub(crate) mod acknowledgements;
pub(crate) mod capacity;
pub(crate) mod checkpoint_policy;
pub(crate) mod checkpointer;
pub(crate) mod compaction;
pub(crate) mod convert;
pub(crate) mod digests;
pub(crate) mod log_holds;
pub(crate) mod log_store;
pub(crate) mod node;
pub(crate) mod runtime;
pub(crate) mod settings;
pub(crate) mod signals;
pub(crate) mod snapshot;
pub(crate) mod state_machine;
pub(crate) mod stream_cuts;
pub(crate) mod types;
pub(crate) mod view;
pub(crate) mod vote_gate;

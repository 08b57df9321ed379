//! zabra's replication: openraft over tonic, forwarding and membership.
//!
//! A member puts commands in its [`Outbox`]. They reach every member's [`Machine`] exactly once and in the
//! order given, whatever happens to the leader in between. What they mean is no concern of this crate.

mod abdication;
mod address_book;
mod call_error;
mod channel;
mod claims;
mod compaction;
mod config;
mod consensus;
mod convert;
mod digests;
mod divergence;
mod epoch;
mod failover;
mod failure;
mod forming;
mod forwarding;
mod founding;
mod histogram;
mod log_store;
mod loyalty;
mod machine;
mod network;
mod operator;
mod orders;
mod outbox;
mod pace;
mod peers;
mod raft;
mod rollback;
mod rules;
mod runtime;
mod secret;
mod seed;
mod service;
mod snapshot_stream;
mod state_machine;
mod status;
mod steward;
mod storage;
#[cfg(test)]
mod storage_suite;
mod survey;
mod upgrade;
mod view;
mod vote_gate;

pub use channel::Channel;
pub use config::{Config, Member};
pub use consensus::{Consensus, Progress, Renewal};
pub use failure::{Failure, Unavailable};
pub use histogram::{Histogram, Latencies};
pub use machine::{Machine, Step, Summary};
pub use operator::{OPERATOR_WORD, Operator, operator_channel};
pub use orders::{MemberChange, Order, OrderError};
pub use outbox::{Admission, Outbox};
pub use secret::{Secret, SecretTooShort, crypto_provider};
pub use storage::Storage;
pub use view::{Role, View};

//! zabra's replication: openraft over tonic, forwarding and membership.
//!
//! A member puts commands in its [`ProposalQueue`]. They reach every member's [`Machine`] exactly once and in the
//! order given, whatever happens to the leader in between. What they mean is no concern of this crate.
//!
//! The folders are layers, and each uses only those before it: `proposals`, `raft`, `transport`, `health`, `election`
//! and `membership`. `consensus.rs` puts a member together from them.

mod admin_request;
mod answers;
mod call_error;
mod config;
mod consensus;
mod election;
mod failure;
mod forwarding;
mod healing;
mod health;
mod histogram;
mod machine;
mod member_files;
mod membership;
mod proposals;
mod raft;
mod recent_maximum;
mod secret;
#[cfg(test)]
mod storage_suite;
mod transport;

pub use admin_request::{AdminRequest, MemberChange};
pub use call_error::CallError;
pub use config::{Config, Listing, Member, VoterPolicy, is_wildcard, port_of, second_port};
pub use consensus::Consensus;
pub use failure::{Failure, Unavailable};
pub use health::progress::Progress;
pub use health::read_barrier::Renewal;
pub use health::summary::Health;
pub use histogram::{Histogram, Latencies};
pub use machine::{Machine, Step, Summary};
pub use member_files::MemberFiles;
pub use proposals::queue::{Admission, ProposalQueue};
pub use raft::view::{Role, View};
pub use secret::{Secret, SecretTooShort, crypto_provider};
pub use transport::channel::Channel;
pub use transport::operator::{OPERATOR_WORD, Operator, operator_channel};
pub use transport::tunnel::Tunnel;

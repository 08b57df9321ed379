//! zabra's replication: openraft over tonic, forwarding and membership.
//!
//! A member puts commands in its [`ProposalQueue`]. They reach every member's [`Machine`] exactly once and in the
//! order given, whatever happens to the leader in between. What they mean is no concern of this crate.

mod call_error;
mod config;
mod consensus;
mod election;
mod failure;
mod health;
mod histogram;
mod machine;
mod membership;
mod proposals;
mod raft;
mod storage;
mod transport;

pub use config::{Config, Member};
pub use consensus::{Consensus, Progress, Renewal};
pub use failure::{Failure, Unavailable};
pub use health::view::{Role, View};
pub use histogram::{Histogram, Latencies};
pub use machine::{Machine, Step, Summary};
pub use membership::admin::{AdminRequest, AdminRequestError, MemberChange};
pub use proposals::queue::{Admission, ProposalQueue};
pub use storage::MemberFiles;
pub use transport::channel::Channel;
pub use transport::operator::{OPERATOR_WORD, Operator, operator_channel};
pub use transport::secret::{Secret, SecretTooShort, crypto_provider};

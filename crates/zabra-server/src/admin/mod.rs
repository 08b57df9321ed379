//! What operators ask of a member: status, metrics, the console and changes of members.

#[cfg(feature = "http")]
pub(crate) mod http;
mod listings;
pub(crate) mod metrics;
pub(crate) mod reconfig;
pub(crate) mod status;
pub(crate) mod words;

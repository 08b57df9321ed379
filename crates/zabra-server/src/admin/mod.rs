//! What operators ask of a member: status, metrics, the console and changes of members.

pub(crate) mod cluster_status;
#[cfg(feature = "http")]
pub(crate) mod http;
pub(crate) mod reconfig;
pub(crate) mod server_line;
pub(crate) mod statistics;
pub(crate) mod status;
pub(crate) mod words;

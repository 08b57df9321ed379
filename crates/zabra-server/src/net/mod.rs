//! What carries a connection: a socket, TLS, or a call within the process.

pub(crate) mod connection;
pub(crate) mod in_process;
pub(crate) mod listener;
pub(crate) mod socket;
#[cfg(feature = "tls")]
pub(crate) mod tls;

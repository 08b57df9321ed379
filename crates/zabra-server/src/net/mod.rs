//! What carries a connection: a socket, or a call within the process.

pub(crate) mod in_process;
pub(crate) mod listener;
pub(crate) mod socket;
pub(crate) mod tunnels;

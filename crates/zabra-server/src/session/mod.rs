//! Opening sessions, keeping them alive, and ending them.

pub(crate) mod expiry;
pub(crate) mod handshake;
pub(crate) mod renewal;

//! Calls between members: gRPC over mutual TLS. Nothing outside this module knows tonic.

pub(crate) mod callee;
pub(crate) mod channel;
pub(crate) mod operator;
pub(crate) mod peers;
pub(crate) mod raft_client;
pub(crate) mod routes;
pub(crate) mod service;
mod snapshot_sender;
pub(crate) mod snapshot_stream;
pub(crate) mod status;
pub(crate) mod tunnel;

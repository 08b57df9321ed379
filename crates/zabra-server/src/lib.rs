//! zabra's server: connections, sessions, watches and status commands.
//!
//! A [`Replica`] is the tree as this member has applied it, with the watches and connections that hang on
//! it. A [`Server`] joins one to the ensemble and serves clients from it.

mod auth;
mod connection;
mod expiry;
mod handshake;
#[cfg(feature = "http")]
mod http;
mod in_process;
mod lease;
mod link;
mod listener;
mod local_requests;
mod outlet;
mod pipeline;
mod replica;
mod server;
mod settings;
mod settle;
mod statistics;
mod status;
mod survey;
mod words;

pub use handshake::Refusal;
#[cfg(feature = "http")]
pub use http::serve_http;
pub use replica::Replica;
pub use server::Server;
pub use settings::Settings;
pub use survey::{MemberHealth, MemberRole, MemberStatus, SURVEY_WORD, decode_survey};

/// What this server calls itself. Clients parse the leading ZooKeeper version to learn what they may send.
pub const VERSION: &str = concat!("3.9.5-zabra-", env!("CARGO_PKG_VERSION"));

//! zabra's server: connections, sessions, watches and status commands.
//!
//! A [`Replica`] is the tree as this member has applied it, with the watches and connections that hang on
//! it. A [`Server`] joins one to the ensemble and serves clients from it.

mod auth;
mod call;
mod connection;
mod events;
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
mod place;
mod reconfig;
mod replica;
mod sasl;
mod security;
mod server;
mod server_line;
mod settings;
mod settle;
mod statistics;
mod status;
mod survey;
#[cfg(feature = "tls")]
mod tls;
mod words;

pub use handshake::Refusal;
#[cfg(feature = "http")]
pub use http::serve_http;
pub use listener::Ports;
pub use replica::Replica;
pub use security::Security;
pub use server::Server;
pub use server_line::{ServerLine, ServerLineError, details};
pub use settings::Settings;
pub use survey::{MemberHealth, MemberRole, MemberStatus, SURVEY_WORD, decode_survey};
#[cfg(feature = "tls")]
pub use tls::{ClientCertificates, ClientTls, KeyStore, Tls};

/// What this server calls itself. Clients parse the leading ZooKeeper version to learn what they may send.
pub const VERSION: &str = concat!("3.9.5-zabra-", env!("CARGO_PKG_VERSION"));

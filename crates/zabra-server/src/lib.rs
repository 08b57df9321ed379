//! zabra's server: connections, sessions, watches and status commands.
//!
//! A [`Replica`] is the tree as this member has applied it, with the watches and connections that hang on
//! it. A [`Server`] joins one to the ensemble and serves clients from it.

mod admin;
mod auth;
mod net;
mod replica;
mod request;
mod server;
mod session;
mod settings;

pub use admin::cluster_status::{MemberHealth, MemberRole, MemberStatus, SURVEY_WORD, decode_survey};
#[cfg(feature = "http")]
pub use admin::http::serve_http;
pub use admin::server_line::{ServerLine, ServerLineError, details};
pub use auth::security::Security;
pub use net::listener::Ports;
#[cfg(feature = "tls")]
pub use net::tls::{ClientCertificates, ClientTls, KeyStore, Tls};
pub use replica::Replica;
pub use server::Server;
pub use session::handshake::Refusal;
pub use settings::Settings;

/// What this server calls itself. Clients parse the leading ZooKeeper version to learn what they may send.
pub const VERSION: &str = concat!("3.9.5-zabra-", env!("CARGO_PKG_VERSION"));

//! zabra's server: connections, sessions, watches and status commands.
//!
//! A [`Replica`] is the tree as this member has applied it, with the watches and connections that hang on
//! it. A [`Server`] joins one to the ensemble and serves clients from it.
//!
//! The folders are layers, and each uses only those before it: `auth`, `leases`, `request`, `replica`, `session`, `admin`
//! and `net`. `start.rs` sets a server's tasks going.

mod admin;
mod auth;
mod intake;
mod leases;
mod net;
mod replica;
mod request;
mod security;
mod server;
mod server_line;
mod session;
mod settings;
mod start;
mod statistics;
mod survey;
#[cfg(feature = "tls")]
mod tls;
mod turns;

#[cfg(feature = "http")]
pub use admin::http::serve_http;
pub use admin::metrics::{Metric, MetricValue, Metrics, metrics_of};
pub use admin::status::VERSION;
pub use net::listener::Ports;
pub use replica::Replica;
pub use security::Security;
pub use server::Server;
pub use server_line::{ServerLine, ServerLineError, details, server_line};
pub use session::handshake::Refusal;
pub use settings::Settings;
pub use survey::{MemberHealth, MemberRole, MemberStatus, SURVEY_WORD, decode_survey};
#[cfg(feature = "tls")]
pub use tls::{ClientCertificates, ClientTls, KeyStore, Tls};

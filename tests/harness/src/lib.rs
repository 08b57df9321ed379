//! Runs zabra and ZooKeeper as processes, for tests and benchmarks.
//!
//! An [`Ensemble`] gives either [`Server`] the same `zoo.cfg`, so one scenario can be put to both. A
//! [`Client`] speaks the protocol over one connection and hides nothing: it never pings, retries or
//! reconnects by itself. A [`Proxy`] stands on any link that is to fail. Whatever a test cannot go on without panics with the cause, and a panic prints
//! the output of every process that it ends.
//!
//! ```no_run
//! use zabra_harness::{Ensemble, Server};
//!
//! let mut ensemble = Ensemble::builder(Server::ZooKeeper, 3).start();
//! ensemble.client(0).create("/greeting", "hello");
//! let leader = ensemble.leader();
//! ensemble.kill(leader);
//! assert_eq!(ensemble.client(ensemble.leader()).text("/greeting"), "hello");
//! ```

mod client;
mod connection;
mod ensemble;
mod layout;
mod links;
mod member;
mod ports;
mod process;
mod proxy;
pub mod request;
mod segment;
mod server;
mod shortcuts;
mod status;
mod wait;
pub mod zookeeper_files;

pub use client::{Client, ConnectError, RawReply, Session};
pub use connection::Connection;
pub use ensemble::{Ensemble, EnsembleBuilder};
pub use layout::MemberLayout;
pub use links::Links;
pub use member::Member;
pub use ports::PortBlock;
pub use process::{Process, Signal};
pub use proxy::{Direction, Proxy};
pub use segment::Segment;
pub use server::{Server, ZOOKEEPER_CLASS_PATH, java};
pub use status::{Mode, four_letter_word, metrics, mode};
pub use wait::{PATIENCE, wait_for, wait_until};

//! A light load generator for anything that speaks ZooKeeper's protocol.
//!
//! It runs on one thread and works on raw frames, so that it takes little from the servers it shares a
//! machine with. Every reply is checked: its order, its code, and its contents.

mod connection;
mod keys;
mod workload;

pub use connection::Connection;
pub use keys::Keys;
pub use workload::{Measurement, Workload};

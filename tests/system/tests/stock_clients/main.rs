//! zabra against ZooKeeper's own clients, and against ZooKeeper itself.
//!
//! These need Debian's `zookeeper`, `zookeeper-bin`, `libcurator-recipes-java`, `chromium`, `openssl`, a JDK,
//! and kazoo in `python3` or in the interpreter that `ZABRA_TEST_PYTHON` names. A test fails if its program is
//! missing.

mod console;
mod curator_interplay;
mod differential;
mod java;
mod migration;
#[path = "../../../../crates/zabra/tests/embedded/probes.rs"]
mod probes;
mod python;
mod quotas;
mod reconfig;
mod sasl;
mod shells;
#[path = "../../../../crates/zabra/tests/embedded/suite/mod.rs"]
mod suite;
#[path = "../support/mod.rs"]
mod support;
mod tls;
mod zabra_client;

/// The programs that these tests run against the server.
const CLIENTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/clients");

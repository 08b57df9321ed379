//! zabra as real processes, tested with nothing but Rust.
//!
//! Tests in a module named `beyond_zookeeper` rest on what zabra promises and ZooKeeper 3.8 does not. The
//! others also pass with `ZABRA_TEST_SERVER=zookeeper`, which is how their expectations are checked.

mod acls;
mod beyond_zookeeper;
mod command_line;
mod failover;
mod four_letter_words;
mod frames;
mod handshake;
mod ordering;
mod pitfalls;
mod reaping;
mod reconfig;
mod recovery;
mod resizing;
mod rust_client;
mod sessions;
#[path = "../support/mod.rs"]
mod support;
mod watches;

use zabra_harness::{Client, ConnectError, Ensemble, EnsembleBuilder, Session, wait_for};

/// One member of the server under test.
fn standalone() -> EnsembleBuilder {
    Ensemble::builder(support::server(), 1)
}

/// Carries `session` to `member`, trying again while the member is behind or not serving, as clients do.
#[track_caller]
fn resume(ensemble: &Ensemble, member: usize, session: &Session) -> Client {
    let client =
        wait_for("the session to be resumed", || match Client::resume(ensemble.address(member), session) {
            Ok(client) => Some(client),
            Err(ConnectError::Unanswered(_)) => None,
            Err(ConnectError::Expired) => panic!("member {member} says that {session:?} has expired"),
        });
    assert_eq!(client.session().id, session.id);
    client
}

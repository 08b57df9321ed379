//! What the test executables share: which server is under test, and what agreement between members means.

use std::collections::BTreeSet;
use std::path::PathBuf;

use zabra_harness::{Ensemble, EnsembleBuilder, Server, metrics, wait_until};

/// The `zabra` binary built from this checkout, unless `ZABRA_TEST_BINARY` names another to put the tests to.
pub fn zabra() -> PathBuf {
    std::env::var_os("ZABRA_TEST_BINARY").map_or(env!("CARGO_BIN_EXE_zabra-under-test").into(), PathBuf::from)
}

/// The digest identity of the credential `u:p`.
pub const DIGEST_OF_U: &str = "u:Jq7wMyA/w2Vd5WIDAKdu4OIIFEQ=";

/// zabra, unless `ZABRA_TEST_SERVER=zookeeper` asks to test the tests against the original.
pub fn server() -> Server {
    match std::env::var("ZABRA_TEST_SERVER").as_deref() {
        Ok("zookeeper") => Server::ZooKeeper,
        Ok("zabra") | Err(_) => Server::Zabra(zabra()),
        Ok(other) => panic!("ZABRA_TEST_SERVER is `zabra` or `zookeeper`, not `{other}`"),
    }
}

/// Three members of the server under test.
pub fn trio() -> EnsembleBuilder {
    // Several threads even on a small machine. The embedded tests have one.
    Ensemble::builder(server(), 3).set("zabra.threads", 2)
}

/// Waits until every running member reports one and the same digest of its tree.
#[track_caller]
pub fn wait_for_equal_digests(ensemble: &Ensemble) {
    // ZooKeeper has its digests elsewhere, and compares them by itself.
    if server() == Server::ZooKeeper {
        return;
    }
    wait_until("every member to report the same digest", || {
        let digests: BTreeSet<Option<String>> =
            ensemble.running().map(|member| metrics(ensemble.address(member)).remove("zk_digest")).collect();
        digests.len() == 1 && !digests.contains(&None)
    });
}

/// One of a member's figures in `mntr`, if it serves and has that figure.
#[allow(dead_code, reason = "not every test executable needs it")]
pub fn figure(ensemble: &Ensemble, member: usize, key: &str) -> Option<u64> {
    metrics(ensemble.address(member)).get(key)?.parse().ok()
}

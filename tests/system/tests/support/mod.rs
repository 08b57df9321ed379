//! What the test executables share: which server is under test, and what agreement between members means.

use std::collections::BTreeSet;
use std::path::PathBuf;

use zabra_harness::request::get_data;
use zabra_harness::{Client, Ensemble, EnsembleBuilder, Server, metrics, wait_until};
use zabra_types::Response;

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

/// The server lines in a member's `/zookeeper/config`, or none if it does not serve.
#[allow(dead_code, reason = "not every test executable needs it")]
pub fn published_lines(ensemble: &Ensemble, member: usize) -> Vec<String> {
    let Ok(mut client) = Client::connect(ensemble.address(member)) else { return Vec::new() };
    let Ok(Ok(Response::Data { data, .. })) =
        client.try_call(get_data("/zookeeper/config")).map(|reply| reply.result)
    else {
        return Vec::new();
    };
    let text = String::from_utf8(data.unwrap_or_default().to_vec()).unwrap();
    text.lines().filter(|line| line.starts_with("server.")).map(str::to_owned).collect()
}

/// Waits until the members of a new ensemble follow this release's own rules. ZooKeeper has only one set.
#[allow(dead_code, reason = "not every test executable needs it")]
pub fn wait_for_latest_version(ensemble: &Ensemble) {
    wait_until("the version to be raised", || {
        server() == Server::ZooKeeper || figure(ensemble, ensemble.leader(), "zk_ensemble_version") > Some(1)
    });
}

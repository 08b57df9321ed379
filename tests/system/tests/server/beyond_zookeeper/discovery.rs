//! A server that finds its peers by a name. One machine has room for only one on a port, so `deploy/scaling/run` has the rest.

use zabra_harness::{Ensemble, PortBlock};

use super::program::Zabra;
use crate::support::{server, trio};

#[test]
fn a_server_that_discovers_itself_founds_an_ensemble_and_keeps_its_id() {
    let mut ensemble = Ensemble::builder(server(), 2).prepare();
    let ports = PortBlock::reserve();
    ensemble.list_members(0, []);
    ensemble.set(0, "zabra.discover", format!("localhost:{}", ports.address(0).port()));
    ensemble.set(0, "zabra.zone", "rack-1");
    ensemble.spawn(0);
    ensemble.process(0).wait_for_output("a new ensemble takes 3 replicas, and 1 are listed");

    ensemble.set(0, "zabra.voters", 1);
    ensemble.restart(0);
    ensemble.client(0).create("/kept", "value");
    let zabra = Zabra::client_of(&ensemble);
    let members = zabra.json(&["member", "list"]);
    assert_eq!(
        (&members[0]["zone"], &members[0]["address"]),
        (&"rack-1".into(), &ports.address(0).to_string().into())
    );

    assert!(ensemble.terminate(0).success());
    ensemble.start(0);
    assert_eq!(ensemble.client(0).text("/kept"), "value");
    assert_eq!(zabra.json(&["member", "list"]), members);
}

#[test]
fn a_name_and_server_lines_together_are_refused() {
    let ensemble = trio().set("zabra.discover", "localhost:2888").prepare();
    let check = ["check", "--config", ensemble.layout(0).config_file.to_str().unwrap()];
    Zabra::default().refuses(&check, "two ways to name the members");
}

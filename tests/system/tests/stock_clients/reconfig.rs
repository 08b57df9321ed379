//! `reconfig` and read-only mode. The other side is `clients/java/Reconfiguration.java`.

use zabra_harness::{four_letter_word, wait_until};

use crate::java;
use crate::support::{DIGEST_OF_U, trio};

#[test]
fn curator_follows_a_reconfig_and_a_member_without_a_quorum_serves_reads() {
    let mut ensemble = trio()
        .set("reconfigEnabled", true)
        .set("DigestAuthenticationProvider.superDigest", DIGEST_OF_U)
        .environment("JVMFLAGS", "-Dreadonlymode.enabled=true")
        .prepare();
    let line = |member: usize, role: &str| {
        let layout = ensemble.layout(member);
        let (peer, election, client) = (layout.peer_address, layout.election_address, layout.client_address);
        format!("server.{}={peer}:{}:{role};{client}", layout.id, election.port())
    };
    let (lines, observer) = ([0, 1, 2].map(|member| line(member, "participant")), line(2, "observer"));
    (0..3).for_each(|member| ensemble.edit_config(member, |text| text + &lines.join("\n")));
    ensemble.start_all();

    let [first, second, third] = [0, 1, 2].map(|member| ensemble.address(member).to_string());
    let mut client = java::start_with("Reconfiguration", &[&first, &second, &third, &observer]);
    client.wait_for_output("reconfigured");
    ensemble.kill(1);
    wait_until("read-only mode", || four_letter_word(ensemble.address(0), "isro").unwrap() == "ro");
    assert!(four_letter_word(ensemble.address(0), "srvr").unwrap().contains("Mode: read-only\n"));
    client.type_line("go on");
    client.wait_for_output("read without a quorum");
    ensemble.start(1);
    client.succeed();
}

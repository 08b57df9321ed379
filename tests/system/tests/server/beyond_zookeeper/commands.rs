//! The four-letter words that list sessions and watches, and AdminServer's `/commands/*`.

use serde_json::{Value, json};
use zabra_harness::request::{ephemeral, watch_data};
use zabra_harness::{Ensemble, four_letter_word, metrics, wait_until};

use super::http::{get, start_with_http};
use crate::standalone;
use crate::support::trio;

fn command(ensemble: &Ensemble, member: usize, name: &str) -> Value {
    let (status, body) = get(ensemble, member, &format!("/commands/{name}"));
    assert_eq!(status, 200, "{name}");
    serde_json::from_str(&body).unwrap()
}

#[test]
fn words_and_commands_list_sessions_and_watches() {
    let server = start_with_http(standalone());
    let mut client = server.client(0);
    client.create_node(ephemeral("/e"));
    client.must(watch_data("/e"));
    let (id, zxid) = (client.session().id, client.session().last_zxid);

    let word = |word: &str| four_letter_word(server.address(0), word).unwrap();
    assert_eq!(word("wchs"), "1 connections watching 1 paths\nTotal watches:1\n");
    assert_eq!(word("wchc"), format!("{id:#x}\n\t/e\n\n"));
    assert_eq!(word("wchp"), format!("/e\n\t{id:#x}\n\n"));
    assert!(word("dump").ends_with(&format!("Sessions with Ephemerals (1):\n{id:#x}:\n\t/e\n")));
    assert_eq!(word("hash"), format!("{zxid:#x} : {}\n", metrics(server.address(0))["zk_digest"]));
    assert!(word("dirs").starts_with("datadir_size: ") && !word("dirs").ends_with("logdir_size: 0\n"));
    assert_eq!(word("gtmk"), "0");

    for (name, pointer, expected) in [
        ("conf", "/tick_time", json!(500)),
        ("cons", "/connections/0/session_id", json!(id)),
        ("dump", "/session_id_to_ephemeral_paths", json!({ id.to_string(): ["/e"] })),
        ("hash", "/digests/0/zxid", json!(zxid)),
        ("isro", "/read_only", json!(false)),
        ("mntr", "/ephemerals_count", json!(1)),
        ("ruok", "", json!({ "command": "ruok", "error": null })),
        ("srvr", "/server_stats/last_processed_zxid", json!(zxid)),
        ("stat", "/node_count", json!(6)),
        ("wchc", "/session_id_to_watched_paths", json!({ id.to_string(): ["/e"] })),
        ("wchp", "/path_to_session_ids", json!({ "/e": [id] })),
        ("wchs", "/num_total_watches", json!(1)),
        ("restore", "/error", json!("Unknown command: restore")),
    ] {
        assert_eq!(command(&server, 0, name).pointer(pointer), Some(&expected), "{name}");
    }

    assert!(word("cons").contains(&format!("recved=2,sent=2,sid={id:#x},")), "{}", word("cons"));
    assert_eq!(word("crst"), "Connection stats reset.\n");
    assert!(word("cons").contains("recved=0,sent=0,"));
    assert_eq!(word("srst"), "Server stats reset.\n");
    assert!(word("srvr").contains("Received: 0\n"));
}

#[test]
fn commands_name_the_leader_until_the_quorum_is_gone() {
    let mut ensemble = start_with_http(trio());
    wait_until("a follower to name the leader", || {
        let (leader, follower) = (ensemble.leader(), ensemble.followers()[0]);
        command(&ensemble, follower, "leader")
            == json!({ "command": "leader", "error": null, "is_leader": false, "leader_id": leader + 1, "leader_ip": "127.0.0.1" })
    });
    let voters = &command(&ensemble, 0, "voting_view")["current_config"];
    assert_eq!(voters["3"]["server_addresses"], json!([ensemble.layout(2).peer_address.to_string()]));

    ensemble.kill(1);
    ensemble.kill(2);
    wait_until("the quorum to be missed", || command(&ensemble, 0, "zabstate")["peerstate"] == "looking");
    assert_eq!(
        command(&ensemble, 0, "mntr")["error"],
        "This ZooKeeper instance is not currently serving requests"
    );
    assert_eq!(command(&ensemble, 0, "ruok")["error"], Value::Null);
}

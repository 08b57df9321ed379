//! The HTTP port: health checks, metrics, and what it must not show.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};
use zabra_harness::request::{digest_auth, ephemeral, node, watch_data};
use zabra_harness::{Ensemble, EnsembleBuilder, PATIENCE, wait_until};
use zabra_types::{Acl, Create, Permissions};

use crate::standalone;
use crate::support::trio;

const ALERTS: &str = include_str!("../../../../../deploy/alerts.yaml");

/// zabra has no use for the second port of a server line, so HTTP can have it.
pub fn start_with_http(builder: EnsembleBuilder) -> Ensemble {
    let mut ensemble = builder.set("admin.enableServer", true).prepare();
    for member in 0..ensemble.size() {
        let port = ensemble.layout(member).election_address.port();
        ensemble.edit_config(member, |text| format!("{text}admin.serverPort={port}\n"));
    }
    ensemble.start_all();
    ensemble
}

/// The status and the body.
fn ask(ensemble: &Ensemble, member: usize, method: &str, target: &str, host: &str) -> (u16, String) {
    let mut socket = TcpStream::connect(ensemble.layout(member).election_address).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.write_all(format!("{method} {target} HTTP/1.0\r\nHost: {host}\r\n\r\n").as_bytes()).unwrap();
    let mut answer = String::new();
    socket.read_to_string(&mut answer).unwrap();
    let (head, body) = answer.split_once("\r\n\r\n").unwrap();
    (head.split(' ').nth(1).unwrap().parse().unwrap(), body.to_owned())
}

pub fn get(ensemble: &Ensemble, member: usize, target: &str) -> (u16, String) {
    ask(ensemble, member, "GET", target, "localhost")
}

/// Each sample's value, by its name and labels.
fn scrape(ensemble: &Ensemble, member: usize) -> BTreeMap<String, f64> {
    let (status, body) = get(ensemble, member, "/metrics");
    assert!(status == 200 && body.ends_with("# EOF\n"), "{status}: {body}");
    let samples =
        body.lines().filter(|line| !line.starts_with('#')).map(|line| line.rsplit_once(' ').unwrap());
    samples.map(|(name, value)| (name.to_owned(), value.parse().unwrap())).collect()
}

#[test]
fn a_member_without_a_quorum_is_alive_and_not_ready() {
    let mut ensemble = start_with_http(trio());
    let (leader, followers) = (ensemble.leader(), ensemble.followers());
    for member in 0..3 {
        wait_until("readiness", || get(&ensemble, member, "/readyz") == (200, "ok\n".to_owned()));
    }

    followers.iter().for_each(|&follower| ensemble.kill(follower));
    let (status, reason) = get(&ensemble, leader, "/readyz");
    assert!(status == 503 && reason.contains("unreachable"), "{status}: {reason}");
    assert_eq!(get(&ensemble, leader, "/livez"), (200, "ok\n".to_owned()));
    wait_until("the metrics to say so", || {
        let samples = scrape(&ensemble, leader);
        (samples["zabra_ready"], samples["zabra_is_leader"]) == (0.0, 0.0)
    });

    ensemble.start(followers[0]);
    wait_until("readiness", || get(&ensemble, leader, "/readyz").0 == 200);
}

#[test]
fn metrics_count_what_happens() {
    let server =
        start_with_http(standalone().set("zabra.checkpointBytes", 10_000).set("zabra.maxDataBytes", 50_000));
    let mut client = server.client(0);
    let before = scrape(&server, 0);
    client.create("/a", vec![0; 20_000]);
    client.create_node(ephemeral("/b"));
    client.must(watch_data("/a"));
    client.create("/c", vec![0; 30_000]);
    assert!(client.call(zabra_harness::request::create(node("/d", vec![0; 20_000]))).is_err());

    let after = scrape(&server, 0);
    let growth = |name: &str| after[name] - before[name];
    assert_eq!(
        [growth("zabra_znodes"), growth("zabra_ephemerals"), growth("zabra_watches")],
        [3.0, 1.0, 1.0]
    );
    assert_eq!([growth("zabra_write_seconds_count"), growth("zabra_read_seconds_count")], [4.0, 1.0]);
    assert_eq!(growth("zabra_refusals_total{reason=\"limit\"}"), 1.0);
    assert_eq!([after["zabra_sessions"], after["zabra_is_leader"], after["zabra_elections_total"]], [1.0; 3]);
    assert_eq!(after["zabra_write_seconds_bucket{le=\"+Inf\"}"], after["zabra_write_seconds_count"]);
    assert!(growth("zabra_sync_seconds_sum") > 0.0 && growth("zabra_commit_seconds_sum") > 0.0);
    wait_until("a checkpoint", || scrape(&server, 0)["zabra_checkpoint_seconds_count"] > 0.0);
}

#[test]
fn the_alerts_and_the_manual_name_only_metrics_that_exist() {
    let samples = scrape(&start_with_http(standalone()), 0);
    let names = |text: &'static str| -> Vec<&str> {
        text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
            .filter(|word| word.starts_with("zabra_"))
            .collect()
    };
    let exists = |name: &str| samples.keys().any(|sample| sample.split('{').next() == Some(name));
    assert!(names(ALERTS).len() >= 8);
    assert_eq!(names(ALERTS).into_iter().find(|name| !exists(name)), None);
    // The manual names a histogram as a whole.
    let manual = names(include_str!("../../../../../docs/operations.md"));
    assert_eq!(manual.into_iter().find(|name| !exists(name) && !exists(&format!("{name}_count"))), None);
}

#[test]
fn no_protected_znode_is_shown() {
    let server = start_with_http(standalone());
    let mut client = server.client(0);
    client.must(digest_auth("u:p"));
    client.create("/open", "for all");
    let guards = [
        ("/vault", Acl::creator(Permissions::ALL)),
        ("/local", Acl::new(Permissions::ALL, "ip", "127.0.0.1")),
    ];
    for (path, guard) in guards {
        client.create_node(Create { acl: vec![guard.clone()], ..node(path, "classified") });
        client.create_node(Create { acl: vec![guard], ..ephemeral(&format!("{path}/classified")) });
        client.create_node(ephemeral(&format!("{path}/classified-by-its-parent")));
        client.must(watch_data(&format!("{path}/classified-by-its-parent")));
        let refusal = (403, "the ACL does not allow it".to_owned());
        assert_eq!(get(&server, 0, &format!("/console/znode?path={path}")), refusal);
    }

    let open: Value = serde_json::from_str(&get(&server, 0, "/console/znode?path=/open").1).unwrap();
    assert_eq!((&open["data"], &open["bytes"]), (&json!("for all"), &json!(7)));
    let index = get(&server, 0, "/commands").1;
    let commands: Vec<&str> = index.split('"').filter(|part| part.starts_with("/commands/")).collect();
    assert!(commands.contains(&"/commands/dump") && commands.contains(&"/commands/watches"));
    for target in
        commands.into_iter().chain(["/", "/metrics", "/console/members", "/console/load", "/console/znode"])
    {
        let (status, body) = get(&server, 0, target);
        assert!(status == 200 && !body.contains("classified"), "{target} gave {status}: {body}");
    }
}

#[test]
fn odd_requests_are_refused() {
    let server = start_with_http(standalone());
    for path in ["/nope", "nope", "//", "/zookeeper/", "%00"] {
        assert_eq!(get(&server, 0, &format!("/console/znode?path={path}")).0, 404, "{path:?}");
    }
    assert_eq!(ask(&server, 0, "POST", "/console/znode", "localhost").0, 405);
    assert_eq!(ask(&server, 0, "GET", "/console/znode", "rebound.example").0, 421);
}

//! The commands that read and change znodes, as a script sees them.

use serde_json::{Value, json};
use zabra_harness::{PortBlock, Process};

use super::program::Zabra;
use crate::standalone;
use crate::support::DIGEST_OF_U;

#[test]
fn znodes_are_created_listed_changed_and_deleted() {
    let server = standalone().start();
    let (zabra, mut client) = (Zabra::client_of(&server), server.client(0));
    assert_eq!(zabra.text(&["create", "-p", "/app/b/c", "deep"]), "/app/b/c\n");
    assert_eq!(zabra.json(&["create", "/app/a", "one"])["stat"]["dataLength"], 3);
    assert_eq!(zabra.text(&["create", "--sequential", "/app/job-"]), "/app/job-0000000002\n");
    zabra.text(&["create", "--ephemeral", "/app/gone"]);
    assert_eq!(zabra.text(&["ls", "/app"]), "a\nb\njob-0000000002\n");
    assert_eq!(zabra.json(&["ls"]), json!(["app", "zookeeper"]));
    assert_eq!(zabra.json(&["ls", "/app/a"]), json!([]));
    assert_eq!(zabra.text(&["tree", "/app"]), "/app\n├── a\n├── b\n│   └── c\n└── job-0000000002\n");
    assert_eq!(zabra.json(&["tree", "/", "--depth", "1"]), json!(["/", "/app", "/zookeeper"]));

    assert_eq!(zabra.text(&["set", "/app/a", "two", "--if-version", "0"]), "");
    assert_eq!(zabra.json(&["set", "/app/a", "three"])["stat"]["version"], 2);
    let (got, stat) = (zabra.json(&["get", "/app/a"]), client.stat("/app/a").unwrap());
    assert_eq!((&got["data"], &got["stat"]["mzxid"]), (&json!("three"), &json!(stat.mzxid)));
    assert_eq!(zabra.json(&["stat", "/app/a"]), got["stat"]);
    assert!(zabra.text(&["stat", "/app/a"]).contains(&format!("\nmzxid           {:#x}\n", stat.mzxid)));

    assert_eq!(zabra.json(&["rm", "/app/a", "--if-version", "2"]), json!({ "path": "/app/a" }));
    assert_eq!(zabra.text(&["rm", "-r", "/app"]), "");
    assert_eq!(client.children("/"), ["zookeeper"]);
}

#[test]
fn data_passes_through_pipes_byte_for_byte() {
    let server = standalone().start();
    let (zabra, every_byte) = (Zabra::client_of(&server), (0..=255).collect::<Vec<u8>>());
    assert!(zabra.feed(&["create", "/raw", "--file", "-"], &every_byte).status.success());
    assert_eq!(zabra.run(&["get", "/raw"]).stdout, every_byte);
    assert!(zabra.feed(&["set", "/raw", "--file", "-"], b"\xff\0").status.success());
    assert_eq!(zabra.json(&["get", "/raw"])["dataBase64"], "/wA=");
    zabra.text(&["set", "/raw", "-1"]);
    assert_eq!(zabra.text(&["get", "/raw"]), "-1");
}

#[test]
fn errors_are_plain_and_have_a_status() {
    let server = standalone().start();
    let zabra = Zabra::client_of(&server);
    zabra.text(&["create", "-p", "/a/b"]);
    for command in ["ls", "tree", "get", "stat", "acl", "rm"] {
        assert_eq!(zabra.refuses(&[command, "/nope"], "/nope: the znode does not exist"), "");
        assert_eq!(zabra.refuses(&["--json", command, "nope"], "is not a valid path"), "");
    }
    zabra.refuses(&["create", "/a"], "/a: the znode already exists");
    zabra.refuses(&["rm", "/a"], "/a: the znode has children");
    zabra.refuses(&["set", "/a", "x", "--if-version", "7"], "the version does not match");
    zabra.refuses(&["set", "/a", "--file", "/no/such/file"], "cannot read /no/such/file");
    for misuse in [&["set", "/a"][..], &["get"], &["acl", "/a", "world:anyone:z"], &["frobnicate"]] {
        assert_eq!(zabra.run(misuse).status.code(), Some(2), "{misuse:?}");
    }

    let ports = PortBlock::reserve();
    let nobody = ports.address(0).to_string();
    for command in ["ls", "status", "ready"] {
        zabra.refuses(&[command, "--server", &nobody, "--connect-timeout", "1"], &nobody);
    }
}

#[test]
fn an_acl_is_shown_set_and_obeyed() {
    let server = standalone().start();
    let zabra = Zabra::client_of(&server);
    zabra.text(&["--auth", "u:p", "create", "/private", "mine", "--acl", "auth::cdrwa"]);
    zabra.refuses(&["get", "/private"], "the ACL does not allow it");
    assert!(zabra.text(&["tree"]).contains("private (not readable)"));
    let entry = format!("digest:{DIGEST_OF_U}:cdrwa");
    assert_eq!(zabra.text(&["acl", "/private", "--auth", "u:p"]), format!("{entry}\n"));

    assert_eq!(zabra.json(&["acl", "/private", "world:anyone:r", &entry, "--auth", "u:p"])["aversion"], 1);
    assert_eq!(zabra.text(&["get", "/private"]), "mine");
    assert_eq!(
        zabra.json(&["acl", "/private"])[0],
        json!({ "scheme": "world", "id": "anyone", "rights": "r" })
    );
}

#[test]
fn watch_prints_each_change() {
    let server = standalone().start();
    let (zabra, mut client) = (Zabra::client_of(&server), server.client(0));
    let mut text = Process::spawn("watch", &mut zabra.command(&["watch", "/a", "-n", "1"]));
    let mut lines =
        Process::spawn("watch -r", &mut zabra.command(&["watch", "/a", "-r", "-n", "3", "--json"]));
    text.wait_for_output("watching");
    lines.wait_for_output("watching");
    client.create("/a", "");
    client.create("/a/b", "");
    let stat = client.set("/a/b", "new");

    assert!(text.succeed().ends_with(&format!("{:#x} created /a\n", client.stat("/a").unwrap().czxid)));
    let events: Vec<Value> =
        lines.succeed().lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
    let now = zabra.json(&["stat", "/a/b"]);
    let mut at_first = now.clone();
    (at_first["mzxid"], at_first["mtime"]) = (now["czxid"].clone(), now["ctime"].clone());
    (at_first["version"], at_first["dataLength"]) = (json!(0), json!(0));
    let created =
        json!({ "zxid": stat.czxid, "type": "created", "path": "/a/b", "stat": at_first, "data": "" });
    let changed =
        json!({ "zxid": stat.mzxid, "type": "changed", "path": "/a/b", "stat": now, "data": "new" });
    assert_eq!(events[1..], [created, changed]);
}

#[test]
fn watch_goes_on_from_a_zxid_that_the_member_remembers() {
    let server = standalone().set("zabra.historyChanges", 3).start();
    let (zabra, mut client) = (Zabra::client_of(&server), server.client(0));
    client.create("/a", "");
    client.create("/a/b", "");
    let zxids = ["1", "2", "3"].map(|data| client.set("/a/b", data).mzxid);
    for from in [zxids[0].to_string(), format!("{:#x}", zxids[0])] {
        let lines = zabra.text(&["watch", "-r", "/a", "--from", &from, "--count", "2", "--json"]);
        let changes = lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        let told: Vec<Value> = changes.map(|c| json!([c["zxid"], c["type"], c["path"], c["data"]])).collect();
        assert_eq!(
            told,
            [json!([zxids[1], "changed", "/a/b", "2"]), json!([zxids[2], "changed", "/a/b", "3"])]
        );
    }
    let behind = zabra.run(&["watch", "-r", "/a", "--from", "1"]);
    assert_eq!((behind.status.code(), &behind.stdout[..]), (Some(1), &b""[..]));
    assert!(String::from_utf8_lossy(&behind.stderr).contains("too far behind"));
    assert_eq!(zabra.run(&["watch", "/a", "--from", "0xg"]).status.code(), Some(2));
}

#[test]
fn a_script_for_the_shell_has_one_session_and_stops_at_its_first_error() {
    let server = standalone().start();
    let script = b"# a comment\ncreate -e '/with space' x\nls /\nget /nope\ncreate /never\n";
    let output = Zabra::client_of(&server).feed(&["shell"], script);
    assert_eq!(String::from_utf8_lossy(&output.stdout), "/with space\nwith space\nzookeeper\n");
    assert_eq!(output.status.code(), Some(1));
    assert_eq!(server.client(0).children("/"), ["zookeeper"]);
}

#[test]
fn completions_know_the_commands() {
    for shell in ["bash", "zsh", "fish"] {
        let script = Zabra::default().text(&["completions", shell]);
        assert!(["promote", "recover", "from-env"].iter().all(|word| script.contains(word)), "{shell}");
    }
}

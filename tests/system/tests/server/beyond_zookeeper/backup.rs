//! `zabra backup`, `restore` and `recover`.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;
use zabra_harness::request::{digest_auth, ephemeral, get_acl, get_data, node, sequential};
use zabra_harness::{Client, ConnectError, Ensemble, Session, wait_until};
use zabra_types::{Acl, Code, Create, Permissions, Response, Zxid};

use super::load::{Load, assert_present};
use super::program::Zabra;
use crate::support::trio;

/// More elections than an ensemble holds in its life.
const FAR: Zxid = 1_000_000 << 32;

fn config(ensemble: &Ensemble, member: usize) -> &str {
    ensemble.layout(member).config_file.to_str().unwrap()
}

/// The data, `Stat` and ACL of a znode and of all below it.
fn subtree(client: &mut Client, path: &str) -> BTreeMap<String, [Response; 2]> {
    let mut found =
        BTreeMap::from([(path.to_owned(), [client.must(get_data(path)), client.must(get_acl(path))])]);
    for name in client.children(path) {
        found.extend(subtree(client, &format!("{path}/{name}")));
    }
    found
}

fn a_backup_under_load_restores_on(restored_members: &[usize]) {
    let (old, directory) = (trio().start(), tempfile::tempdir().unwrap());
    let (zabra, file) = (Zabra::operator_of(&old), directory.path().join("backup"));
    let file = file.to_str().unwrap();
    let mut client = old.client(0);
    client.must(digest_auth("u:p"));
    client.create("/app", [0, 255, 10]);
    client.create_node(Create { acl: vec![Acl::creator(Permissions::ALL)], ..node("/app/private", "mine") });
    for _ in 0..4 {
        client.create_node(sequential("/app/large-", vec![7; 900_000]));
    }
    client.set("/app", "again");
    let app = subtree(&mut client, "/app");
    let load = Load::start(&old);

    let before = load.acknowledged();
    let saved = zabra.json(&["backup", file]);
    load.wait_for_writes(&old);
    let (zxid, writes) = (saved["zxid"].as_i64().unwrap(), load.stop());
    assert!(before.iter().all(|write| write.zxid <= zxid) && writes.iter().any(|write| write.zxid > zxid));
    let metadata = fs::metadata(file).unwrap();
    assert_eq!(
        (json!(metadata.len()), metadata.permissions().mode() & 0o777),
        (saved["bytes"].clone(), 0o600)
    );
    client.sync();
    let mut as_of_backup = subtree(&mut client, "/load");
    as_of_backup.remove("/load");
    as_of_backup.retain(|_, [data, _]| matches!(data, Response::Data { stat, .. } if stat.czxid <= zxid));
    let old_session = client.session().clone();
    drop(old);

    let mut new = trio().prepare();
    for &member in restored_members {
        let prepared = Zabra::default().json(&["restore", file, "--config", config(&new, member)]);
        assert_eq!(prepared["zxid"], zxid);
    }
    new.start_all();
    for member in 0..3 {
        let mut client = new.client(member);
        assert_eq!(client.call(get_data("/app/private")), Err(Code::NoAuth));
        client.must(digest_auth("u:p"));
        assert!(subtree(&mut client, "/app") == app, "member {member} has another /app");
        let mut restored = subtree(&mut client, "/load");
        restored.remove("/load");
        assert_eq!(restored, as_of_backup);
        assert!(client.text("/zookeeper/config").contains(&new.layout(2).peer_address.to_string()));
    }
    assert!(matches!(Client::resume(new.address(0), &old_session), Err(ConnectError::Expired)));
    let mut client = new.client(1);
    assert_eq!(client.create_node(sequential("/app/next-", "")), "/app/next-0000000005");
    assert!(client.set("/app", "restored").mzxid > old_session.last_zxid + FAR);

    // The backup must not come back in place of what followed it.
    new.kill_all();
    new.start_all();
    assert_eq!(new.client(2).text("/app"), "restored");
}

#[test]
fn a_backup_under_load_restores_on_one_member() {
    a_backup_under_load_restores_on(&[1]);
}

#[test]
fn a_backup_under_load_restores_on_all_members() {
    a_backup_under_load_restores_on(&[0, 1, 2]);
}

#[test]
fn a_damaged_backup_and_a_used_directory_are_refused() {
    let (mut old, directory) = (trio().start(), tempfile::tempdir().unwrap());
    let path = |name: &str| directory.path().join(name).to_str().unwrap().to_owned();
    let (zabra, good, bad, link) = (Zabra::operator_of(&old), path("good"), path("bad"), path("link"));
    old.client(0).create("/kept", vec![1; 5000]);
    assert!(zabra.text(&["backup", &good]).starts_with("Saved the tree as of zxid 0x"));
    zabra.refuses(&["backup", &path("missing/backup")], "cannot write");
    std::os::unix::fs::symlink(&good, &link).unwrap();
    zabra.refuses(&["backup", &link], "it is not a regular file");

    let (bytes, mut new) = (fs::read(&good).unwrap(), trio().prepare());
    let flipped = |at: usize| [&bytes[..at], &[bytes[at] ^ 1], &bytes[at + 1..]].concat();
    let cut = |at: usize| bytes[..at].to_vec();
    let (middle, last) = (bytes.len() / 2, bytes.len() - 1);
    for damaged in [flipped(0), flipped(middle), flipped(last), cut(0), cut(middle), cut(last)] {
        fs::write(&bad, damaged).unwrap();
        zabra.refuses(&["restore", &bad, "--config", config(&new, 0)], "is damaged");
    }
    new.start_all();
    assert_eq!(new.client(0).children("/"), ["zookeeper"]);

    zabra.refuses(&["restore", &good, "--config", config(&old, 0)], "is in use");
    old.client(0).create("/later", "");
    old.kill_all();
    zabra.refuses(&["restore", &good, "--config", config(&old, 0)], "holds a member's data");
    old.start_all();
    assert_eq!(old.client(0).children("/"), ["kept", "later", "zookeeper"]);
}

#[test]
fn a_survivor_recovers_an_ensemble_that_lost_its_majority() {
    let mut ensemble = trio().start();
    let (zabra, load, survivor) = (Zabra::default(), Load::start(&ensemble), 1);
    let mut holder =
        Client::connect_with_timeout(ensemble.address(survivor), std::time::Duration::from_secs(6)).unwrap();
    holder.create_node(ephemeral("/lock"));
    // What the survivor acknowledged, it holds, and so all that came before.
    let writes = load.stop();
    let last = writes.iter().filter(|write| write.member == survivor).map(|write| write.zxid).max().unwrap();
    let held: Vec<_> = writes.into_iter().filter(|write| write.zxid <= last).collect();
    let file = config(&ensemble, survivor).to_owned();
    zabra.refuses(&["recover", "--config", &file, "--yes"], "is in use");
    ensemble.kill_all();
    ensemble.wipe(0);
    ensemble.wipe(2);
    zabra.refuses(&["recover", "--config", config(&ensemble, 0), "--yes"], "holds no data");

    let warning = zabra.refuses(&["recover", "--config", &file], "nothing was changed; add --yes");
    assert!(warning.contains("Acknowledged writes that had not reached it are lost"), "{warning}");

    // Empty members that have been waiting for a quorum need no restart.
    ensemble.spawn(0);
    ensemble.spawn(2);
    let recovered = zabra.json(&["recover", "--config", &file, "--yes"]);
    assert!(recovered["zxid"].as_i64().unwrap() >= last, "{recovered}");
    ensemble.start_all();

    assert_present(&ensemble, &held);
    let session: &Session = holder.session();
    assert!(matches!(Client::resume(ensemble.address(0), session), Err(ConnectError::Expired)));
    let mut client = ensemble.client(0);
    assert!(client.set("/load", "").mzxid > last + FAR);
    wait_until("the old session's lock to go", || client.stat("/lock").is_none());
}

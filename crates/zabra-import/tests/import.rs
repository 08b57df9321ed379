//! The importer, on files that are hard to get from a running ZooKeeper.

use std::fs;

use tempfile::TempDir;
use zabra_harness::zookeeper_files::*;
use zabra_import::{ImportError, Imported, Source};
use zabra_tree::Lifetime;
use zabra_types::{Acl, Permissions};

/// Imports a `version-2` that holds these files.
fn import(files: &[(&str, &[u8])]) -> Result<Imported, ImportError> {
    let home = TempDir::new().unwrap();
    let directory = home.path().join("version-2");
    fs::create_dir(&directory).unwrap();
    files.iter().for_each(|(name, contents)| fs::write(directory.join(name), contents).unwrap());
    Source::find(home.path(), home.path())?.expect("something to import").read(|_, _| {})
}

fn znode(path: &'static str, czxid: i64) -> Znode {
    Znode { path, data: "old", czxid, pzxid: czxid, ..Znode::default() }
}

/// As of zxid 3: `/a`, and its ephemeral child `/a/e`.
fn znodes() -> Vec<Znode> {
    vec![
        Znode { creates: 1, pzxid: 2, ..znode("", 0) },
        znode("/zookeeper", 0),
        znode("/zookeeper/quota", 0),
        Znode { creates: 1, pzxid: 3, ..znode("/a", 2) },
        Znode { owner: SESSION, ..znode("/a/e", 3) },
    ]
}

fn snapshot() -> Vec<u8> {
    seal(&unsealed_snapshot(&znodes()))
}

fn updates(zxids: &[i64]) -> Vec<u8> {
    log(&zxids.iter().map(|&zxid| set_data(zxid, "/a", &zxid.to_string(), 1)).collect::<Vec<_>>())
}

fn text<'a>(imported: &'a Imported, path: &str) -> Option<&'a str> {
    str::from_utf8(imported.tree.node(path)?.data()?).ok()
}

#[track_caller]
fn assert_refused(files: &[(&str, &[u8])], name: &str, reason: &str) {
    let error = import(files).err().expect("a refusal");
    assert!(error.path.ends_with(name) && error.detail.contains(reason), "{error}");
}

#[test]
fn a_snapshot_and_log_of_release_3_4_are_read() {
    let imported = import(&[("snapshot.3", &snapshot())]).unwrap();
    assert_eq!(imported.tree.node("/a/e").unwrap().lifetime(), Lifetime::Ephemeral(SESSION));
    assert_eq!(imported.tree.session(SESSION).unwrap().timeout_ms, 30_000);
    assert!(imported.tree.node("/zookeeper/config").is_some());

    let log = log(&[create(4, "/a/b", 2), close_session(5)]);
    let imported = import(&[("snapshot.3", &snapshot()), ("log.4", &log)]).unwrap();
    assert_eq!((text(&imported, "/a/b"), text(&imported, "/a/e")), (Some("new"), None));
    let parent = imported.tree.node("/a").unwrap().meta;
    assert_eq!((parent.creates, parent.pzxid, imported.tree.totals().sessions), (2, 5, 0));
}

#[test]
fn a_fuzzy_snapshot_comes_to_the_same_as_a_clean_one() {
    let log = log(&[
        create(4, "/a/b", 2),
        create(5, "/a/b/c", 1),
        delete(6, "/a/b/c"),
        delete(7, "/a/b"),
        create(8, "/a/b", 3),
        create(9, "/a/b/d", 1),
        set_data(10, "/a/b", "last", 1),
    ]);
    let clean = import(&[("snapshot.3", &snapshot()), ("log.4", &log)]).unwrap();
    let later =
        [Znode { acl: 9, creates: 1, pzxid: 9, ..znode("/a/b", 8) }, Znode { acl: 9, ..znode("/a/b/d", 9) }];
    let fuzzy = seal(&unsealed_snapshot(&[&znodes()[..], &later].concat()));
    let imported = import(&[("snapshot.3", &fuzzy), ("log.4", &log)]).unwrap();
    assert_eq!(imported.tree.digest(), clean.tree.digest());
    assert_eq!((text(&imported, "/a/b"), text(&imported, "/a/b/c")), (Some("last"), None));
    assert_eq!(imported.tree.node("/a/b").unwrap().acl.entries(), [Acl::anyone(Permissions::READ)]);

    assert_refused(&[("snapshot.3", &fuzzy)], "snapshot.3", "it reaches zxid 0x9");
}

#[test]
fn ttl_znodes_of_either_form_are_imported_and_whatever_is_left_out_is_named() {
    let more = [("/new", -1 << 56 | 7000), ("/old", i64::MIN | 9000), ("/orphan", SESSION + 1)];
    let more = more.map(|(path, owner)| Znode { owner, ..znode(path, 3) });
    let snapshot = seal(&unsealed_snapshot(&[&znodes()[..], &more].concat()));
    let log = log(&[create(4, "/gone/brief", 1), delete(5, "/gone/brief"), create(6, "/gone/stray", 2)]);
    let imported = import(&[("snapshot.3", &snapshot), ("log.4", &log)]).unwrap();
    let lifetime = |path| imported.tree.node(path).map(|node| node.lifetime());
    assert_eq!([lifetime("/new"), lifetime("/old")], [Some(Lifetime::Ttl(7000)), Some(Lifetime::Ttl(9000))]);
    let left_out: Vec<&str> = imported.left_out.iter().map(|znode| znode.path.as_str()).collect();
    assert_eq!(left_out, ["/gone/stray", "/orphan"]);
}

#[test]
fn a_log_torn_at_any_byte_gives_its_whole_records() {
    let (log, first_end) = (updates(&[4, 5]), updates(&[4]).len());
    for (length, padding) in (0..log.len()).flat_map(|length| [(length, 0), (length, 500)]) {
        let torn = [&log[..length], &vec![0; padding]].concat();
        let imported = import(&[("snapshot.3", &snapshot()), ("log.4", &torn)]).unwrap();
        assert_eq!(text(&imported, "/a"), Some(if length < first_end { "old" } else { "4" }), "{length}");
    }
}

#[test]
fn an_unfinished_snapshot_gives_way_only_to_files_that_reach_as_far() {
    let whole = snapshot();
    for length in 0..whole.len() - 5 {
        let files =
            [("snapshot.3", &whole[..]), ("snapshot.5", &whole[..length]), ("log.4", &updates(&[4, 5]))];
        assert_eq!(text(&import(&files).unwrap(), "/a"), Some("5"), "{length}");
    }
    let unfinished = &whole[..60];
    let files = [("snapshot.3", &whole[..]), ("snapshot.5", unfinished), ("log.4", &updates(&[4]))];
    assert_refused(&files, "snapshot.5", "end at 0x4");
    assert_refused(&[("snapshot.200000000", unfinished)], "snapshot.200000000", "ends early");
}

#[test]
fn a_gap_names_the_file_and_a_new_epoch_is_none() {
    let (snapshot, first) = (snapshot(), updates(&[4]));
    assert_refused(
        &[("snapshot.3", &snapshot), ("log.4", &first), ("log.6", &updates(&[6]))],
        "log.6",
        "gap",
    );
    assert_refused(&[("log.4", &first)], "log.4", "gap");

    let next = updates(&[0x2_0000_0001]);
    let files =
        [("snapshot.3", &snapshot[..]), ("log.4", &first), ("log.200000001", &next), ("acceptedEpoch", b"3")];
    let imported = import(&files).unwrap();
    assert_eq!((imported.last_zxid, imported.tree.zxid()), (0x2_0000_0001, 0x3_0000_0000));
    assert_refused(&[("log.200000001", &next)], "log.200000001", "no whole snapshot");
}

#[test]
fn a_bad_checksum_names_the_file() {
    let mut damaged = snapshot();
    damaged[22] ^= 1;
    assert_refused(&[("snapshot.3", &damaged)], "snapshot.3", "checksum");
    for at in 16..updates(&[4]).len() {
        let mut damaged = updates(&[4, 5]);
        damaged[at] ^= 0x10;
        assert_refused(&[("snapshot.3", &snapshot()), ("log.4", &damaged)], "log.4", "at byte 16 is damaged");
    }
}

fn fuzzer() -> fastrand::Rng {
    fastrand::Rng::with_seed(std::env::var("ZABRA_FUZZ_SEED").map_or(1, |seed| seed.parse().unwrap()))
}

/// The checksums are made after the mangling, so that it reaches the code behind them.
#[test]
fn mangled_files_never_cause_a_panic() {
    let (mut random, mut accepted) = (fuzzer(), 0);
    for _ in 0..2000 {
        let mut parts = [
            unsealed_snapshot(&znodes()),
            create(4, "/a/b", 2),
            set_data(5, "/a", "x", 1),
            delete(6, "/a/b"),
            close_session(7),
        ];
        for _ in 0..random.usize(1..4) {
            let part = &mut parts[random.usize(..8).saturating_sub(3)];
            let at = random.usize(..part.len());
            part[at] = [0, 1, b'/', 0x7f, 0x80, 0xff, random.u8(..)][random.usize(..7)];
        }
        let name =
            ["snapshot.3.gz", "snapshot.3.snappy", "snapshot.7fffffffffffffff"].get(random.usize(..30));
        let files = [(*name.unwrap_or(&"snapshot.3"), &seal(&parts[0])[..]), ("log.4", &log(&parts[1..]))];
        accepted += usize::from(import(&files).is_ok());
    }
    assert!((200..1800).contains(&accepted), "{accepted}");
}

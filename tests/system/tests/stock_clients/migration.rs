//! Three ZooKeepers are killed under load, and zabra takes their place.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use serde_json::Value;
use zabra_harness::request::{self, create, delete, ephemeral, node, sequential, set_acl, set_data};
use zabra_harness::{Client, Ensemble, EnsembleBuilder, MemberLayout, Server, wait_for, wait_until};
use zabra_types::{Acl, Code, Create, NodeKind, Op, Permissions, Request, Response};

use crate::java;
use crate::support::{DIGEST_OF_U, wait_for_equal_digests, zabra};

/// Each member's `snapshot.compression.method`, which is also its files' suffix.
const COMPRESSIONS: [&str; 3] = ["", "gz", "snappy"];

/// Each znode's data and `Stat`, and its ACL.
type Dump = BTreeMap<String, [Response; 2]>;

fn configured(server: Server, size: usize) -> EnsembleBuilder {
    Ensemble::builder(server, size)
        .set("snapCount", 600)
        .set("preAllocSize", 256)
        .set("syncLimit", 40)
        .set("extendedTypesEnabled", true)
        .set("enforceQuota", true)
        .set("znode.container.checkIntervalMs", 500)
        .set("DigestAuthenticationProvider.superDigest", DIGEST_OF_U)
}

fn super_user(ensemble: &Ensemble, member: usize) -> Client {
    let mut client = ensemble.client(member);
    client.send(&[request::digest_auth("u:p")]).unwrap();
    assert!(client.next_reply().unwrap().result.is_ok());
    client.sync();
    client
}

fn plant_every_kind(client: &mut Client) {
    let of_kind = |kind, path| Create { kind, with_stat: true, ..node(path, "") };
    client.create_node(Create { data: None, ..node("/null", "") });
    client.create("/grüße", [0, 255, 66].repeat(40_000));
    client.create_node(Create { acl: vec![Acl::creator(Permissions::ALL)], ..node("/private", "secret") });
    client.create_node(ephemeral("/mine"));
    client.create_node(of_kind(NodeKind::Ttl(3_600_000), "/lasting"));
    client.create_node(of_kind(NodeKind::Container, "/container"));
    client.create_node(of_kind(NodeKind::Ttl(10_000), "/fleeting"));
    for path in ["/fleeting/child", "/container/child", "/tail", "/limited", "/zookeeper/quota/limited"] {
        client.create(path, "");
    }
    client.create("/zookeeper/quota/limited/zookeeper_limits", "count=-1,bytes=-1=;countHardLimit=2");
    client.create("/zookeeper/quota/limited/zookeeper_stats", "count=0,bytes=0");
    client.create("/limited/one", "123");
}

/// Pipelined writes to a few paths, many of which fail, so that snapshots are taken in the midst of change.
fn churn(mut client: Client, seed: u64) {
    let (mut random, home) = (fastrand::Rng::with_seed(seed), format!("/churn-{seed}"));
    client.create(&home, "");
    let mut next = |step: usize| {
        let parent = format!("{home}/{}", random.u8(..12));
        let path = if random.bool() { format!("{parent}/{}", random.u8(..3)) } else { parent };
        let acl = vec![
            Acl::anyone(Permissions::ALL),
            Acl::new(Permissions::READ, "ip", format!("10.0.0.{}", step % 256)),
        ];
        match random.u8(..10) {
            0 | 1 => create(Create { acl, ..node(&path, step.to_string()) }),
            2 => create(ephemeral(&path)),
            3 => create(sequential(&format!("{home}/s-"), "x".repeat(random.usize(..400)))),
            4 | 5 => set_data(&path, step.to_string()),
            6 => set_acl(&path, acl),
            7 => Request::Multi(vec![
                Op::Create(sequential(&format!("{home}/m-"), "")),
                Op::Delete { path: path.clone(), version: -1 },
                Op::Create(node(&path, "again")),
            ]),
            _ => delete(&path),
        }
    };
    client.pipeline(&(0..700).map(&mut next).collect::<Vec<Request>>());
    if seed == 0 {
        client.close();
    }
}

/// Everything but the list of members, and `/tail`, which is written to until the kill.
fn dump(client: &mut Client) -> Dump {
    let (mut dump, mut level) = (Dump::new(), vec!["/".to_owned()]);
    while !level.is_empty() {
        let questions =
            |path: &String| [request::get_data(path), request::get_acl(path), request::get_children(path)];
        let replies = client.pipeline(&level.iter().flat_map(questions).collect::<Vec<Request>>());
        for (path, replies) in std::mem::take(&mut level).into_iter().zip(replies.chunks(3)) {
            let [data, acl, children] = [0, 1, 2].map(|at| replies[at].result.clone().unwrap());
            let Response::Children { names, .. } = children else { panic!("{children:?}") };
            level.extend(names.iter().map(|name| format!("{}/{name}", path.trim_end_matches('/'))));
            dump.insert(path, [data, acl]);
        }
        level.retain(|path| path != "/tail" && path != "/zookeeper/config");
    }
    dump
}

#[track_caller]
fn assert_holds(client: &mut Client, expected: &Dump) {
    let actual = dump(client);
    expected.iter().for_each(|(path, znode)| assert_eq!(actual.get(path), Some(znode), "{path}"));
    assert_eq!(actual.len(), expected.len());
}

fn zookeepers_files(layout: &MemberLayout) -> BTreeMap<PathBuf, Vec<u8>> {
    let directories =
        [&layout.data_dir, &layout.data_log_dir].map(|home| fs::read_dir(home.join("version-2")));
    let paths = directories.into_iter().flat_map(Result::unwrap).map(|file| file.unwrap().path());
    paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

/// What `zabra import --check` reports, if it succeeds.
fn check_import(layout: &MemberLayout) -> Option<Value> {
    let mut command = Command::new(zabra());
    command
        .args(["--json", "import", "--check"])
        .arg(&layout.data_dir)
        .arg("--log-dir")
        .arg(&layout.data_log_dir);
    serde_json::from_slice(&command.output().unwrap().stdout).ok()
}

/// The zxid and the suffix of the snapshot that a report starts from.
fn snapshot_in(report: &Value) -> (u64, &str) {
    let name = report["files"][0].as_str().unwrap().rsplit_once("/snapshot.").unwrap().1;
    let (zxid, suffix) = name.split_once('.').unwrap_or((name, ""));
    (u64::from_str_radix(zxid, 16).unwrap(), suffix)
}

/// A single zabra on a copy of one member's files.
fn start_on_copy(layout: &MemberLayout) -> Ensemble {
    let mut single = configured(Server::Zabra(zabra()), 1).prepare();
    let home = |layout: &MemberLayout| layout.config_file.with_file_name("");
    for (path, contents) in zookeepers_files(layout) {
        let copy = home(single.layout(0)).join(path.strip_prefix(home(layout)).unwrap());
        fs::create_dir_all(copy.parent().unwrap()).unwrap();
        fs::write(copy, contents).unwrap();
    }
    single.start(0);
    single
}

/// Kills all members while a client writes, and returns how many of its writes were acknowledged.
fn kill_under_load(ensemble: &mut Ensemble) -> usize {
    let (mut writer, acknowledged) = (ensemble.client(0), AtomicUsize::new(0));
    thread::scope(|scope| {
        scope.spawn(|| {
            while writer.try_call(create(sequential("/tail/", ""))).is_ok_and(|reply| reply.result.is_ok()) {
                acknowledged.fetch_add(1, Ordering::Relaxed);
            }
        });
        wait_until("some last writes", || acknowledged.load(Ordering::Relaxed) >= 10);
        ensemble.kill_all();
    });
    acknowledged.into_inner()
}

#[test]
fn zabra_takes_over_from_killed_zookeepers_with_their_tree_sessions_and_locks() {
    let mut ensemble = configured(Server::ZooKeeper, 3).prepare();
    for (member, method) in COMPRESSIONS.iter().enumerate() {
        ensemble.edit_config(member, |text| format!("{text}snapshot.compression.method={method}\n"));
    }
    ensemble.start_all();
    let mut keeper = java::start("LockKeeper", &ensemble.connect_string());
    let mut owner = super_user(&ensemble, 0);
    plant_every_kind(&mut owner);
    keeper.wait_for_output("holding");
    thread::scope(|scope| {
        for (seed, client) in (0..).zip([0, 1, 2].map(|member| ensemble.client(member))) {
            scope.spawn(move || churn(client, seed));
        }
    });
    owner.sync();
    let (tree, session) = (dump(&mut owner), owner.session().clone());
    assert!(tree.len() > 250, "{} znodes", tree.len());

    let layouts = [0, 1, 2].map(|member| ensemble.layout(member).clone());
    for (layout, suffix) in layouts.iter().zip(COMPRESSIONS) {
        let is_complete = |report: &Value| {
            report["zxid"].as_i64() >= Some(session.last_zxid) && snapshot_in(report).0 as u32 > 200
        };
        let report = wait_for("the whole log, and a snapshot from under load", || {
            check_import(layout).filter(is_complete)
        });
        assert_eq!((&report["znodes"], &report["stale"]), (&(tree.len() + 2).into(), &false.into()));
        assert_eq!(snapshot_in(&report).1, suffix);
    }
    let acknowledged = kill_under_load(&mut ensemble);
    let files = layouts.each_ref().map(zookeepers_files);
    let snapshots = files[0].keys().filter(|path| path.to_string_lossy().contains("/snapshot.")).count();
    assert!(snapshots >= 3, "{snapshots} snapshots");

    ensemble.swap_server(Server::Zabra(zabra()));
    ensemble.start_all();
    (0..3).for_each(|member| assert_holds(&mut super_user(&ensemble, member), &tree));
    let mut owner = Client::resume(ensemble.address(1), &session).unwrap();
    assert_eq!(owner.stat("/mine").unwrap().ephemeral_owner, session.id);
    keeper.type_line("swapped");
    keeper.succeed();

    let tail = owner.stat("/tail").unwrap();
    assert!((acknowledged..=acknowledged + 1).contains(&(tail.num_children as usize)), "{tail:?}");
    let next = owner.create_node(sequential("/tail/", ""));
    assert_eq!(next, format!("/tail/{:010}", tail.num_children));
    assert!(owner.stat(&next).unwrap().czxid >> 32 > tail.pzxid >> 32);
    assert_eq!(owner.call(request::get_data("/private")), Err(Code::NoAuth));
    assert_eq!(owner.call(create(node("/limited/two", ""))), Err(Code::QuotaExceeded));
    for parent in ["/container", "/fleeting"] {
        owner.must(delete(&format!("{parent}/child")));
        wait_until("an emptied znode to be reaped", || owner.stat(parent).is_none());
    }
    assert!(owner.stat("/lasting").is_some());
    owner.close();

    ensemble.kill(2);
    for directory in [&layouts[2].data_dir, &layouts[2].data_log_dir] {
        fs::remove_dir_all(directory.join("zabra")).unwrap();
    }
    ensemble.start(2);
    wait_for_equal_digests(&ensemble);
    assert_eq!(super_user(&ensemble, 2).children("/tail").len(), tail.num_children as usize + 1);
    assert_eq!(ensemble.client(2).stat("/mine"), None);
    assert!(!ensemble.process(2).output().contains("importing"));
    assert_eq!(check_import(&layouts[2]).unwrap()["stale"], true);
    assert!(layouts.each_ref().map(zookeepers_files) == files, "ZooKeeper's files have changed");

    // Only one member's files became the ensemble's tree.
    layouts.iter().for_each(|layout| assert_holds(&mut super_user(&start_on_copy(layout), 0), &tree));
}

#[test]
fn a_second_migration_never_hides_what_zookeeper_wrote_in_between() {
    let mut server = configured(Server::ZooKeeper, 1).start();
    let layout = server.layout(0).clone();
    let (marker, own_data) =
        (layout.data_dir.join("zabra-imported"), [&layout.data_dir, &layout.data_log_dir]);
    let swap_to = |server: &mut Ensemble, program: Server| {
        server.kill(0);
        // ZooKeeper never answers a handshake that comes while it starts.
        let begin = if program == Server::ZooKeeper { Ensemble::start } else { Ensemble::spawn };
        server.swap_server(program);
        begin(server, 0);
    };
    server.client(0).create("/first", "");
    swap_to(&mut server, Server::Zabra(zabra()));
    server.client(0).create("/on-zabra", "");

    // Copying the files, as a move to another disk does, changes nothing in them.
    server.kill(0);
    zookeepers_files(&layout).into_iter().for_each(|(path, contents)| fs::write(path, contents).unwrap());
    server.start(0);
    assert_eq!(server.client(0).children("/"), ["first", "on-zabra", "zookeeper"]);

    // The first release's marker says only when it was written.
    let first_releases_marker = layout.config_file.with_file_name("first-releases-marker");
    fs::write(&first_releases_marker, "format=1\n").unwrap();
    swap_to(&mut server, Server::ZooKeeper);
    server.client(0).create("/second", "");
    swap_to(&mut server, Server::Zabra(zabra()));
    assert!(server.wait_for_exit(0).contains("version-2 has changed"));
    assert_eq!(check_import(&layout).unwrap()["changed"], true);
    fs::rename(first_releases_marker, &marker).unwrap();
    server.spawn(0);
    assert!(server.wait_for_exit(0).contains("version-2 has changed"));
    fs::remove_file(&marker).unwrap();
    server.spawn(0);
    assert!(server.wait_for_exit(0).contains("version-2 has changed"));

    own_data.into_iter().for_each(|directory| fs::remove_dir_all(directory.join("zabra")).unwrap());
    // This time the import never serves, because the member waits for two others.
    let alone = fs::read_to_string(&layout.config_file).unwrap();
    let ports = zabra_harness::PortBlock::reserve();
    let peers = (1..=3).map(|id| format!("server.{id}={}:1\n", ports.address(id)));
    let secret = layout.config_file.with_file_name("shared-secret");
    fs::write(&secret, zabra::generate_secret().unwrap()).unwrap();
    let lines = format!("zabra.secretFile={}\n{}", secret.display(), peers.collect::<String>());
    server.edit_config(0, |text| text + &lines);
    fs::write(layout.data_dir.join("myid"), "1").unwrap();
    server.spawn(0);
    wait_until("the import", || marker.exists());
    server.edit_config(0, |_| alone);
    swap_to(&mut server, Server::ZooKeeper);
    server.client(0).create("/third", "");
    fs::remove_file(&marker).unwrap();
    swap_to(&mut server, Server::Zabra(zabra()));
    assert!(server.wait_for_exit(0).contains("version-2 has changed"));
    fs::remove_dir_all(layout.data_dir.join("zabra")).unwrap();
    server.start(0);
    assert_eq!(server.client(0).children("/"), ["first", "second", "third", "zookeeper"]);
}

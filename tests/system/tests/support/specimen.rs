//! A specimen of everything that a release stores, and the proof that this build opens it whole.
//!
//! A specimen is a folder with one subfolder for a single server and one for three members. Each holds the members'
//! data directories, a backup, a listing of the tree, and the sessions that were live.

use std::fmt::Write;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use zabra_harness::request::*;
use zabra_harness::{Client, Ensemble, Server, Session};
use zabra_types::{Code, OpResult, Request, Response, Stat, path};

use crate::support::{DIGEST_OF_U, wait_for_equal_digests, zabra};

pub const SIZES: [usize; 2] = [1, 3];

/// The subtree that is in the checkpoint, and the one that is only in the log.
pub const HALVES: [&str; 2] = ["/checkpointed", "/logged"];

/// Members that have not been started, with the settings that a specimen needs.
pub fn prepare(server: Server, size: usize) -> Ensemble {
    let builder = Ensemble::builder(server, size).set("extendedTypesEnabled", true).set("enforceQuota", true);
    builder
        .set("zabra.checkpointBytes", 64 << 10)
        .set("DigestAuthenticationProvider.superDigest", DIGEST_OF_U)
        .prepare()
}

pub fn super_user(ensemble: &Ensemble, member: usize) -> Client {
    let mut client = ensemble.client(member);
    client.must(digest_auth("u:p"));
    client
}

/// A numbered write, whose result the session keeps.
pub fn numbered_create(half: &str) -> Request {
    let request = Box::new(create(sequential(&format!("{half}/once-"), "")));
    Request::Once { sequence: 1, confirmed: 0, request }
}

/// One line for each znode but the list of members, with its data, `Stat` and ACL.
pub fn listing(client: &mut Client) -> String {
    client.sync();
    let (mut text, mut unvisited) = (String::new(), vec!["/".to_owned()]);
    while let Some(znode) = unvisited.pop() {
        unvisited.extend(client.children(&znode).iter().map(|name| path::join(&znode, name)));
        unvisited.retain(|path| path != "/zookeeper/config");
        let Response::Data { data, stat } = client.must(get_data(&znode)) else { panic!("no data") };
        let Response::Acl { acl, .. } = client.must(get_acl(&znode)) else { panic!("no ACL") };
        let Stat { czxid, mzxid, pzxid, ctime, mtime, version, cversion, aversion, ephemeral_owner, .. } =
            stat;
        let data = data.map_or("null".to_owned(), |data| data.escape_ascii().to_string());
        _ = write!(
            text,
            "{znode} [{data}] {czxid:x} {mzxid:x} {pzxid:x} {ctime} {mtime} {version} {cversion}"
        );
        _ = write!(text, " {aversion} {ephemeral_owner:x}");
        for entry in acl {
            _ = write!(text, " {}:{}:{}", entry.identity.scheme, entry.identity.id, entry.permissions.0);
        }
        text.push('\n');
    }
    text
}

#[track_caller]
pub fn copy_folder(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    assert!(Command::new("cp").arg("-R").arg(from.join(".")).arg(to).status().unwrap().success());
}

/// A line of the file `sessions`: the id, and the password's bytes.
fn parse_session(line: &str) -> Session {
    let mut numbers = line.split(' ');
    let id = numbers.next().unwrap().parse().unwrap();
    let password = numbers.map(|byte| byte.parse().unwrap()).collect();
    Session { id, password, timeout: Duration::from_secs(120), last_zxid: 0 }
}

/// Asserts that each kind of znode still behaves as its kind does, which no listing shows.
fn assert_kinds_are_kept(mut ensemble: Ensemble) {
    ensemble.kill_all();
    (0..ensemble.size()).for_each(|member| {
        ensemble.edit_config(member, |text| text + "znode.container.checkIntervalMs=50\n")
    });
    ensemble.start_all();
    let mut client = super_user(&ensemble, 0);
    for half in HALVES {
        assert_eq!(
            client.create_node(sequential(&format!("{half}/sequence/n-"), "")),
            format!("{half}/sequence/n-0000000002")
        );
        assert_eq!(
            client.call(create(node(&format!("{half}/limited/second"), ""))),
            Err(Code::QuotaExceeded)
        );
        assert_eq!(ensemble.client(0).call(get_data(&format!("{half}/private"))), Err(Code::NoAuth));
        for reaped in [format!("{half}/container"), format!("{half}/brief")] {
            client.must(delete(&format!("{reaped}/child")));
            zabra_harness::wait_until("an emptied znode to be reaped", || client.stat(&reaped).is_none());
        }
        assert!(client.stat(&format!("{half}/lasting")).is_some());
    }
}

/// Asserts that this build serves all that is in the specimen, from its data directories and from its backups.
pub fn assert_opens_whole(specimen: &Path) {
    for size in SIZES {
        let folder = specimen.join(size.to_string());
        let read = |name: &str| fs::read_to_string(folder.join(name)).unwrap();

        let mut ensemble = prepare(Server::Zabra(zabra()), size);
        for member in 0..size {
            copy_folder(&folder.join(format!("data-{member}")), &ensemble.layout(member).data_dir);
            copy_folder(&folder.join(format!("log-{member}")), &ensemble.layout(member).data_log_dir);
        }
        ensemble.start_all();
        (0..size).for_each(|member| assert_eq!(listing(&mut super_user(&ensemble, member)), read("listing")));
        assert_eq!(read("sessions").lines().count(), HALVES.len());
        for (half, session) in HALVES.iter().zip(read("sessions").lines().map(parse_session)) {
            let mut owner = Client::resume(ensemble.address(size - 1), &session).unwrap();
            let Response::Written(OpResult::Created { path, .. }) = owner.must(numbered_create(half)) else {
                panic!()
            };
            assert!(read("listing").contains(&path), "the write was applied again, as {path}");
            owner.close();
            assert_eq!(ensemble.client(size - 1).stat(&format!("{half}/ephemeral")), None);
        }
        wait_for_equal_digests(&ensemble);
        assert_kinds_are_kept(ensemble);

        let mut restored = prepare(Server::Zabra(zabra()), size);
        let mut restore = Command::new(zabra());
        restore
            .arg("restore")
            .arg(folder.join("backup"))
            .arg("--config")
            .arg(&restored.layout(0).config_file);
        assert!(restore.output().unwrap().status.success());
        restored.start_all();
        assert_eq!(listing(&mut super_user(&restored, size - 1)), read("listing"));
        assert_kinds_are_kept(restored);
    }
}

//! Has the released build write a specimen. With `ZABRA_TEST_KEEP_SPECIMEN`, it goes into the folder that this names.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use zabra_harness::request::*;
use zabra_harness::{Client, Ensemble, Server, wait_until};
use zabra_types::{Acl, Create, NodeKind, Op, Permissions, Request};

use crate::released;
use crate::specimen::{self, HALVES, SIZES, copy_folder, listing, numbered_create, super_user};
use crate::support::figure;

/// Every kind of znode, ACL and write, below `half`. Returns the line for the session that owns its ephemerals.
fn populate(client: &mut Client, half: &str) -> String {
    let at = |name: &str| format!("{half}/{name}");
    let of_kind = |kind, name: &str| Create { kind, with_stat: true, ..node(&at(name), name) };
    let quota = format!("/zookeeper/quota{half}");
    for path in [half, &at("sequence"), &at("limited"), &quota, &format!("{quota}/limited")] {
        client.create(path, "");
    }
    client.create(&format!("{quota}/limited/zookeeper_limits"), "count=-1,bytes=-1=;countHardLimit=2");
    client.create(&format!("{quota}/limited/zookeeper_stats"), "count=0,bytes=0");
    client.create(&at("limited/first"), "123");
    client.create_node(Create { data: None, ..node(&at("null"), "") });
    client.create(&at("grüße"), [0, 255, b'\n']);
    client.create_node(ephemeral(&at("ephemeral")));
    client.create_node(of_kind(NodeKind::Ttl(NodeKind::MAX_TTL_MS), "lasting"));
    let parents = [of_kind(NodeKind::Container, "container"), of_kind(NodeKind::Ttl(1), "brief")];
    let with_child = |parent: Create| {
        [Op::Create(parent.clone()), Op::Create(node(&format!("{}/child", parent.path), ""))]
    };
    client.must(Request::Multi(parents.into_iter().flat_map(with_child).collect()));
    let doomed = client.create_node(sequential(&at("sequence/n-"), ""));
    client.create_node(Create { sequential: true, ..ephemeral(&at("sequence/n-")) });
    client.must(delete(&doomed));
    client.create(&at("private"), "first");
    client.set(&at("private"), "second");
    let acl = vec![Acl::creator(Permissions::ALL), Acl::new(Permissions::READ, "ip", "10.0.0.0/8")];
    client.must(set_acl(&at("private"), acl));
    client.must(Request::Write(Op::CreateAll(node(&at("deep/er/still"), ""))));
    client.must(Request::Write(Op::DeleteTree { path: at("deep/er"), version: -1 }));
    client.must(numbered_create(half));
    let password: Vec<String> = client.session().password.iter().map(u8::to_string).collect();
    format!("{} {}\n", client.session().id, password.join(" "))
}

fn make(folder: &Path, size: usize) {
    fs::create_dir_all(folder).unwrap();
    let mut ensemble: Ensemble = specimen::prepare(Server::Zabra(released()), size);
    let secret = ensemble.layout(0).config_file.with_file_name("specimen-secret");
    fs::write(&secret, "the secret of a specimen, which guards nothing").unwrap();
    (0..size).for_each(|member| {
        ensemble.edit_config(member, |text| format!("{text}zabra.secretFile={}\n", secret.display()))
    });
    ensemble.start_all();

    let mut sessions = populate(&mut super_user(&ensemble, 0), HALVES[0]);
    let mut client = super_user(&ensemble, 0);
    client.create("/filler", vec![b'x'; 70 << 10]);
    client.must(delete("/filler"));
    let checkpoints =
        || (0..size).map(|member| figure(&ensemble, member, "zk_checkpoints")).collect::<Vec<_>>();
    wait_until("a checkpoint on every member", || !checkpoints().contains(&Some(0)));
    let checkpoints_before = checkpoints();
    sessions += &populate(&mut super_user(&ensemble, size - 1), HALVES[1]);
    fs::write(folder.join("sessions"), sessions).unwrap();
    fs::write(folder.join("listing"), listing(&mut client)).unwrap();
    let mut backup = Command::new(released());
    backup.args(["--server", &ensemble.connect_string(), "backup"]).arg(folder.join("backup"));
    assert!(backup.env("ZABRA_SECRET_FILE", secret).output().unwrap().status.success());
    assert_eq!(checkpoints(), checkpoints_before, "the second half must be in the log alone");

    ensemble.kill_all();
    for member in 0..size {
        copy_folder(&ensemble.layout(member).data_dir, &folder.join(format!("data-{member}")));
        copy_folder(&ensemble.layout(member).data_log_dir, &folder.join(format!("log-{member}")));
    }
}

#[test]
fn whatever_the_released_build_writes_opens_whole() {
    let scratch = tempfile::tempdir().unwrap();
    let folder =
        std::env::var_os("ZABRA_TEST_KEEP_SPECIMEN").map_or(scratch.path().to_owned(), PathBuf::from);
    SIZES.into_iter().for_each(|size| make(&folder.join(size.to_string()), size));
    specimen::assert_opens_whole(&folder);
}

//! `--from-env`: the variables of ZooKeeper's container image.

use std::path::Path;
use std::process::Command;

use zabra_harness::{Client, PortBlock, Process, four_letter_word, wait_for};

use super::program::Zabra;

fn member_command(home: &Path, ports: &PortBlock, id: u16, arguments: &[&str]) -> Command {
    let line = |id: u16| format!("server.{id}={}:3888;{}", ports.address(10 + id), ports.address(id));
    let mut command = Zabra::default().command(arguments);
    command
        .env("ZOO_MY_ID", id.to_string())
        .env("ZOO_SERVERS", [1, 2, 3].map(line).join(" "))
        .env("ZOO_CONF_DIR", home)
        .env("ZOO_DATA_DIR", home.join(format!("data{id}")))
        .env("ZOO_DATA_LOG_DIR", home.join(format!("datalog{id}")))
        .env("ZOO_TICK_TIME", "700")
        .env("ZOO_ADMINSERVER_ENABLED", "false")
        .env("ZOO_4LW_COMMANDS_WHITELIST", "conf, ruok")
        .env("ZOO_CFG_EXTRA", "maxClientCnxns=17 quorumListenOnAllIPs=false")
        .env("ZABRA_SECRET_FILE", home.join("secret"))
        .env("ZABRA_CREATE_SECRET", "true");
    command
}

#[test]
fn three_members_start_from_variables_and_make_their_own_secret() {
    let (home, ports) = (tempfile::tempdir().unwrap(), PortBlock::reserve());
    let serve = |id: u16| member_command(home.path(), &ports, id, &["serve", "--from-env"]);
    let _members = [1, 2, 3].map(|id| Process::spawn(format!("member {id}"), &mut serve(id)));
    let client = |id: u16| wait_for("a session", || Client::connect(ports.address(id)).ok());
    client(1).create("/a", "shared");
    assert_eq!(client(3).text("/a"), "shared");

    let settings = four_letter_word(ports.address(3), "conf").unwrap();
    for setting in ["tickTime=700\n", "maxClientCnxns=17\n", "serverId=3\n", "/datalog3\n"] {
        assert!(settings.contains(setting), "{setting:?} in {settings}");
    }
    let operator =
        Zabra { hosts: ports.address(1).to_string(), secret_file: Some(home.path().join("secret")) };
    assert_eq!(operator.text(&["leader", "transfer", "2"]), "Member 2 leads.\n");
}

#[test]
fn a_variable_that_makes_no_sense_is_named() {
    let (home, ports) = (tempfile::tempdir().unwrap(), PortBlock::reserve());
    for (name, value) in [("ZOO_MY_ID", "one"), ("ZOO_SERVERS", "nonsense"), ("ZOO_CFG_EXTRA", "nonsense")] {
        let mut command = member_command(home.path(), &ports, 1, &["serve", "--from-env"]);
        let mut member = Process::spawn(name, command.env(name, value));
        assert_eq!(member.wait().code(), Some(1));
        assert!(member.output().contains(name), "{}", member.output());
    }
}

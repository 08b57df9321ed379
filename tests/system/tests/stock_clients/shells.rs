//! The two shells that ship with ZooKeeper: `zkCli.sh`, and `cli_mt` on the C client.

use std::process::Command;

use zabra_harness::{Process, wait_until};

use crate::support::trio;

/// Types `command` and waits for `answer` among what is printed after it.
#[track_caller]
pub fn converse(shell: &mut Process, command: &str, answer: &str) {
    let printed_before = shell.output().len();
    shell.type_line(command);
    wait_until(&format!("{answer:?} in answer to {command:?}"), || {
        shell.output()[printed_before..].contains(answer)
    });
}

#[test]
fn zkcli_works() {
    let ensemble = trio().start();
    let mut command = Command::new("/usr/share/zookeeper/bin/zkCli.sh");
    let shell = &mut Process::spawn("zkCli.sh", command.args(["-server", &ensemble.connect_string()]));
    shell.wait_for_output("state:SyncConnected");

    converse(shell, "ls /", "[zookeeper]");
    converse(shell, "create /app hello", "Created /app");
    converse(shell, "create -s -e /app/n- x", "Created /app/n-0000000000");
    converse(shell, "get -w /app", "hello");
    converse(shell, "set /app goodbye", "type:NodeDataChanged path:/app");
    converse(shell, "stat /app", "dataVersion = 1");
    converse(shell, "ls -R /app", "/app/n-0000000000");
    converse(shell, "getEphemerals", "[/app/n-0000000000]");
    converse(shell, "delete /app", "Node not empty: /app");
    converse(shell, "addauth digest u:p\ncreate /private x auth::cdrwa", "Created /private");
    converse(shell, "getAcl /private", crate::support::DIGEST_OF_U);
    converse(shell, "config", "server.3=");
    converse(shell, "deleteall /app\nls /", "[private, zookeeper]");
    converse(shell, "create -e /until-quit", "Created /until-quit");
    shell.type_line("quit");
    shell.wait();

    let mut client = ensemble.client(0);
    client.sync();
    assert_eq!(client.children("/"), ["private", "zookeeper"]);
}

#[test]
fn the_c_client_works() {
    let ensemble = trio().start();
    let mut client = ensemble.client(0);
    let mut command = Command::new("/usr/lib/zookeeper/bin/cli_mt");
    let shell = &mut Process::spawn("cli_mt", command.args(["-h", &ensemble.connect_string()]));
    shell.wait_for_output("Got a new session id");

    converse(shell, "create /app", "name = /app");
    converse(shell, "create2 +se /app/n-", "name = /app/n-0000000000");
    converse(shell, "set /app from-c", "version=1");
    client.sync();
    assert_eq!(client.text("/app"), "from-c");
    converse(shell, "get /app", "value_len = 6");
    client.set("/app", "from-rust");
    shell.wait_for_output("Watcher CHANGED_EVENT state = CONNECTED_STATE for path /app");
    converse(shell, "get /app", "from-rust");
    converse(shell, "ls2 /app", "\tn-0000000000");
    converse(shell, "delete /app", "-111");
    converse(shell, "exists /missing", "-101");
    shell.type_line("quit");
    shell.wait();

    wait_until("the closed session's ephemeral to go", || client.children("/app").is_empty());
}

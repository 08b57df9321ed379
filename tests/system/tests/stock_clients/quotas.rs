//! Quotas, as `zkCli.sh` sets and shows them.

use std::process::Command;

use zabra_harness::{Ensemble, Process};

use crate::shells::converse;
use crate::support::server;

#[test]
fn hard_quotas_refuse_and_soft_ones_warn() {
    let mut ensemble = Ensemble::builder(server(), 1)
        .set("enforceQuota", true)
        .set("znode.container.checkIntervalMs", 200)
        .start();
    let mut client = ensemble.client(0);
    ["/few", "/small", "/soft"].iter().for_each(|path| client.create(path, "12"));
    let mut command = Command::new("/usr/share/zookeeper/bin/zkCli.sh");
    let shell = &mut Process::spawn("zkCli.sh", command.args(["-server", &ensemble.connect_string()]));
    shell.wait_for_output("state:SyncConnected");

    converse(shell, "setquota -N 2 /few\nlistquota /few", "count=1,bytes=2");
    converse(shell, "create /few/a 345", "Created /few/a");
    converse(shell, "create /few/b", "Quota has exceeded : /few/b");
    converse(shell, "listquota /few", "count=2,bytes=5");
    converse(shell, "delete /few/a\ncreate /few/b", "Created /few/b");
    converse(shell, "delquota /few\ncreate /few/c", "Created /few/c");

    converse(shell, "setquota -B 4 /small\nset /small 12345", "Quota has exceeded : /small");
    converse(shell, "set /small 1234\nlistquota /small", "count=1,bytes=4");

    converse(shell, "setquota -n 1 /soft\ncreate /soft/a", "Created /soft/a");
    ensemble.process(0).wait_for_output("/soft");
    converse(shell, "reconfig -remove 1", "Reconfig is disabled");
}

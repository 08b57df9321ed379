//! What a member reports to systemd.

use std::os::unix::net::UnixDatagram;

use zabra_harness::{PATIENCE, mode};

use crate::support::trio;

#[test]
fn a_member_reports_what_it_waits_for_and_is_ready_only_with_a_quorum() {
    let mut ensemble = trio().prepare();
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("notify");
    let socket = UnixDatagram::bind(&path).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    let next = || {
        let mut buffer = [0; 1024];
        let length = socket.recv(&mut buffer).unwrap();
        String::from_utf8(buffer[..length].to_vec()).unwrap()
    };
    let mut messages = std::iter::repeat_with(next);

    ensemble.spawn_with(0, |command| _ = command.env("NOTIFY_SOCKET", &path));
    assert!(messages.next().unwrap().starts_with("STATUS=not ready: members 2 and 3 unreachable"));
    ensemble.spawn(1);
    ensemble.spawn(2);
    messages.find(|message| message.starts_with("READY=1\n"));
    assert!(mode(ensemble.address(0)).is_some());
    ensemble.terminate(0);
    messages.find(|message| message == "STOPPING=1\n");
}

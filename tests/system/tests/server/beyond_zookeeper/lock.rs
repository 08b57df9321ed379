//! `zabra lock`.

use zabra_harness::request::delete;
use zabra_harness::{Process, Signal, wait_until};

use super::program::Zabra;
use crate::standalone;

/// It ignores SIGTERM, and so does the child whose id it prints. Both end by themselves if a test fails.
const STUBBORN: &str = "trap '' TERM; sleep 100 & echo \"holding $!.\"; wait";

/// Runs `script` under `/lock`, and returns the process id that it prints.
#[track_caller]
fn hold(zabra: &Zabra, script: &str) -> (Process, u32) {
    let arguments = ["lock", "/lock", "--session-timeout", "6", "--", "sh", "-c", script];
    let mut holder = Process::spawn("zabra lock", &mut zabra.command(&arguments));
    holder.wait_for_output(".\n");
    let id = holder.output().trim_start_matches("holding ").trim_end_matches(".\n").parse().unwrap();
    (holder, id)
}

#[track_caller]
fn wait_until_dead(id: u32) {
    let is_alive =
        || std::fs::read_to_string(format!("/proc/{id}/stat")).is_ok_and(|stat| !stat.contains(") Z "));
    wait_until("the command to end", || !is_alive());
}

#[test]
fn the_command_gets_a_growing_token_and_its_status_is_passed_on() {
    let server = standalone().start();
    let zabra = Zabra::client_of(&server);
    let token = || -> i64 {
        zabra.text(&["lock", "/lock", "--", "sh", "-c", "printf $ZABRA_FENCING_TOKEN"]).parse().unwrap()
    };
    assert!(token() < token());
    assert_eq!(zabra.run(&["lock", "/lock", "--", "sh", "-c", "exit 7"]).status.code(), Some(7));
    assert_eq!(zabra.run(&["lock", "/lock", "--", "/no/such/program"]).status.code(), Some(127));
}

#[test]
fn a_second_command_waits_for_the_first() {
    let server = standalone().start();
    let (zabra, mut client) = (Zabra::client_of(&server), server.client(0));
    let (mut holder, _) = hold(&zabra, "echo \"holding $$.\"; read line");
    for seconds in ["0", "1"] {
        let refused = zabra.run(&["lock", "/lock", "--wait", seconds, "--", "echo", "ran"]);
        assert_eq!((refused.status.code(), refused.stdout), (Some(75), Vec::new()));
    }
    let waiter = Process::spawn("the waiter", &mut zabra.command(&["lock", "/lock", "--", "echo", "ran"]));
    wait_until("the waiter to queue", || client.children("/lock").len() == 2);
    assert_eq!(waiter.output(), "");
    holder.type_line("done");
    assert_eq!(waiter.succeed(), "ran\n");
}

#[test]
fn the_command_and_its_children_end_when_the_server_falls_silent() {
    let mut server = standalone().start();
    let (mut holder, grandchild) = hold(&Zabra::client_of(&server), STUBBORN);
    server.pause(0);
    holder.wait_for_output("the lock is lost");
    wait_until_dead(grandchild);
    assert_eq!(holder.wait().code(), Some(75));
}

#[test]
fn the_command_ends_when_its_znode_is_deleted() {
    let server = standalone().start();
    let (mut holder, grandchild) = hold(&Zabra::client_of(&server), STUBBORN);
    let mut client = server.client(0);
    let ticket = client.children("/lock").remove(0);
    client.must(delete(&format!("/lock/{ticket}")));
    assert_eq!(holder.wait().code(), Some(75));
    wait_until_dead(grandchild);
}

#[test]
fn the_command_does_not_outlive_a_killed_zabra() {
    let server = standalone().start();
    let (mut holder, command) = hold(&Zabra::client_of(&server), "echo \"holding $$.\"; exec sleep 100");
    holder.signal(Signal::KILL);
    wait_until_dead(command);
}

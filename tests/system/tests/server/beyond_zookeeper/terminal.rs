//! The command on a terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::process::{Child, Command};
use std::sync::{Arc, Mutex};

use nix::pty::{Winsize, openpty};
use zabra_harness::{wait_for, wait_until};

use super::program::Zabra;
use crate::standalone;

/// A program on a pseudo-terminal.
struct Terminal {
    child: Child,
    keyboard: File,
    unread: Arc<Mutex<Vec<u8>>>,
}

impl Terminal {
    fn run(mut command: Command) -> Self {
        let pty = openpty(&Winsize { ws_row: 24, ws_col: 120, ws_xpixel: 0, ws_ypixel: 0 }, None).unwrap();
        let end = || pty.slave.try_clone().unwrap();
        let child = command.env("TERM", "xterm").stdin(end()).stdout(end()).stderr(end()).spawn().unwrap();
        let (keyboard, unread) = (File::from(pty.master), Arc::new(Mutex::new(Vec::new())));
        let (mut screen, shown) = (keyboard.try_clone().unwrap(), unread.clone());
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(count @ 1..) = screen.read(&mut buffer) {
                shown.lock().unwrap().extend(&buffer[..count]);
            }
        });
        Self { child, keyboard, unread }
    }

    /// Waits for `text`, and returns what came before it.
    #[track_caller]
    fn expect(&self, text: &str) -> String {
        wait_for(&format!("the terminal to show {text:?}"), || {
            let mut unread = self.unread.lock().unwrap();
            let at = unread.windows(text.len()).position(|window| window == text.as_bytes())?;
            let read: Vec<u8> = unread.drain(..at + text.len()).collect();
            Some(String::from_utf8_lossy(&read[..at]).into_owned())
        })
    }

    /// Types at the next prompt, and waits for the answer.
    #[track_caller]
    fn converse(&mut self, keys: &str, answer: &str) {
        self.expect("zabra> ");
        self.keyboard.write_all(keys.as_bytes()).unwrap();
        self.expect(answer);
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("unread: {:?}", self.unread.lock().map(|unread| unread.escape_ascii().to_string()));
        }
    }
}

#[test]
fn get_spells_out_control_characters() {
    let server = standalone().start();
    server.client(0).create("/unruly", b"a\x1b[2J\x07\xff\tb\nend");
    let terminal = Terminal::run(Zabra::client_of(&server).command(&["get", "/unruly"]));
    assert_eq!(terminal.expect("end\r\n"), "a\\u{1b}[2J\\u{7}\\xff\tb\r\n");
}

#[test]
fn the_shell_completes_paths_and_remembers_all_but_passwords() {
    let (server, home) = (standalone().start(), tempfile::tempdir().unwrap());
    let mut client = server.client(0);
    client.create("/apple pie", "");
    client.create("/apple pie/crust", "flaky");
    let shell = || {
        let mut command = Zabra::client_of(&server).command(&["shell"]);
        command.env("HOME", home.path());
        Terminal::run(command)
    };

    let mut first = shell();
    first.converse("get /nope\r", "the znode does not exist");
    first.converse("ge\t/ap\t/c\t\r", "flaky");
    first.converse("auth u:p\r", "\n");
    first.converse("\x04", "\n");
    wait_until("the shell to end", || first.child.try_wait().unwrap().is_some());
    assert!(first.child.wait().unwrap().success());

    client.set("/apple pie/crust", "burnt");
    shell().converse("\x1b[A\r", "burnt");
}

//! A child process that cannot outlive its test and explains itself when the test fails.

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};

pub use rustix::process::Signal;
use rustix::process::{Pid, WaitId, WaitIdOptions};
use tempfile::{NamedTempFile, TempPath};

use crate::wait_for;

const LINES_SHOWN_ON_FAILURE: usize = 60;

/// A running or finished program. Dropping it kills it; dropping it in a panic also prints its last output.
#[derive(Debug)]
pub struct Process {
    name: String,
    child: Child,
    output: PathBuf,
    _temporary_output: Option<TempPath>,
}

impl Process {
    /// Starts `command` with a pipe for input and one temporary file for both its outputs.
    #[track_caller]
    pub fn spawn(name: impl Into<String>, command: &mut Command) -> Self {
        let output =
            NamedTempFile::with_prefix("zabra-output-").expect("create an output file").into_temp_path();
        let mut process = Self::spawn_printing_to(name.into(), command, output.to_path_buf());
        process._temporary_output = Some(output);
        process
    }

    #[track_caller]
    pub(crate) fn spawn_printing_to(name: String, command: &mut Command, output: PathBuf) -> Self {
        let file = fs::File::create(&output).expect("create an output file");
        let sink = || file.try_clone().expect("share the output file");
        match command.stdin(Stdio::piped()).stdout(sink()).stderr(sink()).spawn() {
            Ok(child) => Self { name, child, output, _temporary_output: None },
            Err(error) => panic!("cannot run {:?}: {error}. Is it installed?", command.get_program()),
        }
    }

    /// The operating system's id for the process.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Everything it has printed so far.
    pub fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.output).unwrap_or_default()).into_owned()
    }

    /// Writes `line` and a newline to its input.
    #[track_caller]
    pub fn type_line(&mut self, line: &str) {
        let input = self.child.stdin.as_mut().expect("the input is a pipe");
        input.write_all(format!("{line}\n").as_bytes()).expect("write to the process");
    }

    /// Sends `signal`. After [`Signal::STOP`] it returns only once the process stands still.
    #[track_caller]
    pub fn signal(&mut self, signal: Signal) {
        assert!(self.try_signal(signal), "{} has already exited", self.name);
    }

    /// As [`signal`](Self::signal), unless it has exited. Says whether the signal was sent.
    pub(crate) fn try_signal(&mut self, signal: Signal) -> bool {
        // The id of a process that has been waited for may already be someone else's.
        if self.exit_status().is_some() {
            return false;
        }
        let pid = Pid::from_child(&self.child);
        rustix::process::kill_process(pid, signal).expect("signal the process");
        if signal == Signal::STOP {
            let options = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
            rustix::process::waitid(WaitId::Pid(pid), options).expect("wait for the process to stop");
        }
        true
    }

    /// How it ended, if it has.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("ask after the process")
    }

    /// Waits for it to end.
    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        wait_for(&format!("{} to exit", self.name), || self.exit_status())
    }

    /// Waits for it to end well, and returns its output.
    #[track_caller]
    pub fn succeed(mut self) -> String {
        let status = self.wait();
        assert!(status.success(), "{} ended with {status}", self.name);
        self.output()
    }

    /// Waits until it has printed `text`. Panics at once if it ends without having done so.
    #[track_caller]
    pub fn wait_for_output(&mut self, text: &str) {
        wait_for(&format!("{} to print {text:?}", self.name), || {
            let status = self.exit_status();
            let printed = self.output().contains(text);
            assert!(printed || status.is_none(), "{} ended with {status:?} before {text:?}", self.name);
            printed.then_some(())
        });
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let status = self.child.try_wait().ok().flatten();
        _ = self.child.kill();
        _ = self.child.wait();
        if std::thread::panicking() {
            let output = self.output();
            let lines: Vec<&str> = output.lines().collect();
            let tail = lines[lines.len().saturating_sub(LINES_SHOWN_ON_FAILURE)..].join("\n");
            let state = status.map_or("still running".to_owned(), |status| status.to_string());
            eprintln!("---- {} ({state}) ----\n{tail}", self.name);
        }
    }
}

//! Running the `zabra` command to its end.

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};

use serde_json::Value;
use zabra_harness::Ensemble;

use crate::support::zabra;

/// The command with its global options, whatever the tests' own environment says.
#[derive(Clone, Default)]
pub struct Zabra {
    pub hosts: String,
    pub secret_file: Option<PathBuf>,
}

impl Zabra {
    /// For all of an ensemble, without its secret.
    pub fn client_of(ensemble: &Ensemble) -> Self {
        Self { hosts: ensemble.connect_string(), secret_file: None }
    }

    /// For all of an ensemble, with its secret.
    pub fn operator_of(ensemble: &Ensemble) -> Self {
        let config = std::fs::read_to_string(&ensemble.layout(0).config_file).unwrap();
        let path = config.lines().find_map(|line| line.strip_prefix("zabra.secretFile=")).expect("a secret");
        Self { secret_file: Some(path.into()), ..Self::client_of(ensemble) }
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(zabra());
        command.env_remove("ZABRA_AUTH").env_remove("ZABRA_SECRET_FILE").env("ZABRA_SERVER", &self.hosts);
        command.envs(self.secret_file.iter().map(|path| ("ZABRA_SECRET_FILE", path)));
        // The default is for people, and too short for a busy test machine.
        if !arguments.contains(&"--connect-timeout") {
            command.args(["--connect-timeout", "45"]);
        }
        command.args(arguments);
        command
    }

    pub fn feed(&self, arguments: &[&str], input: &[u8]) -> Output {
        let mut command = self.command(arguments);
        let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = piped.spawn().unwrap();
        child.stdin.take().unwrap().write_all(input).unwrap();
        child.wait_with_output().unwrap()
    }

    pub fn run(&self, arguments: &[&str]) -> Output {
        self.feed(arguments, b"")
    }

    /// The output of a command that must succeed.
    #[track_caller]
    pub fn text(&self, arguments: &[&str]) -> String {
        let Output { status, stdout, stderr } = self.run(arguments);
        assert!(status.success(), "{arguments:?} ended with {status}: {}", String::from_utf8_lossy(&stderr));
        String::from_utf8(stdout).unwrap()
    }

    #[track_caller]
    pub fn json(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.text(&[&["--json"], arguments].concat())).unwrap()
    }

    /// Asserts that a command ends with status 1 and says `reason`. Returns its standard output.
    #[track_caller]
    pub fn refuses(&self, arguments: &[&str], reason: &str) -> String {
        let Output { status, stdout, stderr } = self.run(arguments);
        let complaint = String::from_utf8_lossy(&stderr);
        assert!(
            complaint.starts_with("zabra: ") && complaint.contains(reason),
            "{arguments:?}: {complaint:?}"
        );
        assert_eq!(status.code(), Some(1), "{arguments:?}");
        String::from_utf8(stdout).unwrap()
    }
}

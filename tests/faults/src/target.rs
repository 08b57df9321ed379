//! The server under test.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, ensure};
use tempfile::TempDir;
use zabra_harness::Server;

use crate::Shim;

const BINARY: &str = "zabra-with-faults";

pub(crate) struct Target {
    pub(crate) server: Server,
    /// ZooKeeper runs without it.
    pub(crate) shim: Option<Shim>,
    /// Holds a copy of the binary, so that a build meanwhile cannot change it.
    _directory: Option<TempDir>,
}

impl Target {
    pub(crate) fn zookeeper() -> Self {
        Self { server: Server::ZooKeeper, shim: None, _directory: None }
    }

    /// Builds zabra with its hooks, unless such a binary is given.
    pub(crate) fn zabra(binary: Option<PathBuf>) -> anyhow::Result<Self> {
        let binary = binary.map_or_else(build, Ok)?;
        let directory = TempDir::with_prefix("zabra-binary-")?;
        let copy = directory.path().join(BINARY);
        fs::copy(&binary, &copy).with_context(|| format!("cannot copy {}", binary.display()))?;
        let shim = Shim::build().context("cannot compile the shim")?;
        Ok(Self { server: Server::Zabra(copy), shim: Some(shim), _directory: Some(directory) })
    }

    pub(crate) fn is_zookeeper(&self) -> bool {
        self.server == Server::ZooKeeper
    }
}

/// In the profile that the harness itself was built in.
fn build() -> anyhow::Result<PathBuf> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../.."));
    cargo.args(["build", "--workspace", "--features", "zabra-faults/fault-injection", "--bin", BINARY]);
    cargo.args((!cfg!(debug_assertions)).then_some("--release"));
    // Build scripts watch some of what `cargo run` has set, and would run again.
    let is_from_cargo = |name: &String| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    std::env::vars().map(|(name, _)| name).filter(is_from_cargo).for_each(|name| _ = cargo.env_remove(name));
    let built = cargo.arg("--message-format=json-render-diagnostics").stderr(Stdio::inherit()).output()?;
    ensure!(built.status.success(), "cannot build {BINARY}");
    let messages = serde_json::Deserializer::from_slice(&built.stdout).into_iter::<serde_json::Value>();
    let executable =
        messages.flatten().filter_map(|message| message["executable"].as_str().map(PathBuf::from));
    executable.last().context("cargo named no executable")
}

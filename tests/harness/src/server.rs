//! The two programs that can be a member, and how each is started.

use std::path::{Path, PathBuf};
use std::process::Command;

/// Debian's ZooKeeper, server and client, with a logger that prints to standard error.
pub const ZOOKEEPER_CLASS_PATH: &str = "/usr/share/java/zookeeper.jar:/usr/share/java/slf4j-simple.jar";

/// Which implementation a member runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Server {
    /// The zabra binary at this path.
    Zabra(PathBuf),
    /// Apache ZooKeeper from Debian's `zookeeper` package.
    ZooKeeper,
}

impl Server {
    /// The command that serves `config`, a file that already holds `settings`.
    pub fn command(&self, config: &Path, settings: &[(String, String)]) -> Command {
        match self {
            Self::Zabra(binary) => {
                let mut command = Command::new(binary);
                command.args(["serve", "--config"]).arg(config).env("NO_COLOR", "1");
                command
            }
            Self::ZooKeeper => {
                let mut command = java(ZOOKEEPER_CLASS_PATH);
                // It would listen on port 8080 of every interface.
                command.arg("-Dzookeeper.admin.enableServer=false");
                let properties = settings.iter().filter(|(key, _)| is_jvm_property(key));
                command.args(properties.map(|(key, value)| format!("-D{key}={value}")));
                command.arg("org.apache.zookeeper.server.quorum.QuorumPeerMain").arg(config);
                command
            }
        }
    }
}

/// ZooKeeper overlooks these in `zoo.cfg`.
fn is_jvm_property(key: &str) -> bool {
    key == "jute.maxbuffer" || key == "readonlymode.enabled" || key.starts_with("znode.container.")
}

/// A `java` command with the JVM's defaults, which logs warnings only. `JAVA_TOOL_OPTIONS` can tune it.
pub fn java(class_path: &str) -> Command {
    assert!(
        class_path.split(':').all(|entry| Path::new(entry).exists()),
        "part of {class_path} is missing: install Debian's zookeeper and libcurator-recipes-java"
    );
    let mut command = Command::new("java");
    command.args(["-cp", class_path, "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]);
    command
}

//! The files and addresses of one member.

use std::fmt::Write;
use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use crate::PortBlock;

/// Where one member listens and keeps its files.
#[derive(Clone, Debug)]
pub struct MemberLayout {
    /// The number in its `myid`: one more than its index in the ensemble.
    pub id: usize,
    /// Where clients reach it.
    pub client_address: SocketAddr,
    /// The first port of its `server.N` line.
    pub peer_address: SocketAddr,
    /// The second port of its `server.N` line.
    pub election_address: SocketAddr,
    /// Its `zoo.cfg`.
    pub config_file: PathBuf,
    /// Its `dataDir`.
    pub data_dir: PathBuf,
    /// Its `dataLogDir`.
    pub data_log_dir: PathBuf,
}

impl MemberLayout {
    /// The directory that holds all its files.
    pub fn home(&self) -> &Path {
        self.config_file.parent().expect("the file is in a directory")
    }

    /// Its line in a `zoo.cfg`.
    pub fn server_line(&self) -> String {
        format!("server.{}={}:{}", self.id, self.peer_address, self.election_address.port())
    }

    pub(crate) fn new(root: &Path, ports: &PortBlock, index: usize) -> Self {
        let home = root.join(format!("member-{}", index + 1));
        let first_port = u16::try_from(index * 3).expect("a small ensemble");
        Self {
            id: index + 1,
            client_address: ports.address(first_port),
            peer_address: ports.address(first_port + 1),
            election_address: ports.address(first_port + 2),
            config_file: home.join("zoo.cfg"),
            data_dir: home.join("data"),
            data_log_dir: home.join("datalog"),
        }
    }

    /// Leaves the member as on a new disk: nothing but `myid`.
    pub(crate) fn reset_disk(&self) {
        for directory in [&self.data_dir, &self.data_log_dir] {
            if directory.exists() {
                fs::remove_dir_all(directory).expect("remove a data directory");
            }
            fs::create_dir_all(directory).expect("create a data directory");
        }
        fs::write(self.data_dir.join("myid"), format!("{}\n", self.id)).expect("write myid");
    }

    pub(crate) fn write_config(&self, members: &[Self], settings: &[(String, String)]) {
        let mut text = format!(
            "dataDir={}\ndataLogDir={}\nclientPortAddress={}\nclientPort={}\n",
            self.data_dir.display(),
            self.data_log_dir.display(),
            self.client_address.ip(),
            self.client_address.port(),
        );
        if members.len() > 1 {
            for member in members {
                _ = writeln!(text, "{}", member.server_line());
            }
        }
        for (key, value) in settings {
            _ = writeln!(text, "{key}={value}");
        }
        fs::write(&self.config_file, text).expect("write zoo.cfg");
    }
}

//! The members of one run: an ensemble behind proxies, with a disk that can fail and crash points for each member.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use zabra_harness::{Ensemble, Mode};

use crate::shim::Disk;
use crate::target::Target;

/// How a cluster is to be set up.
#[derive(Clone, Copy)]
pub(crate) struct Setup<'a> {
    pub(crate) target: &'a Target,
    pub(crate) size: usize,
    pub(crate) checkpoint_bytes: u64,
    /// Whether disks go through the shim, whose journal grows without bound.
    pub(crate) has_faulty_disks: bool,
}

pub(crate) struct Cluster<'a> {
    pub(crate) ensemble: Ensemble,
    pub(crate) disks: Vec<Disk>,
    pub(crate) setup: Setup<'a>,
}

impl<'a> Cluster<'a> {
    /// Writes every member's files under `directory`, and starts nothing.
    pub(crate) fn prepare(setup: Setup<'a>, directory: &Path) -> anyhow::Result<Self> {
        let builder =
            Ensemble::builder(setup.target.server.clone(), setup.size).behind_proxies().log_beside_data();
        let builder = builder.set("initLimit", 20).set("syncLimit", 4).set("maxSessionTimeout", 60_000);
        let builder = if setup.target.is_zookeeper() {
            builder.set("snapCount", 300).set("preAllocSize", 256)
        } else {
            // The history fills within seconds, so that its filling does not look like a leak.
            builder.set("zabra.historyBytes", 262_144).set("zabra.checkpointBytes", setup.checkpoint_bytes)
        };
        let mut cluster = Self { ensemble: builder.prepare_in(directory), disks: Vec::new(), setup };
        for member in cluster.all() {
            // Both kinds of runtime, whatever this machine's cores would choose.
            cluster.ensemble.edit_config(member, |text| format!("{text}zabra.threads={}\n", 1 + member % 2));
            cluster.disks.push(Disk::new(&cluster.ensemble.layout(member).home().join("shim"))?);
            cluster.disarm(member)?;
        }
        Ok(cluster)
    }

    /// Starts a member, if it is down. The shim ends it if the calling thread ends first.
    pub(crate) fn start(&mut self, member: usize) {
        if self.ensemble.members[member].is_up() {
            return;
        }
        let crash_points = self.crash_points(member);
        let shim = self.setup.target.shim.as_ref().filter(|_| self.setup.has_faulty_disks);
        self.ensemble.spawn_with(member, |command| {
            command.env("ZABRA_CRASH_POINTS", crash_points);
            if let Some(shim) = shim {
                self.disks[member].attach(shim, command);
            }
        });
    }

    pub(crate) fn all(&self) -> Vec<usize> {
        (0..self.ensemble.size()).collect()
    }

    pub(crate) fn client_addresses(&self) -> Vec<SocketAddr> {
        self.all().into_iter().map(|member| self.ensemble.address(member)).collect()
    }

    pub(crate) fn leader(&self) -> Option<usize> {
        self.ensemble.members.iter().position(|member| member.mode() == Some(Mode::Leader))
    }

    /// Leaves a stopped member as on a new disk.
    pub(crate) fn wipe(&mut self, member: usize) -> anyhow::Result<()> {
        self.ensemble.wipe(member);
        Ok(self.disks[member].write_back()?)
    }

    fn crash_points(&self, member: usize) -> PathBuf {
        self.ensemble.layout(member).home().join("crash-points")
    }

    /// Makes a member exit when it next gets to `crash_point`.
    pub(crate) fn arm(&self, member: usize, crash_point: &str) -> anyhow::Result<()> {
        Ok(fs::write(self.crash_points(member).join(crash_point), "")?)
    }

    pub(crate) fn disarm(&self, member: usize) -> anyhow::Result<()> {
        fs::create_dir_all(self.crash_points(member))?;
        Ok(fs::read_dir(self.crash_points(member))?.try_for_each(|file| fs::remove_file(file?.path()))?)
    }
}

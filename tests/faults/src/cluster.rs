//! The members of one run: processes, each with its own disk, and with a proxy on each link.

use std::fmt::Write;
use std::fs::{self, File};
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ExitStatus, Stdio};

use rustix::process::{Pid, kill_process};
use zabra_harness::{Mode, PortBlock, Signal, mode};

use crate::network::{Network, PeerPorts};
use crate::shim::Disk;
use crate::target::Target;

pub(crate) const SECRET: &str = "the secret of an ensemble under fault tests";

/// How a cluster is to be set up.
#[derive(Clone, Copy)]
pub(crate) struct Setup<'a> {
    pub(crate) target: &'a Target,
    pub(crate) size: usize,
    pub(crate) checkpoint_bytes: u64,
    /// Whether disks go through the shim, whose journal grows without bound.
    pub(crate) has_faulty_disks: bool,
}

pub(crate) struct Member {
    pub(crate) id: usize,
    pub(crate) client_address: SocketAddr,
    pub(crate) peer_ports: PeerPorts,
    pub(crate) disk: Disk,
    home: PathBuf,
    process: Option<Child>,
    is_paused: bool,
    /// Where the output of the latest run begins.
    output_start: usize,
}

pub(crate) struct Cluster<'a> {
    pub(crate) members: Vec<Member>,
    pub(crate) network: Network,
    pub(crate) setup: Setup<'a>,
    _ports: PortBlock,
}

impl<'a> Cluster<'a> {
    /// Writes every member's files under `directory`, and starts nothing.
    pub(crate) fn prepare(setup: Setup<'a>, directory: &Path) -> anyhow::Result<Self> {
        let (ports, mut members) = (PortBlock::reserve(), Vec::new());
        for index in 0..setup.size {
            let (home, first_port) = (directory.join(format!("member-{}", index + 1)), 3 * index as u16);
            members.push(Member {
                id: index + 1,
                client_address: ports.address(first_port),
                peer_ports: [ports.address(first_port + 1), ports.address(first_port + 2)],
                disk: Disk::new(&home.join("shim"))?,
                home,
                process: None,
                is_paused: false,
                output_start: 0,
            });
        }
        let network =
            Network::new(&members.iter().map(|member| member.peer_ports).collect::<Vec<PeerPorts>>())?;
        let mut cluster = Self { members, network, setup, _ports: ports };
        for index in 0..setup.size {
            cluster.write_config(index)?;
            cluster.members[index].wipe()?;
            cluster.members[index].disarm()?;
        }
        Ok(cluster)
    }

    fn write_config(&self, index: usize) -> anyhow::Result<()> {
        let member = &self.members[index];
        let secret = member.home.join("secret");
        fs::write(&secret, SECRET)?;
        fs::set_permissions(&secret, fs::Permissions::from_mode(0o600))?;
        let mut text = format!(
            "dataDir={}\nclientPortAddress={}\nclientPort={}\n\
             tickTime=500\ninitLimit=20\nsyncLimit=4\nmaxSessionTimeout=60000\nmaxClientCnxns=0\n\
             admin.enableServer=false\n4lw.commands.whitelist=*\n",
            member.data_dir().display(),
            member.client_address.ip(),
            member.client_address.port(),
        );
        if self.setup.target.is_zookeeper() {
            text.push_str("snapCount=300\npreAllocSize=256\n");
        } else {
            // Fills within seconds, so that its filling does not look like a leak.
            text.push_str("zabra.historyBytes=262144\n");
            // Both kinds of runtime, whatever this machine's cores would choose.
            writeln!(text, "zabra.threads={}", 1 + index % 2)?;
            writeln!(text, "zabra.secretFile={}", secret.display())?;
            writeln!(text, "zabra.checkpointBytes={}", self.setup.checkpoint_bytes)?;
        }
        for (other, Member { id, peer_ports, .. }) in self.members.iter().enumerate() {
            let [first, second] = self.network.route(index, other).unwrap_or(*peer_ports);
            writeln!(text, "server.{id}={first}:{}", second.port())?;
        }
        Ok(fs::write(member.home.join("zoo.cfg"), text)?)
    }

    /// Starts a member that is down. The shim ends it if the calling thread ends first.
    pub(crate) fn start(&mut self, index: usize) -> anyhow::Result<()> {
        let Setup { target, has_faulty_disks, .. } = self.setup;
        let member = &mut self.members[index];
        if member.is_up() {
            return Ok(());
        }
        let mut command = target.server.command(&member.home.join("zoo.cfg"), &[]);
        if let Some(shim) = target.shim.as_ref().filter(|_| has_faulty_disks) {
            member.disk.attach(shim, &mut command);
        }
        command.env("ZABRA_CRASH_POINTS", member.crash_points());
        let output = File::options().create(true).append(true).open(member.output_path())?;
        member.output_start = output.metadata()?.len() as usize;
        member.process =
            Some(command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output).spawn()?);
        Ok(())
    }

    pub(crate) fn all(&self) -> Vec<usize> {
        (0..self.members.len()).collect()
    }

    pub(crate) fn client_addresses(&self) -> Vec<SocketAddr> {
        self.members.iter().map(|member| member.client_address).collect()
    }

    pub(crate) fn leader(&self) -> Option<usize> {
        self.members.iter().position(|member| member.mode() == Some(Mode::Leader))
    }
}

impl Member {
    pub(crate) fn data_dir(&self) -> PathBuf {
        self.home.join("data")
    }

    fn crash_points(&self) -> PathBuf {
        self.home.join("crash-points")
    }

    fn output_path(&self) -> PathBuf {
        self.home.join("output.log")
    }

    /// What all of its runs have printed.
    pub(crate) fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.output_path()).unwrap_or_default()).into_owned()
    }

    pub(crate) fn output_of_last_run(&self) -> String {
        self.output().get(self.output_start..).unwrap_or_default().to_owned()
    }

    pub(crate) fn process_id(&self) -> Option<u32> {
        self.process.as_ref().map(Child::id)
    }

    pub(crate) fn is_up(&self) -> bool {
        self.process.is_some()
    }

    pub(crate) fn is_running(&self) -> bool {
        self.is_up() && !self.is_paused
    }

    /// Its part, if it serves.
    pub(crate) fn mode(&self) -> Option<Mode> {
        self.is_running().then(|| mode(self.client_address))?
    }

    /// Says whether there was a process. Its id is still its own, since it has not been waited for.
    pub(crate) fn signal(&mut self, signal: Signal) -> bool {
        let Some(process) = &self.process else { return false };
        self.is_paused = signal == Signal::STOP || (self.is_paused && signal != Signal::CONT);
        kill_process(Pid::from_child(process), signal).is_ok()
    }

    /// Says whether it was up.
    pub(crate) fn kill(&mut self) -> bool {
        self.is_paused = false;
        self.process.take().is_some_and(|mut process| process.kill().and_then(|()| process.wait()).is_ok())
    }

    /// How it ended, once, if it has ended by itself.
    pub(crate) fn take_exit(&mut self) -> Option<ExitStatus> {
        let status = self.process.as_mut()?.try_wait().ok()??;
        (self.process, self.is_paused) = (None, false);
        Some(status)
    }

    /// Leaves a stopped member as on a new disk.
    pub(crate) fn wipe(&mut self) -> anyhow::Result<()> {
        if self.data_dir().exists() {
            fs::remove_dir_all(self.data_dir())?;
        }
        fs::create_dir_all(self.data_dir())?;
        fs::write(self.data_dir().join("myid"), self.id.to_string())?;
        Ok(self.disk.write_back()?)
    }

    /// Makes it exit when it next gets to `crash_point`.
    pub(crate) fn arm(&self, crash_point: &str) -> anyhow::Result<()> {
        Ok(fs::write(self.crash_points().join(crash_point), "")?)
    }

    pub(crate) fn disarm(&self) -> anyhow::Result<()> {
        fs::create_dir_all(self.crash_points())?;
        Ok(fs::read_dir(self.crash_points())?.try_for_each(|file| fs::remove_file(file?.path()))?)
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.kill();
    }
}

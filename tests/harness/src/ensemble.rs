//! Members as real processes on loopback, and the things that can happen to them.

use std::fs;
use std::io::Write;
use std::net::SocketAddr;
use std::os::unix::fs::OpenOptionsExt;
use std::process::{Command, ExitStatus};

use tempfile::TempDir;

use crate::{Client, MemberLayout, Mode, PortBlock, Process, Server, Signal, mode, wait_for, wait_until};

/// Short ticks allow short sessions; the long limits forgive a busy machine.
const DEFAULT_SETTINGS: [(&str, &str); 7] = [
    ("admin.enableServer", "false"),
    ("tickTime", "500"),
    ("initLimit", "40"),
    ("syncLimit", "10"),
    ("maxSessionTimeout", "120000"),
    ("maxClientCnxns", "0"),
    ("4lw.commands.whitelist", "*"),
];

/// The settings of an [`Ensemble`] that does not exist yet.
#[derive(Clone, Debug)]
pub struct EnsembleBuilder {
    server: Server,
    size: usize,
    settings: Vec<(String, String)>,
    environment: Vec<(String, String)>,
}

impl EnsembleBuilder {
    /// Sets a variable in every member's environment.
    pub fn environment(mut self, name: &str, value: impl ToString) -> Self {
        self.environment.push((name.to_owned(), value.to_string()));
        self
    }
    /// Sets a key in every member's `zoo.cfg`.
    pub fn set(mut self, key: &str, value: impl ToString) -> Self {
        self.settings.retain(|(existing, _)| existing != key);
        self.settings.push((key.to_owned(), value.to_string()));
        self
    }

    /// Writes every member's files but starts nothing.
    pub fn prepare(mut self) -> Ensemble {
        let directory = TempDir::with_prefix("zabra-ensemble-").expect("create the ensemble's directory");
        let ports = PortBlock::reserve();
        if self.size > 1 {
            let path = directory.path().join("secret");
            // The directory's random name makes the secret this ensemble's own.
            let secret = format!("the secret of the test ensemble in {}", directory.path().display());
            let file = fs::File::options().write(true).create_new(true).mode(0o600).open(&path);
            file.and_then(|mut file| file.write_all(secret.as_bytes())).expect("write the secret");
            self.settings.insert(0, ("zabra.secretFile".to_owned(), path.display().to_string()));
        }
        let layouts: Vec<MemberLayout> =
            (0..self.size).map(|index| MemberLayout::new(directory.path(), &ports, index)).collect();
        for layout in &layouts {
            layout.reset_disk();
            layout.write_config(&layouts, &self.settings);
        }
        Ensemble {
            members: layouts
                .into_iter()
                .map(|layout| Member { layout, runs: Vec::new(), state: State::Down })
                .collect(),
            server: self.server,
            settings: self.settings,
            environment: self.environment,
            _directory: directory,
            _ports: ports,
        }
    }

    /// Starts every member and waits until all serve.
    #[track_caller]
    pub fn start(self) -> Ensemble {
        let mut ensemble = self.prepare();
        ensemble.start_all();
        ensemble
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Down,
    Running,
    Paused,
}

#[derive(Debug)]
struct Member {
    layout: MemberLayout,
    /// Earlier runs are kept for their output.
    runs: Vec<Process>,
    state: State,
}

/// Members, indexed from 0, with their files in a temporary directory. Dropping it kills and removes them.
#[derive(Debug)]
pub struct Ensemble {
    // Declared first, so that the processes end before their files and ports are given up.
    members: Vec<Member>,
    server: Server,
    settings: Vec<(String, String)>,
    environment: Vec<(String, String)>,
    _directory: TempDir,
    _ports: PortBlock,
}

impl Ensemble {
    /// Describes an ensemble of `size` members. A size of 1 is a standalone server.
    pub fn builder(server: Server, size: usize) -> EnsembleBuilder {
        let settings = DEFAULT_SETTINGS.map(|(key, value)| (key.to_owned(), value.to_owned())).to_vec();
        EnsembleBuilder { server, size, settings, environment: Vec::new() }
    }

    /// How many members are configured.
    pub fn size(&self) -> usize {
        self.members.len()
    }

    /// A member's files and addresses.
    pub fn layout(&self, member: usize) -> &MemberLayout {
        &self.members[member].layout
    }

    /// Where clients reach a member.
    pub fn address(&self, member: usize) -> SocketAddr {
        self.layout(member).client_address
    }

    /// Every member's client address, separated by commas.
    pub fn connect_string(&self) -> String {
        (0..self.size()).map(|member| self.address(member).to_string()).collect::<Vec<String>>().join(",")
    }

    /// A new session on a member, as soon as the member grants one.
    #[track_caller]
    pub fn client(&self, member: usize) -> Client {
        wait_for(&format!("a session on member {member}"), || Client::connect(self.address(member)).ok())
    }

    /// A member's latest process.
    #[track_caller]
    pub fn process(&mut self, member: usize) -> &mut Process {
        self.members[member].runs.last_mut().expect("the member has been started")
    }

    /// Waits until exactly one running member says that it leads or stands alone.
    #[track_caller]
    pub fn leader(&self) -> usize {
        wait_for("exactly one leader", || {
            let leads =
                |member: &usize| matches!(mode(self.address(*member)), Some(Mode::Leader | Mode::Standalone));
            let leaders: Vec<usize> = self.running().filter(leads).collect();
            (leaders.len() == 1).then(|| leaders[0])
        })
    }

    /// The running members other than the [`leader`](Self::leader).
    #[track_caller]
    pub fn followers(&self) -> Vec<usize> {
        let leader = self.leader();
        self.running().filter(|&member| member != leader).collect()
    }

    /// The members that have been started, and are neither stopped nor paused.
    pub fn running(&self) -> impl Iterator<Item = usize> {
        (0..self.size()).filter(|&member| self.members[member].state == State::Running)
    }

    /// Starts a member's process without waiting for it to serve.
    #[track_caller]
    pub fn spawn(&mut self, member: usize) {
        self.spawn_with(member, |_| {});
    }

    /// As [`spawn`](Self::spawn), with a last change to the command.
    #[track_caller]
    pub fn spawn_with(&mut self, member: usize, adjust: impl FnOnce(&mut Command)) {
        let Member { layout, runs, state } = &mut self.members[member];
        assert_eq!(*state, State::Down, "member {member} is already up");
        let name = format!("member {member} (myid {}), run {}", layout.id, runs.len() + 1);
        let mut command = self.server.command(&layout.config_file, &self.settings);
        adjust(command.envs(self.environment.iter().cloned()));
        runs.push(Process::spawn(name, &mut command));
        *state = State::Running;
    }

    /// Starts a member, or starts it again on its old files, and waits until it serves.
    #[track_caller]
    pub fn start(&mut self, member: usize) {
        self.spawn(member);
        self.wait_until_serving(member);
    }

    /// Starts every member that is down, and waits until all serve.
    #[track_caller]
    pub fn start_all(&mut self) {
        for member in 0..self.size() {
            if self.members[member].state == State::Down {
                self.spawn(member);
            }
        }
        for member in 0..self.size() {
            self.wait_until_serving(member);
        }
    }

    /// Waits until a member's `srvr` gives a mode. Panics at once if its process ends.
    #[track_caller]
    pub fn wait_until_serving(&mut self, member: usize) {
        wait_until(&format!("member {member} to serve"), || {
            assert_eq!(self.process(member).exit_status(), None, "member {member} exited");
            mode(self.address(member)).is_some()
        });
    }

    /// Ends a member with SIGKILL.
    #[track_caller]
    pub fn kill(&mut self, member: usize) {
        self.end(member, Signal::KILL);
    }

    /// Ends every member with SIGKILL at one moment, so that none sees another go.
    #[track_caller]
    pub fn kill_all(&mut self) {
        let running: Vec<usize> = self.running().collect();
        running.iter().for_each(|&member| self.pause(member));
        for member in 0..self.size() {
            if self.members[member].state != State::Down {
                self.kill(member);
            }
        }
    }

    /// Sends a member SIGTERM and waits for it to exit.
    #[track_caller]
    pub fn terminate(&mut self, member: usize) -> ExitStatus {
        self.end(member, Signal::TERM)
    }

    /// Waits for a member to exit by itself, and returns what its last run printed.
    #[track_caller]
    pub fn wait_for_exit(&mut self, member: usize) -> String {
        self.process(member).wait();
        self.members[member].state = State::Down;
        self.process(member).output()
    }

    /// Freezes a member with SIGSTOP. Its sockets stay open and silent.
    #[track_caller]
    pub fn pause(&mut self, member: usize) {
        self.process(member).signal(Signal::STOP);
        self.members[member].state = State::Paused;
    }

    /// Lets a paused member go on.
    #[track_caller]
    pub fn unpause(&mut self, member: usize) {
        self.process(member).signal(Signal::CONT);
        self.members[member].state = State::Running;
    }

    /// Has members run another program, on the same files, from their next start.
    pub fn swap_server(&mut self, server: Server) {
        self.server = server;
    }

    /// Rewrites a member's `zoo.cfg`.
    pub fn edit_config(&self, member: usize, edit: impl FnOnce(String) -> String) {
        let path = &self.layout(member).config_file;
        fs::write(path, edit(fs::read_to_string(path).expect("read zoo.cfg"))).expect("write zoo.cfg");
    }

    /// Removes all of a stopped member's data but `myid`.
    #[track_caller]
    pub fn wipe(&mut self, member: usize) {
        assert_eq!(self.members[member].state, State::Down, "member {member} is still up");
        self.layout(member).reset_disk();
    }

    #[track_caller]
    fn end(&mut self, member: usize, signal: Signal) -> ExitStatus {
        self.process(member).signal(signal);
        self.members[member].state = State::Down;
        self.process(member).wait()
    }
}

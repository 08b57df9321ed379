//! Members as real processes on loopback, and the things that can happen to them.

use std::fs;
use std::io::Write;
use std::net::SocketAddr;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::process::{Command, ExitStatus};

use tempfile::TempDir;

use crate::{
    Client, Links, Member, MemberLayout, Mode, PortBlock, Process, Server, Signal, mode, wait_for, wait_until,
};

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
    has_proxies: bool,
    has_one_directory: bool,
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

    /// Has every member reach every other through the ensemble's [links](Ensemble::links).
    pub fn behind_proxies(self) -> Self {
        Self { has_proxies: true, ..self }
    }

    /// Makes each member's `dataLogDir` its `dataDir`.
    pub fn log_beside_data(self) -> Self {
        Self { has_one_directory: true, ..self }
    }

    /// Writes every member's files, in a temporary directory, but starts nothing.
    pub fn prepare(self) -> Ensemble {
        let directory = TempDir::with_prefix("zabra-ensemble-").expect("create the ensemble's directory");
        let ensemble = self.prepare_in(directory.path());
        Ensemble { _directory: Some(directory), ..ensemble }
    }

    /// As [`prepare`](Self::prepare), in a directory that outlives the ensemble.
    pub fn prepare_in(mut self, directory: &Path) -> Ensemble {
        fs::create_dir_all(directory).expect("create the ensemble's directory");
        let ports = PortBlock::reserve();
        // The directory's name makes the secret this ensemble's own.
        let secret = format!("the secret of the test ensemble in {}", directory.display());
        if self.size > 1 {
            let path = directory.join("secret");
            let file = fs::File::options().write(true).create_new(true).mode(0o600).open(&path);
            file.and_then(|mut file| file.write_all(secret.as_bytes())).expect("write the secret");
            self.settings.insert(0, ("zabra.secretFile".to_owned(), path.display().to_string()));
        }
        let mut layouts: Vec<MemberLayout> =
            (0..self.size).map(|index| MemberLayout::new(directory, &ports, index)).collect();
        if self.has_one_directory {
            layouts.iter_mut().for_each(|layout| layout.data_log_dir = layout.data_dir.clone());
        }
        let links =
            if self.has_proxies { Links::new(&layouts).expect("free ports") } else { Links::default() };
        for (caller, layout) in layouts.iter().enumerate() {
            let routes: Vec<MemberLayout> =
                layouts.iter().map(|callee| links.route(caller, callee)).collect();
            layout.reset_disk();
            layout.write_config(&routes, &self.settings);
        }
        Ensemble {
            members: layouts.into_iter().map(Member::new).collect(),
            links,
            secret,
            server: self.server,
            settings: self.settings,
            environment: self.environment,
            _directory: None,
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

/// Members, indexed from 0, with their files in one directory. Dropping it kills them.
#[derive(Debug)]
pub struct Ensemble {
    // Declared first, so that the processes end before their files and ports are given up.
    /// Its members.
    pub members: Vec<Member>,
    /// The links between them, if they are [behind proxies](EnsembleBuilder::behind_proxies).
    pub links: Links,
    /// The secret that they share, if there are several.
    pub secret: String,
    server: Server,
    settings: Vec<(String, String)>,
    environment: Vec<(String, String)>,
    _directory: Option<TempDir>,
    _ports: PortBlock,
}

impl Ensemble {
    /// Describes an ensemble of `size` members. A size of 1 is a standalone server.
    pub fn builder(server: Server, size: usize) -> EnsembleBuilder {
        let settings = DEFAULT_SETTINGS.map(|(key, value)| (key.to_owned(), value.to_owned())).to_vec();
        EnsembleBuilder {
            server,
            size,
            settings,
            environment: Vec::new(),
            has_proxies: false,
            has_one_directory: false,
        }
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
        self.members[member].process()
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
        (0..self.size()).filter(|&member| self.members[member].is_running())
    }

    /// Starts a member's process without waiting for it to serve.
    #[track_caller]
    pub fn spawn(&mut self, member: usize) {
        self.spawn_with(member, |_| {});
    }

    /// As [`spawn`](Self::spawn), with a last change to the command.
    #[track_caller]
    pub fn spawn_with(&mut self, member: usize, adjust: impl FnOnce(&mut Command)) {
        let mut command = self.server.command(&self.layout(member).config_file, &self.settings);
        adjust(command.envs(self.environment.iter().cloned()));
        self.members[member].spawn(&mut command);
    }

    /// As [`Self::spawn`], under the shell's `ulimit` with these arguments, such as `-n 1024`.
    pub fn spawn_limited(&mut self, member: usize, limit: &str) {
        self.spawn_with(member, |command| {
            let mut limited = Command::new("sh");
            limited.args(["-c", &format!(r#"ulimit {limit} && exec "$@""#), "sh"]);
            limited.arg(command.get_program()).args(command.get_args());
            limited.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
            *command = limited;
        });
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
            if !self.members[member].is_up() {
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
            if self.members[member].is_up() {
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
        self.members[member].wait();
        self.process(member).output()
    }

    /// Freezes a member with SIGSTOP. Its sockets stay open and silent.
    #[track_caller]
    pub fn pause(&mut self, member: usize) {
        self.signal(member, Signal::STOP);
    }

    /// Lets a paused member go on.
    #[track_caller]
    pub fn unpause(&mut self, member: usize) {
        self.signal(member, Signal::CONT);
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

    /// A member's server line as `caller` spells it, such as `server.1=host:2888:3888`.
    pub fn server_line(&self, caller: usize, member: usize) -> String {
        self.links.route(caller, self.layout(member)).server_line()
    }

    /// Rewrites a member's `zoo.cfg` to have the server lines of `listed` and no others.
    pub fn list_members(&self, member: usize, listed: impl IntoIterator<Item = usize>) {
        self.edit_config(member, |text| {
            let kept = text.lines().filter(|line| !line.starts_with("server.")).map(str::to_owned);
            let lines = listed.into_iter().map(|other| self.server_line(member, other));
            kept.chain(lines).map(|line| line + "\n").collect()
        });
    }

    /// Sets a key in a member's `zoo.cfg`.
    pub fn set(&self, member: usize, key: &str, value: impl std::fmt::Display) {
        self.edit_config(member, |text| {
            let kept = text.lines().filter(|line| line.split_once('=').is_none_or(|(other, _)| other != key));
            kept.map(|line| format!("{line}\n")).chain([format!("{key}={value}\n")]).collect()
        });
    }

    /// Stops a member in good order, starts it again, and waits until it serves.
    #[track_caller]
    pub fn restart(&mut self, member: usize) {
        self.terminate(member);
        self.start(member);
    }

    /// Removes all of a stopped member's data but `myid`.
    #[track_caller]
    pub fn wipe(&mut self, member: usize) {
        assert!(!self.members[member].is_up(), "member {member} is still up");
        self.layout(member).reset_disk();
    }

    #[track_caller]
    fn signal(&mut self, member: usize, signal: Signal) {
        assert!(self.members[member].signal(signal), "member {member} has already exited");
    }

    #[track_caller]
    fn end(&mut self, member: usize, signal: Signal) -> ExitStatus {
        self.signal(member, signal);
        self.members[member].wait()
    }
}

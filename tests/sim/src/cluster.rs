//! The members of a run: their processes, and what the simulator knows of each.
//!
//! Member N runs on machine N.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::rc::{Rc, Weak};
use std::time::Duration;

use tokio::sync::Notify;
use zabra::{Admin, Builder, Identity, Member, Node, NodeError, NodeErrorKind, Settings};

use crate::effects::Effects;
use crate::plan::{Origin, Plan};
use crate::world::executor::{now, spawn_on, wait};
pub use crate::world::machine::Members;
use crate::world::machine::{self, MachineId};
use crate::world::network;
use crate::world::process;
use crate::{secrets, trace};

pub const DATA_DIR: &str = "/simulated-data";
pub const LOG_DIR: &str = "/simulated-log";

/// The machines that the workloads' clients run on.
pub const CLIENT_MACHINES: [MachineId; 2] = [10, 11];

/// How long a supervisor waits before it starts a member that has stopped.
const RESTART_DELAY: Duration = Duration::from_millis(300);

/// How long a discovered ensemble waits before it replaces a voter.
pub const REPLACE_AFTER: Duration = Duration::from_secs(1);

/// What an operator has done to the server lines of every member that stays.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Edit {
    AddNewcomer,
    Remove(MachineId),
}

/// The orders to add or remove one member.
#[derive(Clone, Copy, Default)]
pub struct Orders {
    pub count: usize,
    /// Whether the last one that was confirmed has added it.
    pub last_done: Option<bool>,
}

#[derive(Default)]
pub struct Process {
    /// The phase of the secret and the edit that it was last started with.
    pub settings: Cell<(usize, Option<Edit>)>,
    /// Whether it is to leave the ensemble when it is next stopped.
    pub is_scaled_away: Cell<bool>,
    node: RefCell<Weak<Node>>,
    stop: RefCell<Rc<Notify>>,
    starts: Cell<u32>,
    /// Whether it has been seen to take part with the files that it has now.
    pub is_intact: Cell<bool>,
    /// When its files were last damaged or lost.
    pub damaged_at: Cell<Option<Duration>>,
}

pub struct Cluster {
    pub plan: Plan,
    pub effects: Effects,
    processes: Vec<Process>,
    /// Every set that the voters may be, since a change of members can end without an answer.
    pub possible_voters: RefCell<Vec<Members>>,
    /// Whether the member beyond the founding ones has been set up.
    pub has_newcomer: Cell<bool>,
    /// Whether the first member's file lists no other.
    pub has_lone_founder: Cell<bool>,
    pub edit: Cell<Option<Edit>>,
    pub orders: RefCell<BTreeMap<MachineId, Orders>>,
    /// The members that have been made to differ from the others.
    pub falsified: RefCell<Members>,
    /// Whether members have been given files that they must refuse.
    pub expects_refusals: Cell<bool>,
    /// Until when an election is no surprise, whatever the state of the links.
    pub expects_elections_until: Cell<Duration>,
}

pub fn peer_address(member: MachineId) -> String {
    format!("{}:2888", network::name(member))
}

pub fn client_address(member: MachineId) -> String {
    format!("{}:2181", network::name(member))
}

pub fn connect_string(members: impl IntoIterator<Item = MachineId>) -> String {
    members.into_iter().map(client_address).collect::<Vec<String>>().join(",")
}

/// An operator's handle on `members`.
pub fn admin(members: impl IntoIterator<Item = MachineId>) -> Admin {
    Admin::new(&connect_string(members))
        .and_then(|admin| admin.secret(secrets::for_operators()))
        .expect("a sound connect string")
}

impl Cluster {
    /// Starts the founding members. The cluster lives as long as the simulator's process.
    pub fn start(plan: Plan) -> &'static Self {
        let cluster: &'static Self = Box::leak(Box::new(Self {
            effects: Effects::default(),
            processes: (0..=plan.members.len()).map(|_| Process::default()).collect(),
            possible_voters: RefCell::new(vec![(1..=plan.voters).collect()]),
            has_newcomer: Cell::new(false),
            has_lone_founder: Cell::new(plan.origin == Origin::Grown),
            edit: Cell::new(None),
            orders: RefCell::default(),
            falsified: RefCell::default(),
            expects_refusals: Cell::new(false),
            expects_elections_until: Cell::default(),
            plan,
        }));
        for (member, plan) in (1..).zip(&cluster.plan.members) {
            machine::change(member, |machine| machine.drift_ppm = plan.drift_ppm);
            spawn_on(0, cluster.supervise(member));
        }
        cluster
    }

    pub fn founders(&self) -> RangeInclusive<MachineId> {
        1..=self.plan.voters + self.plan.observers
    }

    /// The member that an operator may add.
    pub fn newcomer(&self) -> MachineId {
        self.plan.members.len()
    }

    /// Those that have been set up, whether or not they are members now.
    pub fn members(&self) -> RangeInclusive<MachineId> {
        1..=self.founders().end() + usize::from(self.has_newcomer.get())
    }

    pub fn process(&self, member: MachineId) -> &Process {
        &self.processes[member]
    }

    /// A member's node, if it has started. Holding it across a wait would keep a dead process's files open.
    fn node(&self, member: MachineId) -> Option<Rc<Node>> {
        self.process(member).node.borrow().upgrade()
    }

    pub fn is_discovered(&self) -> bool {
        self.plan.origin == Origin::Discovered
    }

    /// A discovered member chooses its own id.
    pub fn id_of(&self, member: MachineId) -> u64 {
        self.node(member).map_or(member as u64, |node| node.id())
    }

    pub fn has_started(&self, member: MachineId) -> bool {
        self.node(member).is_some()
    }

    /// A number that grows whenever a fault begins or ends, or a member starts.
    pub fn circumstances(&self) -> u64 {
        self.effects.changes()
            + self.processes.iter().map(|process| u64::from(process.starts.get())).sum::<u64>()
    }

    pub fn is_ready(&self, member: MachineId) -> bool {
        self.node(member).is_some_and(|node| node.is_ready())
    }

    /// The members that believe that they lead.
    pub fn leaders(&self) -> Members {
        self.members().filter(|&member| self.node(member).is_some_and(|node| node.is_leader())).collect()
    }

    /// Whether `members` are a majority of the voters, whichever those are.
    pub fn is_majority(&self, members: &Members) -> bool {
        self.possible_voters
            .borrow()
            .iter()
            .all(|voters| 2 * voters.intersection(members).count() > voters.len())
    }

    pub fn intact(&self) -> Members {
        self.members().filter(|&member| self.process(member).is_intact.get()).collect()
    }

    /// Asks a member to shut down.
    pub fn terminate(&self, member: MachineId) {
        self.process(member).stop.borrow().notify_one();
    }

    /// A member's line in the configuration.
    pub fn describe(&self, id: MachineId) -> Member {
        let member = Member::new(id as u64, peer_address(id));
        if id > self.plan.voters && id != self.newcomer() { member.observer() } else { member }
    }

    /// Says how a member finds the others. A founder's file does not list the newcomer until it is edited.
    fn with_peers(&self, member: MachineId) -> Builder {
        if self.is_discovered() {
            let builder = Node::discover(format!("{}:2888", network::REPLICAS_NAME), DATA_DIR)
                .voters(self.plan.voters)
                .zone(self.plan.members[member - 1].zone)
                .replace_after(REPLACE_AFTER);
            return if self.plan.may_shrink { builder.forget_after(2 * REPLACE_AFTER) } else { builder };
        }
        let last_listed = match self.edit.get() {
            Some(Edit::AddNewcomer) => self.newcomer(),
            _ if member == 1 && self.has_lone_founder.get() => 1,
            _ => member.max(*self.founders().end()),
        };
        let is_kept = |&id: &MachineId| id == member || self.edit.get() != Some(Edit::Remove(id));
        Node::builder(member as u64, DATA_DIR)
            .members((1..=last_listed).filter(is_kept).map(|id| self.describe(id)))
    }

    /// Describes a member as its own configuration does.
    pub fn builder(&self, member: MachineId) -> Builder {
        let plan = &self.plan.members[member - 1];
        let mut settings = Settings::default();
        settings.min_session_timeout = Some(Duration::from_secs(1));
        settings.max_session_timeout = Some(plan.max_session_timeout);
        settings.max_connections_per_address = 0;
        settings.history_changes = plan.history_changes;
        settings.allow_reconfig = true;
        // The simulator's own machine, from which no workload runs.
        settings.security.super_users = vec![Identity::new("ip", "10.0.0.0")];
        settings.reap_interval = Duration::from_secs(2);
        let (secret, accepted_secret) = secrets::PHASES[secrets::PHASE.get()];
        let builder = self
            .with_peers(member)
            .log_dir(LOG_DIR)
            .secret(secret)
            .accepted_secret(accepted_secret)
            .client_listener(client_address(member))
            .settings(settings)
            .threads(std::num::NonZero::<usize>::MIN);
        let builder = plan.checkpoint_bytes.into_iter().fold(builder, Builder::checkpoint_bytes);
        let is_old_release = plan.starts_as_old_release && self.process(member).starts.get() == 0;
        builder.election_timeout(plan.election_timeout).max_ensemble_version(if is_old_release {
            1
        } else {
            u32::MAX
        })
    }

    /// Starts a member whenever it has stopped and nothing keeps it down.
    async fn supervise(&'static self, member: MachineId) {
        wait(self.plan.members[member - 1].first_start).await;
        loop {
            if self.members().contains(&member)
                && !process::is_running(member)
                && !self.effects.keeps_down(member)
            {
                process::start(member, self.run_member(member));
            }
            wait(RESTART_DELAY).await;
        }
    }

    async fn run_member(&'static self, member: MachineId) {
        let process = self.process(member);
        let builder = self.builder(member);
        let stop = Rc::new(Notify::new());
        process.stop.replace(stop.clone());
        process.starts.set(process.starts.get() + 1);
        process.settings.set((secrets::PHASE.get(), self.edit.get()));
        network::list_replica(member);
        trace::say("starts");
        // The monitor may have missed a short absence.
        self.effects.disturb(member, member, Duration::ZERO);
        let serve = async {
            let node = Rc::new(builder.start().await?);
            process.node.replace(Rc::downgrade(&node));
            tokio::select! {
                failure = node.failed() => return Err(failure),
                () = stop.notified() => {}
            }
            let node = Rc::into_inner(node).expect("no other handle on the node");
            match process.is_scaled_away.take() {
                true if self.plan.may_shrink => node.leave().await,
                true => node.leave_if_spare().await.map(drop),
                false => node.shutdown().await,
            }
        };
        match serve.await {
            Ok(()) => trace::say("has shut down"),
            Err(failure) => self.judge_exit(member, &failure),
        }
    }

    /// A member may stop because its disk refuses, or because its files have been damaged, and for no other reason.
    fn judge_exit(&self, member: MachineId, failure: &NodeError) {
        trace::say(format!("exits: {failure}"));
        let was_damaged = self.process(member).damaged_at.get().is_some();
        match failure.kind() {
            NodeErrorKind::Disk => trace::count("stopped by its disk", 1),
            NodeErrorKind::Configuration | NodeErrorKind::TooNew if self.expects_refusals.get() => {}
            NodeErrorKind::NotRemoved => {}
            NodeErrorKind::Damaged if was_damaged => {}
            _ => trace::violate("progress", format!("at {:.3?}, member {member} stopped: {failure}", now())),
        }
    }
}

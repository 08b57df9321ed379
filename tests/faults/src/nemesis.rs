//! Strikes a cluster with faults, heals it, and watches over its processes as a service manager would.

use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;
use tokio::runtime::Runtime;
use zabra::{Admin, AdminError, MemberRole, MemberStatus};
use zabra_checks::Promise;
use zabra_checks::history::Recorder;
use zabra_harness::{Proxy, Signal};

use crate::cluster::Cluster;

const POLL_INTERVAL: Duration = Duration::from_millis(20);
const ADMIN_PATIENCE: Duration = Duration::from_secs(4);

/// How a process ends at a crash point.
pub(crate) const CRASH_POINT_EXIT_CODE: i32 = 86;

/// What has been done to a member, and so may be expected of it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Condition {
    /// Its present run has been given a reason to end.
    pub(crate) may_exit: bool,
    /// Until healing, which gives every run a reason, whichever fault starts it.
    pub(crate) has_a_failing_disk: bool,
    pub(crate) has_hit_a_crash_point: bool,
    /// It may come upon damaged files at any later time.
    pub(crate) is_damaged: bool,
    pub(crate) has_lost_data: bool,
    /// How often it has stopped for damage since it was last given any.
    pub(crate) stops_for_damage: usize,
}

pub(crate) struct Nemesis<'a> {
    pub(crate) cluster: Cluster<'a>,
    pub(crate) recorder: &'a Recorder,
    pub(crate) random: Rng,
    pub(crate) conditions: Vec<Condition>,
    /// The one minority that ever loses data or membership. Damage can lie unnoticed for long, and zabra
    /// promises nothing once a majority has it.
    pub(crate) fragile: Vec<usize>,
    pub(crate) has_removed_a_member: bool,
    /// For each member, the way to its peer port that it is added again with.
    doors: Vec<Proxy>,
    runtime: Runtime,
}

impl<'a> Nemesis<'a> {
    pub(crate) fn new(cluster: Cluster<'a>, recorder: &'a Recorder, mut random: Rng) -> anyhow::Result<Self> {
        let mut fragile = cluster.all();
        random.shuffle(&mut fragile);
        fragile.truncate(fragile.len() / 2);
        let conditions = vec![Condition::default(); cluster.ensemble.members.len()];
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let doors = cluster.ensemble.members.iter().map(|member| Proxy::start(member.layout.peer_address));
        let doors = doors.collect::<Result<Vec<Proxy>, _>>()?;
        Ok(Self {
            cluster,
            recorder,
            random,
            conditions,
            fragile,
            has_removed_a_member: false,
            doors,
            runtime,
        })
    }

    pub(crate) fn heal(&mut self) -> anyhow::Result<()> {
        self.cluster.ensemble.links.heal();
        self.conditions.iter_mut().for_each(|condition| condition.has_a_failing_disk = false);
        for member in self.cluster.all() {
            self.cluster.disks[member].heal()?;
            self.cluster.disarm(member)?;
            self.cluster.ensemble.members[member].signal(Signal::CONT);
        }
        self.revive();
        Ok(())
    }

    /// Starts the members that are down, and adds those that were removed.
    fn revive(&mut self) {
        self.notice_exits();
        self.cluster.all().into_iter().for_each(|member| self.start(member));
        let Some(status) = self.has_removed_a_member.then(|| self.status()).flatten() else { return };
        for (id, door) in (1..).zip(&self.doors) {
            let role = status.iter().find(|member| member.id == id).map(|member| member.role);
            // Members fall back on the recorded address, so it is closed once it has served, and none evades its proxy.
            let is_needed = role.is_none_or(|role| role == MemberRole::Joining);
            door.set_refusing(!is_needed);
            if !is_needed {
                door.cut_connections();
            }
            if role.is_none() {
                self.administer(async |admin| admin.add_member((id, door.address().to_string())).await);
            }
        }
    }

    pub(crate) fn start(&mut self, member: usize) {
        if !self.cluster.ensemble.members[member].is_up() {
            self.conditions[member].may_exit = self.conditions[member].has_a_failing_disk;
        }
        self.cluster.start(member);
    }

    pub(crate) fn notice_exits(&mut self) {
        for (member, condition) in self.cluster.ensemble.members.iter_mut().zip(&mut self.conditions) {
            let Some(status) = member.take_exit() else { continue };
            condition.has_hit_a_crash_point = status.code() == Some(CRASH_POINT_EXIT_CODE);
            let output = member.outputs().next_back().unwrap_or_default();
            let last_words = output.lines().last().unwrap_or_default();
            let is_for_damage = condition.is_damaged && last_words.contains("is damaged");
            let is_excused = condition.may_exit || condition.has_hit_a_crash_point || is_for_damage;
            // It may come upon damage while it runs, but the next start must deal with that.
            condition.stops_for_damage += usize::from(is_for_damage);
            if is_for_damage && condition.stops_for_damage == 3 {
                let detail = format!("member {} stops again and again: {last_words}", member.layout.id);
                self.recorder.broken(Promise::DamageIsNeverServed, detail);
            }
            // A signal or a panic is never the way to stop.
            if !is_excused || matches!(status.code(), None | Some(101)) {
                self.recorder.broken(
                    Promise::Progress,
                    format!("member {} ended with {status}: {last_words}", member.layout.id),
                );
            }
        }
    }

    pub(crate) fn wait(&mut self, ms: u64) {
        self.wait_until(ms, |_| false);
    }

    /// Says whether `condition` came true within `ms`.
    pub(crate) fn wait_until(&mut self, ms: u64, mut condition: impl FnMut(&Self) -> bool) -> bool {
        let deadline = Instant::now() + Duration::from_millis(ms);
        loop {
            self.notice_exits();
            let holds = condition(self);
            if holds || Instant::now() >= deadline {
                return holds;
            }
            thread::sleep(POLL_INTERVAL);
        }
    }

    /// Like [`wait_until`](Self::wait_until), but keeps every member up meanwhile.
    pub(crate) fn tend_until(&mut self, ms: u64, mut condition: impl FnMut(&Self) -> bool) -> bool {
        let deadline = Instant::now() + Duration::from_millis(ms);
        loop {
            self.revive();
            let holds = condition(self);
            if holds || Instant::now() >= deadline {
                return holds;
            }
            thread::sleep(5 * POLL_INTERVAL);
        }
    }

    /// Asks any running member. `None` if that fails, however.
    pub(crate) fn administer<T>(&self, order: impl AsyncFnOnce(Admin) -> Result<T, AdminError>) -> Option<T> {
        let serving = self.cluster.ensemble.members.iter().filter(|member| member.mode().is_some());
        let hosts: Vec<String> = serving.map(|member| member.layout.client_address.to_string()).collect();
        let admin = Admin::new(&hosts.join(",")).ok()?.secret(&self.cluster.ensemble.secret).ok()?;
        self.runtime.block_on(async { tokio::time::timeout(ADMIN_PATIENCE, order(admin)).await.ok()?.ok() })
    }

    pub(crate) fn status(&self) -> Option<Vec<MemberStatus>> {
        self.administer(async |admin| admin.status().await)
    }

    /// Whether every member serves and votes.
    pub(crate) fn is_whole(&self) -> bool {
        let votes = |member: &MemberStatus| {
            matches!(member.role, MemberRole::Leader | MemberRole::Follower)
                && member.health.as_ref().is_ok_and(|health| health.is_ready)
        };
        let members = &self.cluster.ensemble.members;
        members.iter().all(|member| member.mode().is_some())
            && (self.cluster.setup.target.is_zookeeper()
                || self
                    .status()
                    .is_some_and(|status| status.iter().filter(|it| votes(it)).count() == members.len()))
    }

    /// Every member, in an order that has the leader first more often than not.
    pub(crate) fn line_up(&mut self) -> Vec<usize> {
        let mut members = self.cluster.all();
        self.random.shuffle(&mut members);
        if self.random.bool() {
            let leader = self.cluster.leader();
            members.sort_by_key(|&member| Some(member) != leader);
        }
        members
    }

    /// One member, a majority or all.
    pub(crate) fn victims(&mut self) -> Vec<usize> {
        let mut members = self.line_up();
        members.truncate([1, 1, members.len() / 2 + 1, members.len()][self.random.usize(..4)]);
        members
    }

    /// One of the fragile minority, which is sometimes made the leader first.
    pub(crate) fn fragile_victim(&mut self) -> usize {
        let victim = self.fragile[self.random.usize(..self.fragile.len())];
        if self.random.u8(..3) == 0 {
            self.administer(async |admin| admin.transfer_leader(Some(victim as u64 + 1)).await);
        }
        victim
    }

    /// Kills `members` at one moment, so that none sees another go. Says whether any was up.
    pub(crate) fn kill(&mut self, members: &[usize]) -> bool {
        self.notice_exits();
        members.iter().for_each(|&member| _ = self.cluster.ensemble.members[member].signal(Signal::STOP));
        members.iter().filter(|&&member| self.cluster.ensemble.members[member].kill()).count() > 0
    }
}

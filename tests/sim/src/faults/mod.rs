//! Every kind of fault. Each is one function, and one line in [`ALL`].

mod disk;
mod network;
mod operator;
mod process;

use std::time::Duration;

use fastrand::Rng;
use futures_util::future::LocalBoxFuture;

use crate::cluster::Cluster;
use crate::effects::{Effect, MemberFault};
use crate::plan::Strike;
use crate::trace;
use crate::world::executor::{now, wait, wait_until};
use crate::world::machine::MachineId;

pub struct Fault {
    pub name: &'static str,
    /// It gives `None` if it cannot strike as things are.
    strike: fn(Striker) -> LocalBoxFuture<'static, Option<()>>,
}

macro_rules! faults {
    ($($name:literal => $function:path,)*) => {
        &[$(Fault { name: $name, strike: |striker| Box::pin($function(striker)) }),*]
    };
}

pub const ALL: &[Fault] = faults! {
    "cut-links" => network::cut_links,
    "mesh" => network::tear_the_mesh,
    "partition" => network::partition,
    "cut-off-clients" => network::cut_off_clients,
    "large-packets" => network::drop_large_packets,
    "new-connections" => network::drop_new_connections,
    "refusal" => network::refuse,
    "one-connection" => network::stall_one_connection,
    "reset" => network::reset,
    "delay" => network::delay,
    "bandwidth" => network::narrow,
    "wrong-name" => network::resolve_wrongly,
    "late-name" => network::resolve_late,
    "crash" => process::crash,
    "crash-in-a-write" => process::crash_in_a_write,
    "power-cut" => process::cut_power,
    "blackout" => process::black_out,
    "shutdown" => process::shut_down,
    "pause" => process::pause,
    "wall-clock" => process::set_wall_clock,
    "disk-error" => disk::fail_a_call,
    "hung-disk" => disk::hang,
    "slow-disks" => disk::slow_down,
    "full-disk" => disk::fill,
    "bit-flip" => disk::flip_a_bit,
    "wipe" => disk::wipe,
    "older-copy" => disk::roll_back,
    "transfer" => operator::transfer,
    "change-members" => operator::change_members,
    "backup" => operator::back_up,
};

pub fn named(name: &str) -> Option<&'static Fault> {
    ALL.iter().find(|fault| fault.name == name)
}

/// Waits for a strike's time, and strikes.
pub async fn carry_out(cluster: &'static Cluster, strike: Strike) {
    wait_until(strike.at).await;
    while cluster.effects.reserved_until.get() > now() {
        wait(Duration::from_millis(100)).await;
    }
    if !cluster.effects.is_frozen() {
        trace::say(format!("fault {}: {}", strike.number, strike.fault.name));
        let struck = (strike.fault.strike)(Striker { cluster, random: Rng::with_seed(strike.seed) }).await;
        trace::count(strike.fault.name, struck.iter().len());
    }
}

/// What a fault works with.
struct Striker {
    cluster: &'static Cluster,
    random: Rng,
}

impl Striker {
    /// A member, and half of the time the leader.
    fn victim(&mut self) -> MachineId {
        let anyone = self.random.usize(self.cluster.members());
        let prefers_leader = self.random.bool();
        self.cluster.leaders().pop_first().filter(|_| prefers_leader).unwrap_or(anyone)
    }

    fn other_than(&mut self, member: MachineId) -> Option<MachineId> {
        self.random.choice(self.cluster.members().filter(|&other| other != member).collect::<Vec<_>>())
    }

    /// Shorter than an election, about as long, or to the end of the run.
    fn duration(&mut self) -> Duration {
        let range = [20..300, 300..3000, 1000..6000, 5000..30_000][self.random.usize(..4)].clone();
        Duration::from_millis(self.random.u64(range))
    }

    async fn hold(&mut self, effects: &[Effect]) -> Option<()> {
        effects.first()?;
        self.cluster.effects.hold(effects, self.duration()).await;
        Some(())
    }

    async fn hold_on(&mut self, member: MachineId, fault: MemberFault) -> Option<()> {
        self.hold(&[Effect::Member(member, fault)]).await
    }
}

//! Every kind of fault. Each is one function, and one line in [`ALL`].

mod disk;
mod everywhere;
mod network;
mod operator;
mod process;
mod rolling;
mod scaling;
mod striker;

use std::time::Duration;

use fastrand::Rng;
use futures_util::future::LocalBoxFuture;

pub use self::rolling::restart_outdated;
use self::striker::Striker;
use crate::cluster::Cluster;
use crate::plan::{Plan, Strike};
use crate::trace;
use crate::world::executor::{now, wait, wait_until};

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
    "error-in-catching-up" => disk::fail_in_catching_up,
    "hung-disk" => disk::hang,
    "slow-disks" => disk::slow_down,
    "all-slow" => everywhere::slow_down,
    "full-disk" => disk::fill,
    "nearly-full-disk" => disk::nearly_fill,
    "bit-flip" => disk::flip_a_bit,
    "garbled-write" => disk::garble_a_write,
    "wipe" => disk::wipe,
    "older-copy" => disk::roll_back,
    "bad-memory" => disk::falsify,
    "transfer" => operator::transfer,
    "change-members" => operator::change_members,
    "racing-reconfigs" => operator::race_two_reconfigs,
    "newer-release" => operator::forward_from_the_future,
    "edit-lines" => rolling::edit_lines,
    "rotate-secret" => rolling::rotate_secret,
    "scale" => scaling::scale,
    "unlisted" => scaling::unlist,
    "lose-a-voter" => scaling::lose_a_voter,
    "backup" => operator::back_up,
};

/// The plan of a seed, which chooses among all of these.
pub fn plan(seed: u64) -> Plan {
    Plan::of(seed, ALL.iter().map(|fault| fault.name).collect())
}

/// Waits for a strike's time, and strikes.
pub async fn carry_out(cluster: &'static Cluster, strike: Strike) {
    let fault = ALL.iter().find(|fault| fault.name == strike.fault).expect("a fault of the list");
    wait_until(strike.at).await;
    while cluster.effects.reserved_until.get() > now() {
        wait(Duration::from_millis(100)).await;
    }
    if !cluster.effects.is_frozen() {
        trace::say(format!("fault {}: {}", strike.number, fault.name));
        let struck = (fault.strike)(Striker { cluster, random: Rng::with_seed(strike.seed) }).await;
        trace::count(fault.name, struck.iter().len());
    }
}

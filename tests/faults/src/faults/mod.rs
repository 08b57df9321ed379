//! The things that go wrong. Each fault is one function and one line in [`ALL`]; the nemesis heals them all.

mod disk;
mod network;
mod process;
mod strike;

use std::ops::RangeInclusive;

use self::strike::Strike;
use crate::nemesis::Nemesis;

pub(crate) struct Fault {
    pub(crate) name: &'static str,
    pub(crate) strike: fn(&mut Nemesis<'_>) -> Strike,
    /// How long it is left unhealed.
    pub(crate) hold_ms: RangeInclusive<u64>,
    pub(crate) works_on_zookeeper: bool,
    /// Whether it is a story of its own, which another fault would spoil.
    pub(crate) stands_alone: bool,
    /// Whether, by itself, it leaves a majority that can all reach each other.
    pub(crate) spares_a_majority: bool,
}

const NONE: RangeInclusive<u64> = 0..=0;
const BRIEF: RangeInclusive<u64> = 0..=1500;
const LONG: RangeInclusive<u64> = 1500..=4500;

const fn fault(
    name: &'static str,
    strike: fn(&mut Nemesis<'_>) -> Strike,
    hold_ms: RangeInclusive<u64>,
) -> Fault {
    Fault { name, strike, hold_ms, works_on_zookeeper: false, stands_alone: false, spares_a_majority: false }
}

impl Fault {
    const fn on_zookeeper_too(self) -> Self {
        Self { works_on_zookeeper: true, ..self }
    }

    const fn alone(self) -> Self {
        Self { stands_alone: true, ..self }
    }

    const fn sparing_a_majority(self) -> Self {
        Self { spares_a_majority: true, ..self }
    }
}

pub(crate) const ALL: &[Fault] = &[
    fault("kill", process::kill, BRIEF).on_zookeeper_too(),
    fault("pause", process::pause, LONG).on_zookeeper_too(),
    fault("failover", process::failover, NONE).alone(),
    fault("crash-point", process::crash_point, BRIEF),
    fault("crash-in-snapshot", process::crash_in_snapshot, NONE),
    fault("crash-in-files", process::crash_in_files, BRIEF),
    fault("clock", process::clock, BRIEF),
    fault("membership", process::membership, BRIEF),
    fault("partition", network::partition, LONG).sparing_a_majority().on_zookeeper_too(),
    fault("bridge", network::bridge, LONG).sparing_a_majority().on_zookeeper_too(),
    fault("one-way", network::one_way, LONG).sparing_a_majority().on_zookeeper_too(),
    fault("delay", network::delay, LONG).on_zookeeper_too(),
    fault("reset", network::reset, NONE).on_zookeeper_too(),
    fault("power-loss", disk::power_loss, BRIEF),
    fault("slow-sync", disk::slow_sync, LONG),
    fault("disk-full", disk::full, BRIEF),
    fault("io-error", disk::io_error, BRIEF),
    fault("bit-flip", disk::flip_bit, BRIEF),
    fault("truncate", disk::truncate, BRIEF),
    fault("wipe", disk::wipe, BRIEF),
    fault("amnesia", disk::amnesia, NONE).alone(),
];

pub(crate) fn named(name: &str) -> Option<&'static Fault> {
    ALL.iter().find(|fault| fault.name == name)
}

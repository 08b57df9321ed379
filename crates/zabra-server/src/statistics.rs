//! Counters for the status commands.

use std::net::IpAddr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use hashbrown::HashMap;
use parking_lot::Mutex;
use zabra_consensus::Histogram;

use crate::Settings;

/// Everything that a member counts about its clients.
#[derive(Default)]
pub(crate) struct Statistics {
    pub(crate) traffic: Traffic,
    pub(crate) read_latency: Histogram,
    pub(crate) write_latency: Histogram,
    pub(crate) refusals: Refusals,
    pub(crate) open_connections: OpenConnections,
}

/// How many sockets are open, with a session or not.
#[derive(Default)]
pub(crate) struct OpenConnections(Mutex<Counts>);

#[derive(Default)]
struct Counts {
    total: usize,
    by_address: HashMap<IpAddr, usize>,
}

impl OpenConnections {
    pub(crate) fn total(&self) -> usize {
        self.0.lock().total
    }

    /// Counts a connection, or names the limit that it would pass.
    pub(crate) fn add(&self, address: IpAddr, settings: &Settings) -> Result<(), &'static str> {
        let mut counts = self.0.lock();
        let is_at = |count: usize, limit: usize| limit != 0 && count >= limit;
        if is_at(counts.total, settings.max_connections) {
            return Err("maxCnxns");
        }
        if is_at(counts.by_address.get(&address).copied().unwrap_or(0), settings.max_connections_per_address)
        {
            return Err("maxClientCnxns");
        }
        counts.total += 1;
        *counts.by_address.entry(address).or_default() += 1;
        Ok(())
    }

    pub(crate) fn remove(&self, address: IpAddr) {
        let mut counts = self.0.lock();
        counts.total -= 1;
        if let Some(count @ 2..) = counts.by_address.remove(&address) {
            counts.by_address.insert(address, count - 1);
        }
    }
}

/// The traffic of one connection, or of all.
#[derive(Debug, Default)]
pub(crate) struct Traffic {
    received: AtomicU64,
    sent: AtomicU64,
    answered: AtomicU64,
    total_latency_us: AtomicU64,
    max_latency_us: AtomicU64,
    /// Kept inverted, so that zero means "none yet".
    inverted_min_latency_us: AtomicU64,
}

/// [`Traffic`] at one moment.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TrafficReading {
    pub(crate) received: u64,
    pub(crate) sent: u64,
    pub(crate) min_latency_ms: u64,
    pub(crate) mean_latency_ms: f64,
    pub(crate) max_latency_ms: u64,
}

impl Traffic {
    pub(crate) fn count_requests(&self, count: usize) {
        self.received.fetch_add(count as u64, Relaxed);
    }

    pub(crate) fn count_events(&self, count: usize) {
        self.sent.fetch_add(count as u64, Relaxed);
    }

    /// Counts replies that all took `latency`.
    pub(crate) fn count_replies(&self, count: usize, latency: Duration) {
        let count = count as u64;
        let latency_us = latency.as_micros() as u64;
        self.sent.fetch_add(count, Relaxed);
        self.answered.fetch_add(count, Relaxed);
        self.total_latency_us.fetch_add(count * latency_us, Relaxed);
        self.max_latency_us.fetch_max(latency_us, Relaxed);
        self.inverted_min_latency_us.fetch_max(!latency_us, Relaxed);
    }

    pub(crate) fn read(&self) -> TrafficReading {
        let answered = self.answered.load(Relaxed);
        TrafficReading {
            received: self.received.load(Relaxed),
            sent: self.sent.load(Relaxed),
            min_latency_ms: if answered == 0 {
                0
            } else {
                !self.inverted_min_latency_us.load(Relaxed) / 1000
            },
            mean_latency_ms: self.total_latency_us.load(Relaxed) as f64 / answered.max(1) as f64 / 1000.0,
            max_latency_ms: self.max_latency_us.load(Relaxed) / 1000,
        }
    }

    pub(crate) fn reset(&self) {
        let Self { received, sent, answered, total_latency_us, max_latency_us, inverted_min_latency_us } =
            self;
        for counter in [received, sent, answered, total_latency_us, max_latency_us, inverted_min_latency_us] {
            counter.store(0, Relaxed);
        }
    }
}

/// Why a client or a request was turned away.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Reason {
    TooManyConnections,
    NotServing,
    BadFrame,
    Unauthenticated,
    Limit,
    SlowReader,
}

/// How often each [`Reason`] has applied.
#[derive(Debug, Default)]
pub(crate) struct Refusals([AtomicU64; 6]);

impl Refusals {
    pub(crate) fn count(&self, reason: Reason) {
        self.0[reason as usize].fetch_add(1, Relaxed);
    }

    pub(crate) fn read(&self) -> impl Iterator<Item = (&'static str, u64)> {
        let labels =
            ["too_many_connections", "not_serving", "bad_frame", "unauthenticated", "limit", "slow_reader"];
        labels.into_iter().zip(self.0.iter().map(|count| count.load(Relaxed)))
    }
}

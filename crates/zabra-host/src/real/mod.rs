//! The real host: the operating system, with tokio for tasks, timers and sockets.

#![allow(clippy::disallowed_methods, reason = "this is where they are allowed")]

mod disk;
mod memory;
mod network;
mod threads;

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::sync::Arc;

use futures_util::future::BoxFuture;

use crate::interface::Host;
use crate::interface::clocks::{Clocks, Instant, Sleep};
use crate::interface::entropy::Entropy;
use crate::interface::executor::{Executor, Spawner};

pub(crate) struct OperatingSystem;

impl Host for OperatingSystem {
    fn memory_bytes(&self) -> u64 {
        memory::allowed_bytes()
    }
}

impl Clocks for OperatingSystem {
    fn now(&self) -> Instant {
        Instant(std::time::Instant::now())
    }

    fn wall_clock_ms(&self) -> i64 {
        std::time::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_millis() as i64)
    }

    fn sleep_until(&self, deadline: Instant) -> Sleep {
        // Otherwise work that uses up each of its turns would keep its own deadline from being noticed.
        Box::pin(tokio::task::unconstrained(tokio::time::sleep_until(deadline.0.into())))
    }
}

impl Entropy for OperatingSystem {
    fn fill_secret(&self, bytes: &mut [u8]) -> io::Result<()> {
        getrandom::fill(bytes)
            .map_err(|error| io::Error::other(format!("the system gives no random numbers: {error}")))
    }

    fn random(&self) -> u64 {
        // Each `RandomState` has new keys, which go back to the operating system's generator.
        RandomState::new().hash_one(0)
    }
}

impl Executor for OperatingSystem {
    fn spawn(&self, task: BoxFuture<'static, ()>) {
        tokio::spawn(task);
    }

    fn spawner(&self) -> Spawner {
        let runtime = tokio::runtime::Handle::current();
        Spawner(Arc::new(move |task| drop(runtime.spawn(task))))
    }

    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>) {
        tokio::task::spawn_blocking(work);
    }
}

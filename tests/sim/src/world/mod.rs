//! The simulated host: every machine of a run, in one thread.
//!
//! All state is in thread-locals, because zabra reaches its host from deep inside its own tasks. The machine that a
//! call means is the one whose task is being polled.

pub mod clocks;
pub mod disk;
pub mod executor;
mod files;
pub mod machine;
mod memory;
pub mod network;
pub mod process;
mod system_calls;
mod threads;

use std::cell::RefCell;
use std::io;

use fastrand::Rng;
use zabra_host::Host;
use zabra_host::entropy::Entropy;

thread_local! {
    static RANDOM: RefCell<Rng> = const { RefCell::new(Rng::with_seed(0)) };
}

struct Simulated;

impl Host for Simulated {
    fn memory_bytes(&self) -> u64 {
        16 << 30
    }
}

/// Makes the simulator this thread's host. Everything that happens afterwards follows from `seed`.
pub fn install(seed: u64) {
    RANDOM.set(Rng::with_seed(seed));
    zabra_host::install(&Simulated);
}

/// Draws from the world's own generator, which decides the order of tasks, latencies and what a power cut loses.
fn random<T>(draw: impl FnOnce(&mut Rng) -> T) -> T {
    RANDOM.with_borrow_mut(draw)
}

impl Entropy for Simulated {
    fn fill_secret(&self, bytes: &mut [u8]) -> io::Result<()> {
        random(|random| random.fill(bytes));
        Ok(())
    }

    fn random(&self) -> u64 {
        random(|random| random.u64(..))
    }
}

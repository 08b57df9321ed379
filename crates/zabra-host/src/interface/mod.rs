//! What a host has to provide.

pub(crate) mod clocks;
pub(crate) mod disk;
pub(crate) mod entropy;
pub(crate) mod executor;
pub(crate) mod network;
pub(crate) mod threads;

/// A machine, real or simulated.
pub trait Host:
    clocks::Clocks + entropy::Entropy + executor::Executor + threads::Threads + network::Network + disk::Disk
{
    /// How much memory this process may use.
    fn memory_bytes(&self) -> u64;
}

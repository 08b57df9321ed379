//! Loopback ports that stay ours while the server that uses them is down.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::ops::Range;

/// Below the ephemeral range of Linux and macOS, so no outgoing connection is ever given one of these.
const CANDIDATES: Range<u16> = 21_000..32_000;

/// Consecutive ports, reserved against every thread and process that uses this harness until dropped.
#[derive(Debug)]
pub struct PortBlock {
    first: u16,
    _lock: File,
}

impl PortBlock {
    /// How many ports a block holds.
    pub const LENGTH: u16 = 32;

    /// Reserves the first block that is neither reserved nor listened on.
    pub fn reserve() -> Self {
        let directory =
            std::env::temp_dir().join(format!("zabra-ports-{}", rustix::process::getuid().as_raw()));
        fs::create_dir_all(&directory).expect("create the directory of port locks");
        CANDIDATES
            .step_by(Self::LENGTH.into())
            .find_map(|first| {
                let lock = File::create(directory.join(first.to_string())).expect("open a port lock");
                lock.try_lock().ok()?;
                let is_free = |port: u16| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok();
                (first..first + Self::LENGTH).all(is_free).then_some(Self { first, _lock: lock })
            })
            .expect("a free block of loopback ports")
    }

    /// The loopback address of the block's port number `offset`.
    pub fn address(&self, offset: u16) -> SocketAddr {
        assert!(offset < Self::LENGTH, "a block has only {} ports", Self::LENGTH);
        (Ipv4Addr::LOCALHOST, self.first + offset).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_held_at_once_do_not_overlap() {
        let (one, other) = (PortBlock::reserve(), PortBlock::reserve());
        assert!(one.first.abs_diff(other.first) >= PortBlock::LENGTH);
    }
}

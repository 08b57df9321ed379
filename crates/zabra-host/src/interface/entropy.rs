//! A host's random numbers.

use std::io;

/// A host's source of random numbers.
pub trait Entropy {
    /// Fills `bytes` with bits that nobody can guess.
    fn fill_secret(&self, bytes: &mut [u8]) -> io::Result<()>;

    /// A number that is unlikely to repeat on any machine, and need not be secret.
    fn random(&self) -> u64;
}

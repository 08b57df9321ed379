//! Random numbers.

use std::io;

use crate::host;

/// A host's source of random numbers.
pub trait Entropy {
    /// Fills `bytes` with bits that nobody can guess.
    fn fill_secret(&self, bytes: &mut [u8]) -> io::Result<()>;

    /// A number that is unlikely to repeat on any machine, and need not be secret.
    fn random(&self) -> u64;
}

/// Bytes that nobody can guess.
pub fn secret_bytes<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    host().fill_secret(&mut bytes)?;
    Ok(bytes)
}

/// A number that is unlikely to repeat on any machine. It is not fit to be a secret.
pub fn random() -> u64 {
    host().random()
}

/// As [`random`], but never 0, which the stored formats use for "none".
pub fn random_id() -> u64 {
    random().max(1)
}

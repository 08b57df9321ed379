//! Random numbers.

use std::io;

use crate::current::host;
pub use crate::interface::entropy::Entropy;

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

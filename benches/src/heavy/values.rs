//! What to fill a tree with.

use zabra_harness::Ensemble;
use zabra_harness::request::{create, node};

/// How many small requests a client that fills the tree has in flight.
pub(super) const DEPTH: usize = 1000;

/// A value that does not compress.
pub(super) fn noise(bytes: usize) -> Vec<u8> {
    std::iter::repeat_with(|| fastrand::u64(..).to_le_bytes()).flatten().take(bytes).collect()
}

/// Creates `/large-0` and onwards, each with a value of its own.
pub(super) fn fill(ensemble: &Ensemble, count: usize, value_bytes: usize) {
    let creates = (0..count).map(|number| create(node(&format!("/large-{number}"), noise(value_bytes))));
    ensemble.client(ensemble.leader()).must_all(creates, 2);
}

//! The ensemble's secret, which a run may replace in three phases.

use std::cell::Cell;

pub const OLD: &str = "the secret of a simulated ensemble";
const NEW: &str = "the next secret of a simulated ensemble";

/// For each phase, the secret that a member presents and the one that it also accepts.
pub const PHASES: [(&str, &str); 4] = [(OLD, ""), (OLD, NEW), (NEW, OLD), (NEW, "")];

thread_local! {
    /// The phase that a member is in from its next start.
    pub static PHASE: Cell<usize> = const { Cell::new(0) };
}

/// A secret that every running member accepts.
pub fn for_operators() -> &'static str {
    PHASES[PHASE.get()].0
}

//! What every workload consists of.

use std::time::Duration;

use futures_util::future::LocalBoxFuture;

use crate::history::History;
use crate::session::Session;
use crate::verdict::Verdict;

/// The fewest successes of a kind from which a check may conclude anything.
pub(crate) const ENOUGH: usize = 10;

/// How long a healed ensemble has for a workload's last reads.
pub(crate) const LAST_READ_PATIENCE: Duration = Duration::from_secs(20);

/// What one client does.
pub type Script = for<'a> fn(&'a mut Session<'_>) -> LocalBoxFuture<'a, ()>;

pub struct Workload {
    pub name: &'static str,
    /// Created in this order before the run, each holding 0.
    pub znodes: &'static [&'static str],
    /// Each runs until its session says that the run is over.
    pub clients: &'static [Script],
    /// Runs once all is healed and the clients have stopped.
    pub conclude: Script,
    pub check: fn(&History, &mut Verdict),
}

//! A leader that gets nothing done gives up its seat.
//!
//! Raft replaces only a leader that falls silent. One whose disk hangs, whose entries do not get through, or that
//! reaches too few voters still sends heartbeats, and those keep the others from electing anyone.

use std::sync::Arc;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use zabra_host::time::{Instant, sleep};

use crate::election::failover;
use crate::{Consensus, Role};

/// Time is counted in these, so that a pause of the whole process counts for one.
const TICK: Duration = Duration::from_millis(200);

/// For how many election timeouts a member that has given up its seat lets the others stand first. It may have the
/// longest log, and would win again.
const ABSTENTION_TIMEOUTS: u32 = 4;

/// Each abdication in a row doubles the patience, up to so many times. The next leader may do no better.
const MAX_DOUBLINGS: u32 = 2;

/// Abdications this far apart are not in a row.
const FRESH_START: Duration = Duration::from_secs(60);

/// How far some work has come, and how far it is wanted. Both only grow.
#[derive(Clone, Copy, Debug, Default)]
struct Work {
    done: u64,
    wanted: u64,
}

/// Measures how long the oldest work that was seen undone has been waiting.
#[derive(Clone, Copy, Debug, Default)]
struct Backlog {
    awaited: u64,
    waited: Duration,
}

impl Backlog {
    fn tick(&mut self, Work { done, wanted }: Work) -> Duration {
        if done >= self.awaited {
            *self = Self { awaited: wanted, waited: Duration::ZERO };
        } else {
            self.waited += TICK;
        }
        self.waited
    }
}

pub(crate) async fn run(consensus: Arc<Consensus>) {
    let (mut doublings, mut last_abdication) = (0, Instant::now());
    loop {
        let Ok(term) =
            consensus.view().wait_for(|view| view.role == Role::Leader).await.map(|view| view.term)
        else {
            return;
        };
        let patience = || if last_abdication.elapsed() < FRESH_START { 1 << doublings } else { 1 };
        let Some(cause) = until_stuck(&consensus, term, patience).await else { continue };
        tracing::warn!("giving up the leadership, because {cause}");
        doublings =
            if last_abdication.elapsed() < FRESH_START { MAX_DOUBLINGS.min(doublings + 1) } else { 1 };
        last_abdication = Instant::now();
        consensus.raft.runtime_config().elect(false);
        failover::hand_over(&consensus).await;
        sleep(ABSTENTION_TIMEOUTS * consensus.config.election_timeout).await;
        consensus.raft.runtime_config().elect(true);
        _ = consensus.view().wait_for(|view| view.term != term).await;
    }
}

/// Watches this member's term as leader. Says what is stuck, or `None` if the term ends first.
async fn until_stuck(consensus: &Consensus, term: u64, multiplier: impl Fn() -> u32) -> Option<&'static str> {
    let (mut syncs, mut commits) = (Backlog::default(), Backlog::default());
    let (mut last_acknowledged, mut unacknowledged) = (None, Duration::ZERO);
    loop {
        sleep(TICK).await;
        let view = consensus.view().borrow().clone();
        if view.role != Role::Leader || view.term != term {
            return None;
        }
        let (committed, acknowledged) = {
            let metrics = consensus.raft.data_metrics();
            let metrics = metrics.borrow_watched();
            (
                metrics.local_committed.map_or(0, |id| id.index + 1),
                metrics.last_quorum_acked.map(|time| *time),
            )
        };
        let is_news = std::mem::replace(&mut last_acknowledged, acknowledged) != acknowledged;
        unacknowledged = if is_news { Duration::ZERO } else { unacknowledged + TICK };
        let (synced, written) = consensus.log.bytes_synced_and_written();
        let unsynced = syncs.tick(Work { done: synced, wanted: written });
        let uncommitted = commits.tick(Work { done: committed, wanted: consensus.log.next_index() });

        let patience = |bytes: u64| multiplier() * consensus.config.patience_for(bytes);
        match () {
            // Nobody else could take the seat.
            () if view.membership.voter_ids().count() == 1 => {}
            () if unsynced > patience(written - synced) => return Some("its disk does not sync"),
            () if uncommitted > patience(consensus.log.bytes_from(committed)) => {
                return Some("its entries are not committed");
            }
            () if unacknowledged > patience(0) => return Some("too few voters answer it"),
            () => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backlog_is_as_old_as_its_oldest_work_however_much_else_is_done() {
        for (samples, ticks) in [
            (&[(5, 5), (5, 5), (5, 5)][..], 0),
            (&[(0, 5), (5, 9), (9, 20)], 0),
            (&[(0, 5), (0, 5), (0, 5)], 2),
            (&[(0, 50), (10, 90), (20, 130), (30, 170)], 3),
            (&[(0, 5), (0, 5), (5, 5)], 0),
        ] {
            let mut backlog = Backlog::default();
            samples.iter().for_each(|&(done, wanted)| _ = backlog.tick(Work { done, wanted }));
            assert_eq!(backlog.waited, TICK * ticks, "{samples:?}");
        }
    }
}

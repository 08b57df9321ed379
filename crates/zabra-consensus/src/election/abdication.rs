//! A leader that gets nothing done gives up its seat.
//!
//! Raft replaces only a leader that falls silent. One whose disk hangs, or whose entries do not get through,
//! still sends heartbeats, and those keep the others from electing anyone.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use openraft::async_runtime::WatchReceiver;
use zabra_host::time::{Instant, sleep, timeout};

use crate::election::backlog::{Backlog, TICK, Work};
use crate::election::failover;
use crate::raft::RaftId;
use crate::{Consensus, Role, View};

/// For how many election timeouts a member that has given up its seat lets the others stand first. It may have the
/// longest log, and would win again.
const ABSTENTION_TIMEOUTS: u32 = 4;

/// Each abdication in a row doubles the patience, up to so many times. The next leader may do no better.
const MAX_DOUBLINGS: u32 = 2;

/// Abdications this far apart are not in a row.
const FRESH_START: Duration = Duration::from_secs(60);

pub(crate) async fn run(consensus: Arc<Consensus>) {
    let (mut doublings, mut last_abdication) = (0, Instant::now());
    loop {
        let Ok(term) =
            consensus.view().wait_for(|view| view.role == Role::Leader).await.map(|view| view.term)
        else {
            return;
        };
        if last_abdication.elapsed() > FRESH_START {
            doublings = 0;
        }
        let Some(cause) = until_stuck(&consensus, term, 1 << doublings).await else { continue };
        tracing::warn!("giving up the leadership, because {cause}");
        doublings = MAX_DOUBLINGS.min(doublings + 1);
        last_abdication = Instant::now();
        consensus.raft.runtime_config().elect(false);
        failover::hand_over(&consensus).await;
        sleep(ABSTENTION_TIMEOUTS * consensus.config.election_timeout).await;
        consensus.raft.runtime_config().elect(true);
        _ = consensus.view().wait_for(|view| view.term != term).await;
    }
}

/// Watches this member's term as leader. Says what is stuck, or `None` if the term ends first.
async fn until_stuck(consensus: &Consensus, term: u64, multiplier: u32) -> Option<&'static str> {
    let mut commits = Backlog::default();
    loop {
        sleep(TICK).await;
        let view = consensus.view().borrow().clone();
        if view.role != Role::Leader || view.term != term {
            return None;
        }
        let metrics = consensus.raft.data_metrics().borrow_watched().clone();
        let committed = metrics.local_committed.map_or(0, |id| id.index + 1);
        // Without a quorum there may be nobody to take over. If there is, they are unserved and will see to it.
        if metrics
            .last_quorum_acked
            .is_none_or(|acknowledged| acknowledged.0.elapsed() > consensus.config.patience_for(0))
        {
            commits = Backlog::default();
        }
        let uncommitted = commits.tick(Work { done: committed, wanted: consensus.log.next_index() });
        let (synced, written) = consensus.log.bytes_synced_and_written();
        let patience = |bytes: u64| multiplier * consensus.config.patience_for(bytes);
        let cause = match () {
            () if consensus.disk.wait() > patience(written - synced) => "its disk does not sync",
            () if uncommitted > patience(consensus.log.bytes_from(committed)) => {
                "its entries are not committed"
            }
            () => continue,
        };
        if could_others_do_better(consensus, &view).await && consensus.view().borrow().term == term {
            return Some(cause);
        }
    }
}

/// Whether the other voters may make a majority whose disks keep up. Where all disks are slow, as on shared storage, an
/// election would only turn slow writes into none.
async fn could_others_do_better(consensus: &Consensus, view: &View) -> bool {
    let voters: Vec<RaftId> = view.membership.voter_ids().collect();
    let others = voters.iter().filter(|&&voter| voter != consensus.identity.raft_id);
    let is_slow = async |record| {
        let answer = timeout(consensus.config.election_timeout, consensus.peers.greet(record)).await;
        matches!(answer, Ok(Ok(info)) if info.has_slow_disk)
    };
    let slow = join_all(others.filter_map(|voter| view.membership.get_node(voter)).map(is_slow)).await;
    2 * slow.iter().filter(|&&is_slow| !is_slow).count() > voters.len()
}

//! A leader that gets nothing done gives up its seat.
//!
//! Raft replaces only a leader that falls silent. One whose disk hangs, or whose entries do not get through,
//! still sends heartbeats, and those keep the others from electing anyone.

use std::sync::Arc;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use zabra_host::time::{Instant, sleep};

use crate::Role;
use crate::election::{failover, succession};
use crate::health::backlog::{Backlog, TICK, Work};
use crate::health::disk::DiskWatch;
use crate::raft::node::RaftNode;
use crate::transport::peers::Peers;

/// For how many election timeouts a member that has given up its seat lets the others stand first. It may have the
/// longest log, and would win again.
const ABSTENTION_TIMEOUTS: u32 = 4;

/// Each abdication in a row doubles the patience, up to so many times. The next leader may do no better.
const MAX_DOUBLINGS: u32 = 2;

/// Abdications this far apart are not in a row.
const FRESH_START: Duration = Duration::from_secs(60);

pub(crate) async fn run(node: Arc<RaftNode>, peers: Arc<Peers>, disk: Arc<DiskWatch>) {
    let mut doublings = 0;
    let mut last_abdication = Instant::now();
    loop {
        let term = node.view_where(|view| view.role == Role::Leader).await.term;
        if last_abdication.elapsed() > FRESH_START {
            doublings = 0;
        }
        let Some(cause) = until_stuck(&node, &peers, &disk, term, 1 << doublings).await else { continue };
        tracing::warn!("giving up the leadership, because {cause}");
        doublings = MAX_DOUBLINGS.min(doublings + 1);
        last_abdication = Instant::now();
        node.raft.runtime_config().elect(false);
        failover::hand_over(&node).await;
        sleep(ABSTENTION_TIMEOUTS * node.config.election_timeout).await;
        node.raft.runtime_config().elect(true);
        node.view_where(|view| view.term != term).await;
    }
}

/// Watches this member's term as leader. Says what is stuck, or `None` if the term ends first.
async fn until_stuck(
    node: &RaftNode,
    peers: &Peers,
    disk: &DiskWatch,
    term: u64,
    multiplier: u32,
) -> Option<&'static str> {
    let mut commits = Backlog::default();
    loop {
        sleep(TICK).await;
        let view = node.view();
        if view.role != Role::Leader || view.term != term {
            return None;
        }
        let metrics = node.raft.data_metrics().borrow_watched().clone();
        let committed = metrics.local_committed.map_or(0, |id| id.index + 1);
        // Without a quorum there may be nobody to take over. If there is, they are unserved and will see to it.
        if metrics
            .last_quorum_acked
            .is_none_or(|acknowledged| acknowledged.0.elapsed() > node.config.patience_for(0))
        {
            commits = Backlog::default();
        }
        let uncommitted = commits.tick(Work { done: committed, wanted: node.log.next_index() });
        let (synced, written) = node.log.bytes_synced_and_written();
        let patience = |bytes: u64| multiplier * node.config.patience_for(bytes);
        let cause = match () {
            () if disk.wait() > patience(written - synced) => "its disk does not sync",
            () if uncommitted > patience(node.log.bytes_from(committed)) => "its entries are not committed",
            () => continue,
        };
        if succession::may_be_quick(node, peers).await && node.view().term == term {
            return Some(cause);
        }
    }
}

//! A follower that its leader does not serve calls elections. They open with a pre-vote, which takes an unserved majority.

use std::sync::Arc;
use std::time::Duration;

use zabra_host::entropy::random;
use zabra_host::time::{Instant, sleep_until};

use crate::election::loyalty::{self, Loyalty};
use crate::health::backlog::TICK;
use crate::health::disk::DiskWatch;
use crate::health::read_barrier::ReadBarrier;
use crate::raft::node::RaftNode;
use crate::{ProposalQueue, Role};

/// An idle member has its leader confirm it at least this often.
const RENEWAL_ALLOWANCE: Duration = Duration::from_millis(600);

/// What a follower judges its leader by.
pub(crate) struct Discontent {
    pub(crate) node: Arc<RaftNode>,
    pub(crate) barrier: Arc<ReadBarrier>,
    pub(crate) proposals: Arc<ProposalQueue>,
    pub(crate) disk: Arc<DiskWatch>,
    pub(crate) loyalty: Arc<Loyalty>,
}

impl Discontent {
    pub(crate) async fn run(self) {
        let Self { node, barrier, proposals, disk, loyalty } = &self;
        let mut term = 0;
        let mut committed = None;
        let mut excused_until = Instant::now();
        loop {
            // Members that were let down at the same moment must not all stand at the same moment.
            let due = Instant::now() + TICK / 2 + TICK / 100 * (random() % 100) as u32;
            sleep_until(due).await;
            let view = node.view();
            let is_new_term = std::mem::replace(&mut term, view.term) != view.term;
            // Neither a pause of this member nor its own slowness is the leader's fault.
            let was_paused = due.elapsed() > TICK;
            let due_applied = std::mem::replace(&mut committed, node.log.committed());
            let is_behind = due_applied.is_some_and(|id| id.index >= node.applied_end());
            let is_at_fault = was_paused || is_behind || disk.is_slow();
            if is_new_term || is_at_fault || view.role != Role::Follower || view.leader.is_none() {
                excused_until = Instant::now();
            }
            let (stalled_since, own_bytes) = proposals.backlog();
            let contact = barrier.contact();
            let last_renewal = contact.confirmed_at.unwrap_or(node.started_at);
            let waiting_since = stalled_since.map_or(last_renewal, |since| since.min(last_renewal));
            let patience =
                RENEWAL_ALLOWANCE + node.config.patience_for(own_bytes + contact.leaders_backlog_bytes);
            let is_unserved = waiting_since.max(excused_until).elapsed() > patience;
            if !loyalty.set_unserved(is_unserved) && is_unserved {
                tracing::warn!("the leader does not serve this member, which will help to elect another");
            }
            if is_unserved {
                loyalty::end_lease(node).await;
                _ = node.raft.trigger().elect(true).await;
            }
        }
    }
}

//! The leader's care of an ensemble that chooses its own voters. It watches the members and edits their records as
//! `seats.rs` decides, and `reconcile.rs` then moves the voters to match.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use zabra_host::time::sleep;

use crate::health::read_barrier::ReadBarrier;
use crate::membership::rules::{differences, records_of};
use crate::membership::seats::{self, Standing};
use crate::raft::node::{RaftNode, is_caught_up, is_heard};
use crate::{Role, VoterPolicy};

/// Time is counted in ticks, so that a leader which has stood still does not take that for the others' silence.
const TICK: Duration = Duration::from_millis(250);

pub(crate) async fn run(node: Arc<RaftNode>, barrier: Arc<ReadBarrier>, policy: VoterPolicy) {
    let mut standings: HashMap<u64, Standing> = HashMap::new();
    loop {
        sleep(TICK).await;
        if node.view().role != Role::Leader || !barrier.is_in_touch() {
            standings.clear();
            node.view_where(|view| view.role == Role::Leader).await;
            continue;
        }
        let metrics = node.raft.metrics().borrow_watched().clone();
        let before = records_of(metrics.membership_config.membership());
        standings.retain(|id, _| before.contains_key(id));
        let count = |so_far: Option<Duration>, is_well: bool| {
            (!is_well).then(|| so_far.map_or(Duration::ZERO, |so_far| so_far + TICK))
        };
        for (&id, &(raft_id, _)) in &before {
            let standing = standings.entry(id).or_default();
            standing.unfit_for = count(standing.unfit_for, is_caught_up(&metrics, raft_id));
            standing.silent_for = count(standing.silent_for, is_heard(&metrics, raft_id));
        }

        let mut after = before.clone();
        seats::assign(&mut after, policy, node.identity.member_id, |id| standings[&id]);
        let edits = differences(&before, &after);
        if edits.is_empty() || node.set_records(&metrics.membership_config, edits.clone()).await.is_err() {
            continue;
        }
        for record in edits.values() {
            match record.observer {
                _ if record.leaving => tracing::info!("forgetting member {}, which is long gone", record.id),
                true => tracing::info!("taking the vote from member {}", record.id),
                false => tracing::info!("giving a vote to member {}", record.id),
            }
        }
    }
}

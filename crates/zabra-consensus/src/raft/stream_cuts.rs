//! Ends the leader's streams of entries to some members. Raft purges no entry that is on its way to anyone, so a member
//! that takes none would otherwise keep the whole log.

use std::collections::BTreeMap;

use tokio::sync::watch;

use crate::raft::types::RaftId;

/// How often the streams to each member have been cut.
#[derive(Default)]
pub(crate) struct StreamCuts(watch::Sender<BTreeMap<RaftId, u64>>);

impl StreamCuts {
    pub(crate) fn cut(&self, raft_id: RaftId) {
        self.0.send_modify(|cuts| *cuts.entry(raft_id).or_default() += 1);
    }

    /// Ends when the streams to `raft_id` are next cut.
    pub(crate) fn next(&self, raft_id: RaftId) -> impl Future<Output = ()> + Send + use<> {
        let mut cuts = self.0.subscribe();
        let before = cuts.borrow().get(&raft_id).copied();
        async move { _ = cuts.wait_for(|cuts| cuts.get(&raft_id).copied() != before).await }
    }
}

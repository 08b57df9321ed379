//! Recent digests of the state, by which members check that they have not diverged.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use zabra_host::time::Instant;
use zabra_proto::DigestAt;

/// One is kept for each entry, and this many are enough for two busy members to have an index in common.
const KEPT: usize = 4096;

/// How long a member keeps its clients while a dispute is open. Their sessions are not renewed meanwhile.
const PATIENCE: Duration = Duration::from_millis(500);

/// Another member has a different digest than this one, and it is not known yet which of them is right.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Dispute {
    /// The log index at which they differ.
    pub(crate) index: u64,
    pub(crate) since: Instant,
}

#[derive(Default)]
pub(crate) struct Digests {
    recent: Mutex<VecDeque<DigestAt>>,
    pub(crate) dispute: watch::Sender<Option<Dispute>>,
    pub(crate) mismatches: AtomicU64,
}

impl Digests {
    pub(crate) fn record(&self, digest: DigestAt) {
        let mut digests = self.recent.lock();
        if digests.len() == KEPT {
            digests.pop_front();
        }
        digests.push_back(digest);
    }

    pub(crate) fn all(&self) -> Vec<DigestAt> {
        self.recent.lock().iter().copied().collect()
    }

    pub(crate) fn latest(&self) -> Option<DigestAt> {
        self.recent.lock().back().copied()
    }

    /// Compares with another member's digest, and opens a dispute if they differ.
    pub(crate) fn compare(&self, theirs: DigestAt) {
        let ours = {
            let digests = self.recent.lock();
            digests.binary_search_by_key(&theirs.index, |it| it.index).ok().map(|at| digests[at])
        };
        if ours.is_none_or(|ours| ours == theirs) {
            return;
        }
        let dispute = Dispute { index: theirs.index, since: Instant::now() };
        if self.dispute.send_if_modified(|open| open.is_none() && open.replace(dispute).is_none()) {
            self.mismatches.fetch_add(1, Ordering::Relaxed);
        }
    }

    /// Why this member must not serve, if a dispute has been open for too long.
    pub(crate) fn objection(&self) -> Option<String> {
        let dispute = self.dispute.borrow().filter(|dispute| dispute.since.elapsed() > PATIENCE)?;
        Some(format!(
            "its tree differs from another member's at log index {}, and too few voters answer to tell which is right",
            dispute.index
        ))
    }

    /// Waits until no dispute is open.
    pub(crate) async fn undisputed(&self) {
        _ = self.dispute.subscribe().wait_for(Option::is_none).await;
    }
}

/// The digest that `digests` have for a log index.
pub(crate) fn digest_at(digests: &[DigestAt], index: u64) -> Option<u64> {
    digests.binary_search_by_key(&index, |it| it.index).ok().map(|at| digests[at].digest)
}

/// Whether two members had the same digest at the last index that both have one for.
pub(crate) fn agreement(ours: &[DigestAt], theirs: &[DigestAt]) -> Option<bool> {
    theirs.iter().rev().find_map(|their| Some(digest_at(ours, their.index)? == their.digest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn digests_are_compared_only_at_the_same_index() {
        let digests = |pairs: &[(u64, u64)]| {
            pairs.iter().map(|&(index, digest)| DigestAt { index, digest }).collect::<Vec<_>>()
        };
        let ours = digests(&[(1, 10), (3, 30), (5, 50)]);
        assert_eq!(agreement(&ours, &digests(&[(3, 30), (4, 40)])), Some(true));
        assert_eq!(agreement(&ours, &digests(&[(1, 10), (5, 51)])), Some(false));
        assert_eq!(agreement(&ours, &digests(&[(2, 10), (6, 50)])), None);
    }
}

//! Recent digests of the state, by which members check that they have not diverged.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use zabra_proto::Mark;

/// Enough for two busy members to have an index in common.
const KEPT: usize = 512;

#[derive(Default)]
pub(crate) struct Digests {
    marks: Mutex<VecDeque<Mark>>,
    pub(crate) mismatches: AtomicU64,
}

impl Digests {
    pub(crate) fn record(&self, mark: Mark) {
        let mut marks = self.marks.lock();
        if marks.len() == KEPT {
            marks.pop_front();
        }
        marks.push_back(mark);
    }

    pub(crate) fn all(&self) -> Vec<Mark> {
        self.marks.lock().iter().copied().collect()
    }

    pub(crate) fn latest(&self) -> Option<Mark> {
        self.marks.lock().back().copied()
    }

    /// Compares with the leader's digest. Which of the two is wrong cannot be told here, so it is reported.
    pub(crate) fn check(&self, leaders: Mark) {
        let differs = agreement(self.marks.lock().make_contiguous(), &[leaders]) == Some(false);
        if differs && self.mismatches.fetch_add(1, Ordering::Relaxed) == 0 {
            tracing::error!("this member's tree differs from the leader's at log index {}", leaders.index);
        }
    }
}

/// Whether two members had the same digest at the last index that both have one for.
pub(crate) fn agreement(ours: &[Mark], theirs: &[Mark]) -> Option<bool> {
    theirs.iter().rev().find_map(|mark| {
        let at = ours.binary_search_by_key(&mark.index, |ours| ours.index).ok()?;
        Some(ours[at].digest == mark.digest)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn digests_are_compared_only_at_the_same_index() {
        let marks = |pairs: &[(u64, u64)]| {
            pairs.iter().map(|&(index, digest)| Mark { index, digest }).collect::<Vec<_>>()
        };
        let ours = marks(&[(1, 10), (3, 30), (5, 50)]);
        assert_eq!(agreement(&ours, &marks(&[(3, 30), (4, 40)])), Some(true));
        assert_eq!(agreement(&ours, &marks(&[(1, 10), (5, 51)])), Some(false));
        assert_eq!(agreement(&ours, &marks(&[(2, 10), (6, 50)])), None);
    }
}

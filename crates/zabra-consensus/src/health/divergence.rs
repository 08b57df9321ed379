//! Settles which of two members is wrong when their digests differ.
//!
//! Either may be, the leader too, so each asks the voters. A digest that a majority of them share is the ensemble's,
//! and a member with another one gives up its data. While there is no such majority, neither member serves.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use zabra_host::time::sleep;
use zabra_proto::DigestAt;

use crate::Failure;
use crate::health::status::Reporter;
use crate::raft::digests::{Dispute, digest_at};
use crate::raft::node::RaftNode;

const RETRY_DELAY: Duration = Duration::from_millis(50);

/// Whether `own` is right at the last index, from `first_index` on, for which a majority of `voter_count` voters
/// have the same digest. `voters` has the digests of those that answered.
fn verdict(own: &[DigestAt], voters: &[Vec<DigestAt>], voter_count: usize, first_index: u64) -> Option<bool> {
    own.iter().rev().take_while(|own| own.index >= first_index).find_map(|own| {
        let digests: Vec<u64> = voters.iter().filter_map(|theirs| digest_at(theirs, own.index)).collect();
        let has_majority =
            |digest: &&u64| digests.iter().filter(|other| other == digest).count() > voter_count / 2;
        digests.iter().find(has_majority).map(|&digest| digest == own.digest)
    })
}

/// Asks the voters, and stops at the first answer that decides.
async fn ask_the_voters(node: &RaftNode, reporter: &Reporter, first_index: u64) -> Option<bool> {
    let membership = node.view().membership;
    let voters = membership.get_joint_config().last()?;
    let ask = async |voter| {
        let report = reporter.report_of(membership.get_node(voter)?).await.ok()?;
        (report.raft_id == *voter).then_some(report.digests)
    };
    let mut reports: FuturesUnordered<_> = voters.iter().map(ask).collect();
    let mut answered = Vec::new();
    while let Some(digests) = reports.next().await {
        answered.extend(digests);
        let verdict = verdict(&node.signals.digests.all(), &answered, voters.len(), first_index);
        if verdict.is_some() {
            return verdict;
        }
    }
    None
}

/// Settles each dispute as it opens. It ends when this member has lost one.
pub(crate) async fn run(node: Arc<RaftNode>, reporter: Arc<Reporter>) {
    let mut disputes = node.signals.digests.dispute.subscribe();
    loop {
        let dispute = disputes.wait_for(Option::is_some).await.ok().and_then(|dispute| *dispute);
        let Some(Dispute { index, .. }) = dispute else { return };
        match ask_the_voters(&node, &reporter, index).await {
            Some(true) => drop(node.signals.digests.dispute.send_replace(None)),
            Some(false) => {
                let cause = format!("its tree differs from that of most voters at log index {index}");
                node.signals.alarm.raise(Failure::Distrusted(cause));
                return;
            }
            None => sleep(RETRY_DELAY).await,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_majority_at_the_disputed_index_or_later_decides() {
        let indexed =
            |digests: &[u64]| (1..).zip(digests).map(|(index, &digest)| DigestAt { index, digest }).collect();
        let (right, wrong, behind): (&[u64], &[u64], &[u64]) = (&[1, 2, 3], &[1, 8, 9], &[1]);
        for (own, voters, expected) in [
            (wrong, &[wrong, right, right][..], Some(false)),
            (right, &[wrong, right, right], Some(true)),
            (right, &[wrong, right, &[1, 2]], Some(true)),
            (right, &[wrong, right], None),
            (wrong, &[wrong, right, behind], None),
            (right, &[wrong, right, &[1, 5, 6]], None),
        ] {
            let own_digests: Vec<DigestAt> = indexed(own);
            let answered: Vec<Vec<DigestAt>> = voters.iter().map(|digests| indexed(digests)).collect();
            assert_eq!(verdict(&own_digests, &answered, 3, 2), expected, "{own:?} among {voters:?}");
        }
    }
}

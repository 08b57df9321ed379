//! The epoch of an ensemble that starts from old data, which must lie above every zxid of the ensembles before it.
//!
//! Those ensembles may have left no trace, so the epoch is taken from the clock: one epoch for each second. The
//! founder waits until that second is over, and the ensemble keeps the epoch through its elections. No ensemble is
//! therefore ever ahead of the clock, and the next one that is founded gets a higher epoch.

use std::time::Duration;

/// The time of epoch 0. It lies 1,024 s before 2025, where version 1 put it, and epochs then last until 2093.
const ORIGIN_MS: i64 = (1_735_689_600 - 1024) * 1000;

/// A clock that shows a later epoch than this is wrong, and would leave the zxids no room.
const LAST_EPOCH: i64 = i32::MAX as i64 - (1 << 24);

/// How far apart correct clocks may be.
const SKEW_MS: i64 = 1000;

/// Data that is at most this many epochs ahead of the clock is waited for.
const LONGEST_LEAD: i64 = 10;

/// Where the clock is of no use: room for elections that the surviving data has not seen.
const BLIND_MARGIN: i64 = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Choice {
    pub(crate) epoch: i64,
    /// How long it is until every correct clock has passed the epoch.
    pub(crate) wait: Duration,
}

/// By how much an ensemble runs ahead of the clock, if its data is `lead` epochs ahead. A later restore of the same data,
/// or of this ensemble's, has a slightly smaller lead and comes to the same offset, so the clock still orders them, until the lead
/// has shrunk past a power of two. No rule can do that for ever, and also come back to the clock.
fn offset_above(lead: i64) -> i64 {
    (lead.max(2 * BLIND_MARGIN) as u64).next_power_of_two() as i64
}

/// Chooses from the voters' clocks and the highest zxid in any surviving data. The middle clock counts, so a
/// minority of wrong ones changes nothing.
pub(crate) fn choose(mut clocks_ms: Vec<i64>, highest_zxid: i64) -> Choice {
    clocks_ms.sort_unstable();
    let middle_ms =
        clocks_ms.get(clocks_ms.len() / 2).map_or(0, |clock_ms| clock_ms.saturating_sub(ORIGIN_MS));
    let by_clock = middle_ms / 1000;
    let by_data = (highest_zxid >> 32) + 1;
    let lead = by_data - by_clock;
    let epoch = if lead > LONGEST_LEAD { by_clock + offset_above(lead) } else { by_clock.max(by_data) };
    if by_clock < 0 || epoch > LAST_EPOCH {
        tracing::warn!("the voters' clocks are wrong, so another restore of this data could repeat zxids");
        return Choice { epoch: by_data + BLIND_MARGIN, wait: Duration::ZERO };
    }
    if lead > LONGEST_LEAD {
        tracing::warn!(
            "the data is {lead} s ahead of the voters' clocks, so a restore of older data would lower zxids; check the clocks"
        );
    }
    let last_awaited = if lead > LONGEST_LEAD { by_clock } else { epoch };
    let wait_ms = (last_awaited + 1) * 1000 + SKEW_MS - middle_ms;
    Choice { epoch, wait: Duration::from_millis(wait_ms.unsigned_abs()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A quarter of a second into the epoch 5,000,000.
    const NOW_MS: i64 = ORIGIN_MS + 5_000_000_250;

    #[test]
    fn the_epoch_follows_the_majority_of_clocks_and_the_data() {
        let minute = 60_000;
        for (offsets_ms, data_epoch, epoch, wait_ms) in [
            (&[0, 0, 0][..], 7, 5_000_000, 1750),
            (&[minute, 0, 0], 7, 5_000_000, 1750),
            (&[0, -NOW_MS, 0], 7, 5_000_000, 1750),
            (&[0, minute, minute, 0, 0], 7, 5_000_000, 1750),
            (&[0, 0, 0], 4_999_999, 5_000_000, 1750),
            (&[0, 0, 0], 5_000_002, 5_000_003, 4750),
            (&[0, 0, 0], 6_000_000, 5_000_000 + (1 << 20), 1750),
            (&[-NOW_MS], 7, 1032, 0),
            (&[i64::MAX - NOW_MS], 7, 1032, 0),
        ] {
            let clocks_ms = offsets_ms.iter().map(|offset_ms| NOW_MS + offset_ms).collect();
            let expected = Choice { epoch, wait: Duration::from_millis(wait_ms) };
            assert_eq!(
                choose(clocks_ms, data_epoch << 32 | 9),
                expected,
                "{offsets_ms:?}, epoch {data_epoch}"
            );
        }
    }

    #[test]
    fn epochs_grow_over_any_mixture_of_old_backups_and_recoveries() {
        // The second backup is from an ensemble that a wrong clock had put a month ahead.
        [7, 5_000_000 + 30 * 86_400].into_iter().for_each(restore_and_recover_again_and_again);
    }

    fn restore_and_recover_again_and_again(backup_epoch: i64) {
        let mut now_ms = NOW_MS;
        let mut last = 0;
        for round in 0..1000 {
            let data_epoch = if round % 3 == 0 { backup_epoch } else { last };
            let wrong_ms = now_ms + (round % 7 - 3) * 60_000;
            let Choice { epoch, wait } = choose(vec![wrong_ms, now_ms, now_ms + SKEW_MS], data_epoch << 32);
            assert!(epoch > last, "round {round}");
            now_ms += wait.as_millis() as i64;
            last = epoch;
        }
    }
}

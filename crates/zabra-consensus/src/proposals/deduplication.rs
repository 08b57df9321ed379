//! Lets through each member's batches once and in order, however often they reach the log.

use std::cmp::Ordering;

use zabra_proto::BatchNumber;

/// Whether `batch` is the one that follows `last` from the same member. A repeat has been applied already. One that
/// comes after a gap will come again, because its member re-sends whatever it has not seen applied.
pub(crate) fn is_next(last: BatchNumber, batch: BatchNumber) -> bool {
    match batch.incarnation.cmp(&last.incarnation) {
        Ordering::Less => false,
        Ordering::Equal => batch.sequence == last.sequence + 1,
        Ordering::Greater => batch.sequence == 1,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_next_batch_or_the_first_of_a_later_start_passes() {
        let last = BatchNumber { incarnation: 3, sequence: 7 };
        for (incarnation, sequence, expected) in [
            (3, 8, true),
            (3, 7, false),
            (3, 9, false),
            (4, 1, true),
            (9, 1, true),
            (4, 2, false),
            (2, 8, false),
        ] {
            assert_eq!(
                is_next(last, BatchNumber { incarnation, sequence }),
                expected,
                "{incarnation}.{sequence}"
            );
        }
    }
}

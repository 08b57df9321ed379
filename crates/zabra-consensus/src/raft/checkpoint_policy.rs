//! When a checkpoint is due, and when it is written anew to give room back.

use crate::Summary;

/// The least log between checkpoints, by default.
pub(crate) const MIN_CHECKPOINT_BYTES: u64 = 32 << 20;

/// The least log between checkpoints while the disk is nearly full. Only a checkpoint lets the log be purged.
const SCARCE_CHECKPOINT_BYTES: u64 = 1 << 20;

/// It is also due once it would write this much, since small writes can change many pages.
const SCARCE_CHANGED_BYTES: u64 = 16 << 20;

/// No more entries are taken meanwhile once the log that waits for the next checkpoint to begin has both this length and
/// this share of the room that is left.
const SCARCE_BACKLOG_BYTES: u64 = 8 << 20;
const SCARCE_BACKLOG_SHARE: u64 = 6;

/// The checkpoint's files stay within so many times the tree. A rebuild needs room for the tree once more.
const MAX_SIZE_FACTOR: u64 = 3;

/// What decides on the next checkpoint.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Situation {
    /// The log between checkpoints, if the operator has set it.
    pub(crate) configured_bytes: Option<u64>,
    pub(crate) bytes_since_checkpoint: u64,
    pub(crate) summary: Summary,
    /// Roughly what the checkpoint that is under way adds to the files.
    pub(crate) bytes_being_written: u64,
    /// What the disk had free when that checkpoint began.
    pub(crate) free_bytes_before: Option<u64>,
    /// How large the checkpoint's files are.
    pub(crate) disk_bytes: u64,
    pub(crate) last_rebuild: Rebuild,
    /// What the checkpoint's disk has free, once that is known.
    pub(crate) free_bytes: Option<u64>,
    pub(crate) is_disk_nearly_full: bool,
}

/// How large the tree was at a rebuild, and how large the files were after it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Rebuild {
    pub(crate) stored_bytes: u64,
    pub(crate) disk_bytes: u64,
}

impl Situation {
    pub(crate) fn is_due(&self) -> bool {
        // A checkpoint that would write more than twice the log it replaces can wait.
        let usual = self.configured_bytes.unwrap_or(MIN_CHECKPOINT_BYTES.max(self.summary.changed_bytes / 2));
        let log_bytes = match self.is_disk_nearly_full {
            true if self.summary.changed_bytes > SCARCE_CHANGED_BYTES => 1,
            true => usual.min(SCARCE_CHECKPOINT_BYTES),
            false => usual,
        };
        self.bytes_since_checkpoint >= log_bytes
            || (self.bytes_since_checkpoint > 0 && self.is_rebuilt_at(self.disk_bytes))
    }

    /// Roughly what the next checkpoint would write. The share of changed pages alone would miss a few large values.
    pub(crate) fn unwritten_bytes(&self) -> u64 {
        self.summary.changed_bytes.max(self.bytes_since_checkpoint.min(self.summary.stored_bytes))
    }

    /// Whether the log would fill the disk if it went on growing until the checkpoints have caught up.
    pub(crate) fn is_outrunning_checkpoints(&self) -> bool {
        let free_bytes = self.free_bytes.unwrap_or(0);
        let room = free_bytes.saturating_sub(self.yet_to_be_written(free_bytes));
        self.is_disk_nearly_full
            && self.bytes_since_checkpoint > SCARCE_BACKLOG_BYTES.max(room / SCARCE_BACKLOG_SHARE)
    }

    /// What the checkpoint that is under way has not taken yet from a disk that now has `free_bytes`.
    pub(crate) fn yet_to_be_written(&self, free_bytes: u64) -> u64 {
        let used = self.free_bytes_before.unwrap_or(free_bytes).saturating_sub(free_bytes);
        self.bytes_being_written.saturating_sub(used.saturating_sub(self.bytes_since_checkpoint))
    }

    /// Whether the next checkpoint is a rebuild.
    pub(crate) fn calls_for_rebuild(&self) -> bool {
        self.is_rebuilt_at(self.disk_bytes + self.summary.changed_bytes)
    }

    fn is_rebuilt_at(&self, disk_bytes: u64) -> bool {
        let Summary { stored_bytes, .. } = self.summary;
        let least =
            2 * self.configured_bytes.map_or(MIN_CHECKPOINT_BYTES, |bytes| bytes.min(MIN_CHECKPOINT_BYTES));
        // Until the tree has shrunk, another rebuild would leave about as much as the last one did.
        let has_shrunk = stored_bytes < self.last_rebuild.stored_bytes / 2;
        let irreducible = if has_shrunk { 0 } else { self.last_rebuild.disk_bytes };
        let allowed = least.max(MAX_SIZE_FACTOR * stored_bytes).max(irreducible * 3 / 2);
        disk_bytes > allowed && self.free_bytes.is_none_or(|free| free > 2 * stored_bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_checkpoint_is_rebuilt_when_it_outgrows_the_tree_and_there_is_room_to() {
        // In MiB: the tree, its changes, the files, the files after a rebuild at a tree of 2 MiB, and the free room.
        for (figures, is_due, is_rebuild) in [
            ([0, 0, 60, 0, 999], false, false),
            ([0, 0, 380, 0, 999], true, true),
            ([100, 10, 250, 0, 999], false, false),
            ([100, 60, 250, 0, 999], false, true),
            ([100, 0, 400, 0, 150], false, false),
            ([1, 0, 90, 80, 999], false, false),
            ([0, 0, 90, 80, 999], true, true),
        ] {
            let [stored_bytes, changed_bytes, disk_bytes, rebuilt_bytes, free] =
                figures.map(|mib: u64| mib << 20);
            let situation = Situation {
                bytes_since_checkpoint: 1,
                summary: Summary { stored_bytes, changed_bytes, ..Summary::default() },
                disk_bytes,
                last_rebuild: Rebuild { stored_bytes: 2 << 20, disk_bytes: rebuilt_bytes },
                free_bytes: Some(free),
                ..Situation::default()
            };
            assert_eq!(
                (situation.is_due(), situation.calls_for_rebuild()),
                (is_due, is_rebuild),
                "{figures:?}"
            );
        }
    }

    #[test]
    fn a_checkpoint_under_way_is_not_counted_beside_the_room_that_it_has_taken() {
        let writing = Situation {
            bytes_being_written: 600,
            free_bytes_before: Some(1200),
            bytes_since_checkpoint: 50,
            ..Situation::default()
        };
        assert_eq!([1150, 850, 500].map(|free_bytes| writing.yet_to_be_written(free_bytes)), [600, 300, 0]);
    }
}

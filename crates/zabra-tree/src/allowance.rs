//! How much the operations that touch many znodes may do in one transaction.

use zabra_types::Code;

/// The most znodes that `create_all` and `delete_tree` may touch in one transaction.
pub const SUBTREE_WRITE_ZNODES: usize = 100_000;

/// The most bytes in the paths of those.
const MAX_PATH_BYTES: usize = 16 << 20;

/// What is left of those limits.
pub(crate) struct Allowance {
    znodes: usize,
    path_bytes: usize,
}

impl Default for Allowance {
    fn default() -> Self {
        Self { znodes: SUBTREE_WRITE_ZNODES, path_bytes: MAX_PATH_BYTES }
    }
}

impl Allowance {
    pub(crate) fn spend(&mut self, path_bytes: usize) -> Result<(), Code> {
        let left = self.znodes.checked_sub(1).zip(self.path_bytes.checked_sub(path_bytes));
        (self.znodes, self.path_bytes) = left.ok_or(Code::QuotaExceeded)?;
        Ok(())
    }
}

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Why stored data cannot be read or written.
#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    /// The operating system refused.
    #[error("{}: {cause}", path.display())]
    Io {
        /// The file or directory.
        path: PathBuf,
        /// The refusal.
        cause: Arc<io::Error>,
    },
    /// A file does not hold what was written to it.
    #[error("{} is damaged: {detail}", path.display())]
    Damaged {
        /// The file or directory.
        path: PathBuf,
        /// The check that failed.
        detail: String,
    },
    /// A newer release wrote the file.
    #[error("{} has format version {version}, and this release reads up to {latest}; upgrade this member", path.display())]
    TooNew {
        /// The file.
        path: PathBuf,
        /// Its version.
        version: u32,
        /// The highest that this release reads.
        latest: u32,
    },
    /// The file is intact, but holds something that only a newer release can have written.
    #[error("{}: {subject} is of a kind that this release does not know; upgrade this member", path.display())]
    UnknownKind {
        /// The file.
        path: PathBuf,
        /// What it holds.
        subject: &'static str,
    },
    /// A new ensemble cannot start where a member's data is.
    #[error("{} holds a member's data; move it away first", .0.display())]
    NotBlank(PathBuf),
    /// There is nothing to work from.
    #[error("{} holds no data", .0.display())]
    Blank(PathBuf),
    /// The node is stopping and gave the work up.
    #[error("the node is stopping")]
    Stopping,
    /// Another node has the directory open.
    #[error("{} is in use by another zabra node", .0.display())]
    Locked(PathBuf),
    /// The directory was made for a different member.
    #[error("{} belongs to member {found}, not to member {expected}", path.display())]
    WrongMember {
        /// The directory.
        path: PathBuf,
        /// The member it was made for.
        found: u64,
        /// The member that tried to open it.
        expected: u64,
    },
}

impl StoreError {
    /// `path` failed the check that `detail` describes.
    pub fn damaged(path: &Path, detail: impl ToString) -> Self {
        Self::Damaged { path: path.to_owned(), detail: detail.to_string() }
    }
}

/// Names the file that an I/O error is about.
pub(crate) trait At<T> {
    fn at(self, path: &Path) -> Result<T, StoreError>;
}

impl<T> At<T> for io::Result<T> {
    fn at(self, path: &Path) -> Result<T, StoreError> {
        self.map_err(|cause| StoreError::Io { path: path.to_owned(), cause: Arc::new(cause) })
    }
}

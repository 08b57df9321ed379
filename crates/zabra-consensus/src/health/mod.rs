//! What a member knows of its own state and of the others.

pub(crate) mod backlog;
pub(crate) mod disk;
pub(crate) mod disk_space;
pub(crate) mod divergence;
pub(crate) mod progress;
pub(crate) mod read_barrier;
pub(crate) mod rollback;
pub(crate) mod status;
pub(crate) mod summary;

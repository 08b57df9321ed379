//! What a member knows of its own state and of the others.

pub(crate) mod digests;
pub(crate) mod divergence;
pub(crate) mod rollback;
pub(crate) mod status;
pub(crate) mod view;

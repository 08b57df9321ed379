//! How long a session lives, as the member that has its connection sees it and as the leader does. Both are told the time.

pub(crate) mod deadlines;
pub(crate) mod lease;

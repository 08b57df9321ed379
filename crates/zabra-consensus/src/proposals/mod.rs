//! A member's writes on their way into the log: their queue, their pace, and the check that each applies once.

pub(crate) mod deduplication;
pub(crate) mod flow_control;
pub(crate) mod queue;

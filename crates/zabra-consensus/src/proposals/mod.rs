//! How a member's writes reach the leader's log.

pub(crate) mod flow_control;
pub(crate) mod forwarding;
pub(crate) mod queue;

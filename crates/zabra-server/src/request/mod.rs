//! A connection's requests, from their arrival to their replies.

pub(crate) mod call;
pub(crate) mod local_requests;
pub(crate) mod pipeline;
pub(crate) mod prepare;
pub(crate) mod queue_ticket;
pub(crate) mod reply_sink;

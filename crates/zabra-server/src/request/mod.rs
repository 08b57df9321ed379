//! A connection's requests, from their arrival to their replies.

pub(crate) mod call;
pub(crate) mod context;
pub(crate) mod cost;
mod local_requests;
mod outbox;
pub(crate) mod pipeline;
#[cfg(test)]
mod pipeline_tests;
mod prepare;
pub(crate) mod queue_ticket;
pub(crate) mod reads;
pub(crate) mod reply_sink;
pub(crate) mod responder;

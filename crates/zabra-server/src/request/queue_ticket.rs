//! A connection's place in line for its member's proposal queue, which outlasts whatever else wakes the connection.

use futures_util::future::BoxFuture;
use zabra_consensus::{Admission, ProposalQueue};

pub(crate) struct QueueTicket<'a> {
    proposals: &'a ProposalQueue,
    waiting: Option<BoxFuture<'a, Admission<'a>>>,
    admission: Option<Admission<'a>>,
}

impl<'a> QueueTicket<'a> {
    /// Not in line yet.
    pub(crate) fn new(proposals: &'a ProposalQueue) -> Self {
        Self { proposals, waiting: None, admission: None }
    }

    /// Joins the line or stays in it, or else leaves it.
    pub(crate) fn keep_if(&mut self, is_needed: bool) {
        let waiting = self.waiting.take();
        self.waiting = is_needed.then(|| waiting.unwrap_or_else(|| Box::pin(self.proposals.admission())));
    }

    /// Waits to be admitted, which never happens outside the line. Cancelling it keeps the place.
    pub(crate) async fn reach_head(&mut self) {
        let Some(waiting) = &mut self.waiting else { return std::future::pending().await };
        self.admission = Some(waiting.await);
        self.waiting = None;
    }

    /// It holds up the whole line, so it is to be taken as soon as the head is reached.
    pub(crate) fn take_admission(&mut self) -> Option<Admission<'a>> {
        self.admission.take()
    }
}

//! Answers the reads that are too long for the async threads, a few at a time and in the order of their arrival.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;
use zabra_host::task::blocking;
use zabra_host::time::Instant;
use zabra_types::Request;

use crate::replica::Replica;
use crate::replica::connection::Connection;

/// How many are worked on at once. With two, one enormous listing does not hold up all others.
pub(crate) const WORKERS: usize = 2;

/// A connection has at most one job in it.
#[derive(Default)]
pub(super) struct LongReadQueue {
    jobs: Mutex<VecDeque<Job>>,
    has_job: Notify,
}

pub(super) struct Job {
    pub(super) connection: Arc<Connection>,
    pub(super) xid: i32,
    pub(super) request: Request,
    pub(super) since: Instant,
}

impl LongReadQueue {
    pub(super) fn push(&self, job: Job) {
        self.jobs.lock().push_back(job);
        self.has_job.notify_one();
    }

    async fn next(&self) -> Job {
        loop {
            if let Some(job) = self.jobs.lock().pop_front() {
                return job;
            }
            self.has_job.notified().await;
        }
    }
}

impl Replica {
    /// Runs one of the [`WORKERS`].
    pub(crate) async fn answer_long_reads(self: Arc<Self>) {
        loop {
            let Job { connection, xid, request, since } = self.long_reads.next().await;
            let begun = {
                let state = self.state.read();
                connection.pipeline.lock().responder.begin_long_read(xid, &request, &state.applied)
            };
            let Some(long_read) = begun else { continue };
            match blocking(move || long_read.finish()).await {
                Ok(reply) => connection.pipeline.lock().finish_long_read(reply, &self.statistics.refusals),
                Err(_) => connection.close(),
            }
            self.count_replies(&connection, &self.statistics.read_latency, 1, since);
            connection.wake.notify_one();
        }
    }
}

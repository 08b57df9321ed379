//! Answers the reads that are too long for the async threads, two at a time.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;
use zabra_host::task::blocking;
use zabra_host::time::Instant;
use zabra_types::Request;

use crate::replica::Replica;
use crate::replica::connection::Connection;

/// Which job a worker takes next. With one worker of each kind, enormous listings hold up no shorter one, and all get their turn.
#[derive(Clone, Copy)]
pub(crate) enum Choice {
    Oldest,
    Shortest,
}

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
    pub(super) names: usize,
    pub(super) since: Instant,
}

impl LongReadQueue {
    pub(super) fn push(&self, job: Job) {
        self.jobs.lock().push_back(job);
        self.has_job.notify_waiters();
    }

    fn take(&self, choice: Choice) -> Option<Job> {
        let mut jobs = self.jobs.lock();
        let place = match choice {
            Choice::Oldest => 0,
            Choice::Shortest => (0..jobs.len()).min_by_key(|&place| jobs[place].names)?,
        };
        jobs.remove(place)
    }

    async fn next(&self, choice: Choice) -> Job {
        loop {
            let pushed = self.has_job.notified();
            match self.take(choice) {
                Some(job) => return job,
                None => pushed.await,
            }
        }
    }
}

impl Replica {
    /// Runs one worker.
    pub(crate) async fn answer_long_reads(self: Arc<Self>, choice: Choice) {
        loop {
            let Job { connection, xid, request, since, .. } = self.long_reads.next(choice).await;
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

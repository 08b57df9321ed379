//! The reads that are too long for the async threads, and wait for one of two workers.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;
use zabra_host::time::Instant;
use zabra_types::Request;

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

    pub(super) async fn next(&self, choice: Choice) -> Job {
        loop {
            let pushed = self.has_job.notified();
            match self.take(choice) {
                Some(job) => return job,
                None => pushed.await,
            }
        }
    }
}

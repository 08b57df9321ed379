//! The one `reconfig` request that a member works on at a time.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;
use zabra_tree::Caller;
use zabra_types::{Code, Reconfig};

use crate::replica::connection::Connection;

#[derive(Default)]
pub(crate) struct ReconfigQueue {
    current: Mutex<Option<Job>>,
    has_job: Notify,
}

#[derive(Clone)]
pub(crate) struct Job {
    pub(super) connection: Arc<Connection>,
    pub(super) xid: i32,
    pub(crate) caller: Caller,
    pub(crate) request: Reconfig,
}

impl ReconfigQueue {
    pub(super) fn take_on(&self, job: Job) -> Result<(), Code> {
        let mut current = self.current.lock();
        if current.is_some() {
            return Err(Code::ReconfigInProgress);
        }
        *current = Some(job);
        self.has_job.notify_one();
        Ok(())
    }

    /// Waits for a job. No other is taken on until it is [finished](crate::Replica::finish_reconfig).
    pub(crate) async fn next(&self) -> Job {
        loop {
            self.has_job.notified().await;
            if let Some(job) = self.current.lock().clone() {
                return job;
            }
        }
    }

    pub(super) fn make_room(&self) {
        *self.current.lock() = None;
    }
}

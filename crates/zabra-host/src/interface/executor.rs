//! A host's tasks.

use futures_util::future::BoxFuture;
use std::fmt;
use std::sync::Arc;

/// A host's way of running tasks. It means the executor that the calling task runs on.
pub trait Executor {
    /// Runs `task` until it ends or the executor does.
    fn spawn(&self, task: BoxFuture<'static, ()>);

    /// A way to do the same later, from any thread.
    fn spawner(&self) -> Spawner;

    /// Runs `work`, which waits for the disk, where it holds up no task.
    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>);
}

/// Starts tasks on one executor, from any thread.
#[derive(Clone)]
pub struct Spawner(pub Arc<dyn Fn(BoxFuture<'static, ()>) + Send + Sync>);

impl fmt::Debug for Spawner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Spawner")
    }
}

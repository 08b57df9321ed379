//! Running futures side by side, and blocking work beside them.

use std::panic::AssertUnwindSafe;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::future::{AbortHandle, Abortable, BoxFuture};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::oneshot;
pub use tokio::task::yield_now;

use crate::current::host;
pub use crate::interface::executor::{Executor, Spawner};

impl Spawner {
    /// The one for the executor that the calling task runs on.
    pub fn current() -> Self {
        host().spawner()
    }

    /// As [`spawn`].
    pub fn spawn<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) -> Task<T> {
        let (task, running) = Task::of(work);
        self.0(running);
        task
    }

    /// As [`detach`].
    pub fn detach(&self, work: impl Future<Output: Send> + Send + 'static) {
        self.0(Box::pin(work.map(drop)));
    }
}

/// Why a task has no result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TaskError {
    /// It panicked.
    #[error("a task panicked")]
    Panicked,
    /// Its executor has ended.
    #[error("a task was stopped")]
    Stopped,
}

/// Work that runs by itself, and its result. Dropping this ends the work.
#[derive(Debug)]
#[must_use = "a task ends when it is dropped"]
pub struct Task<T> {
    result: oneshot::Receiver<Result<T, TaskError>>,
    abort: Option<AbortHandle>,
}

impl<T: Send + 'static> Task<T> {
    fn of(work: impl Future<Output = T> + Send + 'static) -> (Self, BoxFuture<'static, ()>) {
        let (sender, result) = oneshot::channel();
        let (abort, registration) = AbortHandle::new_pair();
        // `map` drops the work before the result is sent, so whoever has the result knows that the work holds nothing.
        let running = Abortable::new(AssertUnwindSafe(work).catch_unwind(), registration).map(|outcome| {
            if let Ok(outcome) = outcome {
                _ = sender.send(outcome.map_err(|_| TaskError::Panicked));
            }
        });
        (Self { result, abort: Some(abort) }, Box::pin(running))
    }

    /// Whether it has a result waiting.
    pub fn is_finished(&self) -> bool {
        !self.result.is_empty()
    }

    /// Lets the work go on when this is dropped.
    pub fn unowned(mut self) -> Self {
        self.abort = None;
        self
    }
}

impl<T> Future for Task<T> {
    type Output = Result<T, TaskError>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.result.poll_unpin(context).map(|result| result.unwrap_or(Err(TaskError::Stopped)))
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        self.abort.iter().for_each(AbortHandle::abort);
    }
}

/// Runs `work` for as long as the result is kept.
pub fn spawn<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> Task<T> {
    let (task, running) = Task::of(work);
    host().spawn(running);
    task
}

/// Runs `work` until it ends or its executor does.
pub fn detach(work: impl Future<Output: Send> + Send + 'static) {
    host().spawn(Box::pin(work.map(drop)));
}

/// Runs `work`, which waits for the disk, where it holds up no task. It runs to its end whatever becomes of the result.
pub fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Task<T> {
    let (sender, result) = oneshot::channel();
    host().spawn_blocking(Box::new(move || {
        let outcome = std::panic::catch_unwind(AssertUnwindSafe(work));
        _ = sender.send(outcome.map_err(|_| TaskError::Panicked));
    }));
    Task { result, abort: None }
}

/// Tasks that all end when this is dropped.
#[derive(Debug, Default)]
pub struct Tasks(FuturesUnordered<Task<()>>);

impl Tasks {
    /// Adds one.
    pub fn spawn(&mut self, work: impl Future<Output = ()> + Send + 'static) {
        self.0.push(spawn(work));
    }

    /// Forgets each task as it ends, and returns if one has panicked.
    pub async fn until_panic(&mut self) {
        while let Some(outcome) = self.0.next().await {
            if outcome == Err(TaskError::Panicked) {
                return;
            }
        }
        std::future::pending().await
    }

    /// Ends them all, and waits until they have let go of all that they hold.
    pub async fn shut_down(&mut self) {
        self.0.iter().flat_map(|task| &task.abort).for_each(AbortHandle::abort);
        while self.0.next().await.is_some() {}
    }
}

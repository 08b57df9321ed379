//! A host's threads, and the work that they are given.

use futures_util::future::LocalBoxFuture;
use std::io;

use crate::interface::clocks::Instant;

/// What is left to do when an executor and all its tasks are gone.
pub type Epilogue = Box<dyn FnOnce()>;

/// Makes the first task of an executor.
pub type Main = Box<dyn FnOnce() -> LocalBoxFuture<'static, Epilogue> + Send>;

/// A host's threads.
pub trait Threads {
    /// See [`start_executor`](crate::thread::start_executor).
    fn start_executor(&self, name: String, threads: usize, main: Main) -> io::Result<()>;

    /// See [`start_worker`](crate::thread::start_worker).
    fn start_worker(&self, name: String, job: Box<dyn Job>) -> io::Result<Box<dyn Worker>>;
}

/// Blocking work that is done in steps, so that a simulator can run it without a thread.
pub trait Job: Send {
    /// Does what there is to do now.
    fn step(&mut self) -> Next;
}

/// When a [`Job`] is to take its next step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// When it is woken, or at this time if there is one.
    Wait(Option<Instant>),
    /// Never.
    Done,
}

/// What takes a [`Job`]'s steps.
pub trait Worker: Send + Sync {
    /// Makes sure that another step begins after this call.
    fn wake(&self);

    /// Blocks until the job is done.
    fn join(&self);
}

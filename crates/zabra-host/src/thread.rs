//! Work that has threads of its own.

use std::io;

use futures_util::future::LocalBoxFuture;

use crate::host;
use crate::time::Instant;

/// What is left to do when an executor and all its tasks are gone.
pub type Epilogue = Box<dyn FnOnce()>;

/// Makes the first task of an executor.
pub type Main = Box<dyn FnOnce() -> LocalBoxFuture<'static, Epilogue> + Send>;

/// A host's threads.
pub trait Threads {
    /// See [`start_executor`].
    fn start_executor(&self, name: String, threads: usize, main: Main) -> io::Result<()>;

    /// See [`start_worker`].
    fn start_worker(&self, name: String, job: Box<dyn Job>) -> io::Result<Box<dyn Worker>>;
}

/// Starts an executor with `threads` threads, and runs `main` on it. When that ends, the executor's other tasks are
/// dropped, its threads end, and the [`Epilogue`] that `main` returned is called.
pub fn start_executor<F, E>(
    name: String,
    threads: usize,
    main: impl FnOnce() -> F + Send + 'static,
) -> io::Result<()>
where
    F: Future<Output = E> + 'static,
    E: FnOnce() + 'static,
{
    let main = move || -> LocalBoxFuture<'static, Epilogue> {
        Box::pin(async { Box::new(main().await) as Epilogue })
    };
    host().start_executor(name, threads, Box::new(main))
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

/// Takes `job`'s steps on a thread of its own.
pub fn start_worker(name: String, job: impl Job + 'static) -> io::Result<Box<dyn Worker>> {
    host().start_worker(name, Box::new(job))
}

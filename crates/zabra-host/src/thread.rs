//! Work that has threads of its own.

use std::io;

use futures_util::future::LocalBoxFuture;

use crate::current::host;
pub use crate::interface::threads::{Epilogue, Job, Main, Next, Threads, Worker};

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

/// Takes `job`'s steps on a thread of its own.
pub fn start_worker(name: String, job: impl Job + 'static) -> io::Result<Box<dyn Worker>> {
    host().start_worker(name, Box::new(job))
}

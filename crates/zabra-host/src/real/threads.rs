//! Executors and workers on the operating system's threads.

use std::io;
use std::thread::{self, JoinHandle, Thread};

use parking_lot::Mutex;
use tokio::runtime::Builder;

use super::OperatingSystem;
use crate::interface::clocks::Instant;
use crate::interface::threads::{Job, Main, Next, Threads, Worker};

impl Threads for OperatingSystem {
    fn start_executor(&self, name: String, threads: usize, main: Main) -> io::Result<()> {
        let mut builder =
            if threads == 1 { Builder::new_current_thread() } else { Builder::new_multi_thread() };
        builder.worker_threads(threads).thread_name("zabra").enable_all();
        // A runtime must not be dropped on the caller's thread, which may be another runtime's, so it is built on its own.
        let (sender, built) = std::sync::mpsc::channel();
        thread::Builder::new().name(name).spawn(move || {
            let runtime = match builder.build() {
                Ok(runtime) => runtime,
                Err(error) => return drop(sender.send(error)),
            };
            drop(sender);
            let epilogue = runtime.block_on(main());
            drop(runtime);
            epilogue();
        })?;
        built.recv().map_or(Ok(()), Err)
    }

    fn start_worker(&self, name: String, mut job: Box<dyn Job>) -> io::Result<Box<dyn Worker>> {
        let running = thread::Builder::new().name(name).spawn(move || {
            while let Next::Wait(deadline) = job.step() {
                match deadline {
                    Some(deadline) => thread::park_timeout(deadline - Instant::now()),
                    None => thread::park(),
                }
            }
        })?;
        Ok(Box::new(WorkerThread { thread: running.thread().clone(), running: Mutex::new(Some(running)) }))
    }
}

struct WorkerThread {
    thread: Thread,
    running: Mutex<Option<JoinHandle<()>>>,
}

impl Worker for WorkerThread {
    fn wake(&self) {
        self.thread.unpark();
    }

    fn join(&self) {
        if let Some(running) = self.running.lock().take() {
            _ = running.join();
        }
    }
}

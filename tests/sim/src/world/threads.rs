//! What would be threads on a real machine. Blocking work waits for the disk first, and then takes one step.

use std::io;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::Notify;
use zabra_host::task::{Executor, Spawner};
use zabra_host::thread::{Job, Main, Next, Threads, Worker};
use zabra_host::time::timeout_at;

use super::executor::{self, current_group, current_machine, new_group, spawn_in};
use super::{Simulated, disk, machine};

impl Executor for Simulated {
    fn spawn(&self, task: BoxFuture<'static, ()>) {
        spawn_in(current_group(), task);
    }

    fn spawner(&self) -> Spawner {
        let group = current_group();
        Spawner(Arc::new(move |task| spawn_in(group, task)))
    }

    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>) {
        self.spawn(Box::pin(async {
            disk::take_time().await;
            work();
        }));
    }
}

impl Threads for Simulated {
    fn start_executor(&self, _name: String, _threads: usize, main: Main) -> io::Result<()> {
        let (id, group) = (current_machine(), new_group(current_machine()));
        let run = async move {
            let epilogue = main().await;
            executor::after_this_step(move || {
                executor::drop_group(group);
                if !machine::get(id).is_dead {
                    executor::within(group, epilogue);
                }
            });
        };
        spawn_in(group, Box::pin(run));
        Ok(())
    }

    fn start_worker(&self, _name: String, job: Box<dyn Job>) -> io::Result<Box<dyn Worker>> {
        let shared = Arc::new(Shared { job: Mutex::new(Some(job)), woken: Notify::new() });
        let worker = SteppedWorker(shared.clone());
        executor::spawn_on(current_machine(), async move {
            while let Next::Wait(deadline) = shared.step() {
                match deadline {
                    Some(deadline) => _ = timeout_at(deadline, shared.woken.notified()).await,
                    None => shared.woken.notified().await,
                }
                disk::take_time().await;
            }
        });
        Ok(Box::new(worker))
    }
}

struct Shared {
    job: Mutex<Option<Box<dyn Job>>>,
    woken: Notify,
}

impl Shared {
    fn step(&self) -> Next {
        let Some(mut job) = self.job.lock().take() else { return Next::Done };
        let next = job.step();
        if next != Next::Done {
            *self.job.lock() = Some(job);
        }
        next
    }
}

struct SteppedWorker(Arc<Shared>);

impl Worker for SteppedWorker {
    fn wake(&self) {
        self.0.woken.notify_one();
    }

    fn join(&self) {
        while self.0.step() != Next::Done {}
    }
}

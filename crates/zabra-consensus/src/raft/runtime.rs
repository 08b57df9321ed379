//! Lets openraft and hyper take their time, tasks and random numbers from the host.

use std::ops::{Add, AddAssign, Sub, SubAssign};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use openraft::AsyncRuntime;
use openraft::impls::TokioRuntime;
use rand::SeedableRng;
use rand::rngs::SmallRng;
use zabra_host::task::{self, Task, TaskError};
use zabra_host::time::{self, Instant, Sleep, TimedOut, Timeout};

/// The host, as openraft sees it. tokio's channels need no runtime, so they stay.
#[derive(Debug)]
pub(crate) struct RaftRuntime(TokioRuntime);

impl AsyncRuntime for RaftRuntime {
    type JoinError = TaskError;
    type JoinHandle<T: Send + 'static> = Task<T>;
    type Sleep = Sleep;
    type Instant = RaftInstant;
    type TimeoutError = TimedOut;
    type Timeout<R, T: Future<Output = R> + Send> = Timeout<T>;
    type ThreadLocalRng = SmallRng;
    type Mpsc = <TokioRuntime as AsyncRuntime>::Mpsc;
    type Watch = <TokioRuntime as AsyncRuntime>::Watch;
    type Oneshot = <TokioRuntime as AsyncRuntime>::Oneshot;
    type Mutex<T: Send + 'static> = <TokioRuntime as AsyncRuntime>::Mutex<T>;

    fn spawn<T: Future<Output: Send + 'static> + Send + 'static>(future: T) -> Task<T::Output> {
        task::spawn(future).unowned()
    }

    fn sleep(duration: Duration) -> Sleep {
        time::sleep(duration)
    }

    fn sleep_until(deadline: RaftInstant) -> Sleep {
        time::sleep_until(deadline.0)
    }

    fn timeout<R, F: Future<Output = R> + Send>(duration: Duration, future: F) -> Timeout<F> {
        time::timeout(duration, future)
    }

    fn timeout_at<R, F: Future<Output = R> + Send>(deadline: RaftInstant, future: F) -> Timeout<F> {
        time::timeout_at(deadline.0, future)
    }

    fn is_panic(error: &TaskError) -> bool {
        *error == TaskError::Panicked
    }

    fn thread_rng() -> SmallRng {
        SmallRng::seed_from_u64(zabra_host::entropy::random())
    }

    /// Only openraft's test suites make a runtime of their own.
    fn new(threads: usize) -> Self {
        Self(TokioRuntime::new(threads))
    }

    fn block_on<F: Future<Output = T>, T>(&mut self, future: F) -> T {
        self.0.block_on(future)
    }
}

/// The host's clock, as openraft sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RaftInstant(pub(crate) Instant);

impl openraft::Instant for RaftInstant {
    fn now() -> Self {
        Self(Instant::now())
    }

    fn checked_add(&self, duration: Duration) -> Option<Self> {
        self.0.0.checked_add(duration).map(Instant).map(Self)
    }

    fn checked_sub(&self, duration: Duration) -> Option<Self> {
        self.0.0.checked_sub(duration).map(Instant).map(Self)
    }
}

impl Sub for RaftInstant {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        self.0 - earlier.0
    }
}

impl Add<Duration> for RaftInstant {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0 + duration)
    }
}

impl Sub<Duration> for RaftInstant {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0 - duration)
    }
}

impl AddAssign<Duration> for RaftInstant {
    fn add_assign(&mut self, duration: Duration) {
        self.0 += duration;
    }
}

impl SubAssign<Duration> for RaftInstant {
    fn sub_assign(&mut self, duration: Duration) {
        self.0 -= duration;
    }
}

/// The host, as hyper sees it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct HttpRuntime;

impl<F: Future<Output: Send> + Send + 'static> hyper::rt::Executor<F> for HttpRuntime {
    fn execute(&self, future: F) {
        task::detach(future);
    }
}

impl hyper::rt::Timer for HttpRuntime {
    fn now(&self) -> std::time::Instant {
        Instant::now().0
    }

    fn sleep(&self, duration: Duration) -> Pin<Box<dyn hyper::rt::Sleep>> {
        Box::pin(HttpSleep(time::sleep(duration)))
    }

    fn sleep_until(&self, deadline: std::time::Instant) -> Pin<Box<dyn hyper::rt::Sleep>> {
        Box::pin(HttpSleep(time::sleep_until(Instant(deadline))))
    }
}

struct HttpSleep(Sleep);

impl hyper::rt::Sleep for HttpSleep {}

impl Future for HttpSleep {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        self.0.as_mut().poll(context)
    }
}

//! The monotonic clock, the wall clock, and waiting.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use crate::current::host;
pub use crate::interface::clocks::{Clocks, Instant, Sleep};

impl Instant {
    /// What the clock reads now.
    #[inline]
    pub fn now() -> Self {
        host().now()
    }

    /// How long ago this was.
    pub fn elapsed(self) -> Duration {
        Self::now() - self
    }
}

/// Milliseconds since 1970 on the host's wall clock.
pub fn wall_clock_ms() -> i64 {
    host().wall_clock_ms()
}

/// Waits for `duration`.
pub fn sleep(duration: Duration) -> Sleep {
    sleep_until(Instant::now() + duration)
}

/// Waits until `deadline`.
pub fn sleep_until(deadline: Instant) -> Sleep {
    host().sleep_until(deadline)
}

/// The work that a [`Timeout`] was given has not ended in time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("timed out")]
pub struct TimedOut;

impl From<TimedOut> for io::Error {
    fn from(_: TimedOut) -> Self {
        io::ErrorKind::TimedOut.into()
    }
}

pin_project_lite::pin_project! {
    /// Some work with a deadline.
    pub struct Timeout<F> {
        #[pin]
        work: F,
        deadline: Instant,
        // Set only once the work has had to wait.
        timer: Option<Sleep>,
    }
}

/// Gives `work` up after `duration`.
pub fn timeout<F: Future>(duration: Duration, work: F) -> Timeout<F> {
    timeout_at(Instant::now() + duration, work)
}

/// Gives `work` up at `deadline`.
pub fn timeout_at<F: Future>(deadline: Instant, work: F) -> Timeout<F> {
    Timeout { work, deadline, timer: None }
}

impl<F: Future> Future for Timeout<F> {
    type Output = Result<F::Output, TimedOut>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        if let Poll::Ready(output) = this.work.poll(context) {
            return Poll::Ready(Ok(output));
        }
        let timer = this.timer.get_or_insert_with(|| sleep_until(*this.deadline));
        timer.as_mut().poll(context).map(|()| Err(TimedOut))
    }
}

//! Has long requests read a few at a time. Otherwise a member would hold one for each of its connections, and would spend its
//! time on reading them all while it applies none.

use std::future::pending;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::{Semaphore, SemaphorePermit};
use zabra_host::time::{Sleep, sleep, timeout};

/// A request of this length or more waits its turn to be read.
const LONG_REQUEST_BYTES: usize = 128 << 10;

/// The length of all long requests that are being read, or that wait for the proposal queue.
const INTAKE_BYTES: usize = 16 << 20;

/// A client that takes longer than this to send its request holds up nobody else any more.
const SENDING_TIME: Duration = Duration::from_millis(500);

/// A member's room for long requests.
pub(crate) struct Intake(Semaphore);

impl Default for Intake {
    fn default() -> Self {
        Self(Semaphore::new(INTAKE_BYTES))
    }
}

/// One connection's share of the [`Intake`].
pub(crate) struct IntakeTicket<'a> {
    intake: &'a Intake,
    /// After this long a request is read even without room, because the client's pings are behind it.
    patience: Duration,
    stage: Stage<'a>,
}

enum Stage<'a> {
    Unneeded,
    Waiting(BoxFuture<'a, Option<SemaphorePermit<'a>>>),
    Admitted { room: Option<SemaphorePermit<'a>>, overdue: Sleep },
    Queued { _room: Option<SemaphorePermit<'a>> },
}

impl<'a> IntakeTicket<'a> {
    pub(crate) fn new(intake: &'a Intake, session_timeout: Duration) -> Self {
        Self { intake, patience: session_timeout / 4, stage: Stage::Unneeded }
    }

    /// Notes that the request which was being read is whole, and says whether it was a long one.
    pub(crate) fn finish_reading(&mut self) -> bool {
        let Stage::Admitted { room, .. } = &mut self.stage else { return false };
        self.stage = Stage::Queued { _room: room.take() };
        true
    }

    /// Gives back the room of a whole request unless it still `is_queued`, and asks for room for the next one.
    pub(crate) fn advance(&mut self, is_queued: bool, next_length: Option<usize>) {
        if is_queued || matches!(self.stage, Stage::Waiting(_) | Stage::Admitted { .. }) {
            return;
        }
        self.stage = match next_length {
            Some(length @ LONG_REQUEST_BYTES..) => {
                let room =
                    timeout(self.patience, self.intake.0.acquire_many(length.min(INTAKE_BYTES) as u32));
                Stage::Waiting(room.map(|room| room.ok()?.ok()).boxed())
            }
            _ => Stage::Unneeded,
        };
    }

    pub(crate) fn may_read(&self) -> bool {
        !matches!(self.stage, Stage::Waiting(_))
    }

    /// Waits until the ticket gains or loses its room. Cancelling keeps its place in line.
    pub(crate) async fn change(&mut self) {
        match &mut self.stage {
            Stage::Waiting(room) => {
                let room = room.await;
                self.stage = Stage::Admitted { room, overdue: sleep(SENDING_TIME) };
            }
            Stage::Admitted { room: room @ Some(_), overdue } => {
                overdue.await;
                *room = None;
            }
            _ => pending().await,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn admitted(intake: &Intake) -> IntakeTicket<'_> {
        let mut ticket = IntakeTicket::new(intake, Duration::from_secs(3600));
        ticket.advance(false, Some(2 * INTAKE_BYTES));
        ticket.change().await;
        ticket
    }

    #[tokio::test]
    async fn a_long_request_waits_until_an_earlier_one_has_started_or_is_overdue() {
        let intake = Intake::default();
        let mut first = admitted(&intake).await;
        assert!(first.finish_reading());
        first.advance(true, None);
        assert!(admitted(&intake).now_or_never().is_none());
        first.advance(false, Some(LONG_REQUEST_BYTES - 1));
        assert!(first.may_read());

        let mut slow = admitted(&intake).await;
        assert!(admitted(&intake).now_or_never().is_none());
        slow.change().await;
        assert!(slow.may_read() && admitted(&intake).now_or_never().is_some());
    }

    #[tokio::test]
    async fn a_request_is_read_without_room_before_its_session_is_in_danger() {
        let intake = Intake::default();
        let _holder = admitted(&intake).await;
        let mut hurried = IntakeTicket::new(&intake, Duration::from_millis(4));
        hurried.advance(false, Some(LONG_REQUEST_BYTES));
        assert!(!hurried.may_read());
        hurried.change().await;
        assert!(hurried.may_read());
    }
}

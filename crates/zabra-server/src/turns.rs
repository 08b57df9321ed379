//! Shares a member's threads among its connections, so that heartbeats, votes and renewals never wait behind them all.
//!
//! An executor runs its tasks in the order in which they become ready, so a heartbeat would wait for every busy connection,
//! however many there are. Here connections run for one *round* at a time, and every other task runs between two rounds.
//! Connections that miss a round wait in line, and those that have lately used the least time go first.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, ready};
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use zabra_host::task;
use zabra_host::time::Instant;

const ROUND: Duration = Duration::from_millis(4);

/// What a turn counts for at least, which is about what a system call costs.
const SHORTEST_TURN: Duration = Duration::from_micros(10);

/// A turn counts for at most so many times the connection's usual one, or than the least that is taken as usual. A single
/// long one is more often a wait for a lock or for a core, and would put a light connection behind all heavy ones.
const MAX_SURPRISE: u32 = 4;
const LEAST_USUAL_TURN: Duration = Duration::from_micros(50);

#[derive(Default)]
pub(crate) struct Turns(Mutex<Line>);

#[derive(Default)]
struct Line {
    /// The time that connections have had in this round.
    spent: Duration,
    /// Whether connections have to wait. A task is then at work on [`Turns::call_rounds`].
    is_closed: bool,
    /// The place of the last one that was called.
    front: Duration,
    arrivals: u64,
    waiting: BTreeMap<Place, Waiter>,
}

/// How far back in the line a connection stands, and a number that settles ties.
type Place = (Duration, u64);

struct Waiter {
    last_turn: Duration,
    call: oneshot::Sender<Place>,
}

impl Line {
    /// Lets a connection run now, or else puts it in line. It joins as far behind the front as its last turn was long, so
    /// all get the same share of time. One that was `called` too late for this round keeps its place.
    fn admit(&mut self, last_turn: Duration, called: Option<Place>) -> Option<oneshot::Receiver<Place>> {
        if !self.is_closed || (called.is_some() && self.spent < ROUND) {
            return None;
        }
        self.arrivals += 1;
        let place = called.unwrap_or((self.front + last_turn, self.arrivals));
        let (call, calling) = oneshot::channel();
        self.waiting.insert(place, Waiter { last_turn, call });
        Some(calling)
    }

    /// Counts a turn, and says whether that has closed the line.
    fn count(&mut self, turn: Duration) -> bool {
        self.spent += turn;
        self.spent >= ROUND && !std::mem::replace(&mut self.is_closed, true)
    }

    /// Calls as many as are likely to fill a round.
    fn call_round(&mut self) {
        let mut expected = Duration::ZERO;
        while expected < ROUND
            && let Some((place, Waiter { last_turn, call })) = self.waiting.pop_first()
        {
            self.front = place.0;
            expected += last_turn;
            _ = call.send(place);
        }
        self.spent = Duration::ZERO;
        self.is_closed = !self.waiting.is_empty();
    }
}

/// What a `turn` counts for. It moves the connection's `usual` one towards that.
fn charge(turn: Duration, usual: &mut Duration) -> Duration {
    let charged = turn.clamp(SHORTEST_TURN, MAX_SURPRISE * LEAST_USUAL_TURN.max(*usual));
    *usual = (*usual + charged) / 2;
    charged
}

impl Turns {
    /// Runs a connection's `work` in turns. A turn lasts until the work has to wait, or yields.
    pub(crate) fn run<F: Future>(self: Arc<Self>, work: F) -> impl Future<Output = F::Output> {
        let mut work = Box::pin(work);
        let mut last_turn = SHORTEST_TURN;
        let mut usual_turn = SHORTEST_TURN;
        let mut calling: Option<oneshot::Receiver<Place>> = None;
        poll_fn(move |context| {
            loop {
                let called = match &mut calling {
                    Some(calling) => ready!(calling.poll_unpin(context)).ok(),
                    None => None,
                };
                calling = self.0.lock().admit(last_turn, called);
                if calling.is_none() {
                    break;
                }
            }
            let started = Instant::now();
            let outcome: Poll<F::Output> = work.as_mut().poll(context);
            let turn = started.elapsed().max(SHORTEST_TURN);
            last_turn = charge(turn, &mut usual_turn);
            if self.0.lock().count(turn) {
                task::detach(self.clone().call_rounds());
            }
            outcome
        })
    }

    async fn call_rounds(self: Arc<Self>) {
        loop {
            task::yield_now().await;
            let mut line = self.0.lock();
            line.call_round();
            if !line.is_closed {
                return;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    #[test]
    fn a_light_connection_overtakes_heavy_ones_and_yet_does_not_starve_them() {
        let mut line = Line::default();
        assert!(line.admit(ROUND, None).is_none());
        assert!(line.count(ROUND) && !line.count(ROUND));
        let mut heavy: Vec<_> = (0..3).flat_map(|_| line.admit(ROUND, None)).collect();
        let mut light = line.admit(SHORTEST_TURN, None).unwrap();
        line.call_round();
        assert!(light.try_recv().is_ok() && heavy[0].try_recv().is_ok() && heavy[1].try_recv().is_err());
        for _ in 0..2 {
            let _newcomers: Vec<_> = (0..1000).map(|_| line.admit(SHORTEST_TURN, None)).collect();
            line.call_round();
        }
        assert!(heavy[1].try_recv().is_ok() && heavy[2].try_recv().is_ok());
    }

    #[test]
    fn one_long_turn_counts_for_little_and_a_run_of_them_in_full() {
        let mut usual = SHORTEST_TURN;
        assert!(charge(100 * ROUND, &mut usual) < ROUND / 10);
        assert_eq!((0..6).map(|_| charge(ROUND, &mut usual)).last(), Some(ROUND));
    }

    #[test]
    fn a_round_ends_on_time_when_its_turns_are_longer_than_expected() {
        let mut line = Line::default();
        line.count(ROUND);
        let mut callings: Vec<_> = (0..2).flat_map(|_| line.admit(SHORTEST_TURN, None)).collect();
        line.call_round();
        assert!(line.admit(SHORTEST_TURN, callings[0].try_recv().ok()).is_none());
        line.count(ROUND);
        assert!(line.admit(SHORTEST_TURN, callings[1].try_recv().ok()).is_some());
    }

    #[tokio::test]
    async fn another_task_runs_long_before_every_ready_connection_has() {
        const CONNECTIONS: usize = 10_000;
        let turns = Arc::new(Turns::default());
        let done = Arc::new(AtomicUsize::new(0));
        let spawn = |_| {
            let done = done.clone();
            task::spawn(turns.clone().run(async move { done.fetch_add(1, Ordering::Relaxed) }))
        };
        let connections: Vec<_> = (0..CONNECTIONS).map(spawn).collect();
        let heartbeat = task::spawn(async move { done.load(Ordering::Relaxed) });
        assert!(heartbeat.await.unwrap() < CONNECTIONS / 10);
        assert_eq!(futures_util::future::try_join_all(connections).await.unwrap().len(), CONNECTIONS);
    }
}

//! The leader's half of keeping sessions alive: it alone decides when one has run out.

use std::time::Duration;

use hashbrown::HashMap;
use zabra_host::time::Instant;
use zabra_tree::{Session, Txn};
use zabra_types::SessionId;

use crate::leases::lease;

/// The most that one gap between sweeps counts for. While the leader was stalled, nobody could renew.
pub(crate) const MAX_COUNTED_GAP: Duration = Duration::from_millis(150);

/// When each session was last renewed, on a clock that stands still while the leader does.
pub(crate) struct Deadlines {
    clock: Duration,
    last_sweep: Instant,
    /// The term of the last sweep, if it was made by a leader that served clients.
    term: Option<u64>,
    /// No session counts as renewed earlier than this.
    floor: Duration,
    sessions: HashMap<SessionId, Life>,
}

/// What the leader knows of one session.
#[derive(Clone, Copy, Default)]
struct Life {
    renewed_at: Duration,
    /// Until when its earlier connections, which had longer timeouts, may have been promised that it lives.
    promised_until: Duration,
    /// The term in which its expiry was decided. That entry may be on its way, so there is no going back.
    condemned_in: Option<u64>,
}

/// How long the leader lets a session with this timeout live after a renewal.
fn lifespan(timeout_ms: u32) -> Duration {
    if timeout_ms == 0 {
        return Duration::ZERO;
    }
    let timeout = Duration::from_millis(timeout_ms.into());
    timeout + lease::grace(timeout)
}

impl Deadlines {
    pub(crate) fn new(now: Instant) -> Self {
        Self {
            clock: Duration::ZERO,
            last_sweep: now,
            term: None,
            floor: Duration::ZERO,
            sessions: HashMap::new(),
        }
    }

    fn time(&self, now: Instant) -> Duration {
        self.clock + (now - self.last_sweep).min(MAX_COUNTED_GAP)
    }

    /// The session has a new connection, against which any expiry already decided will fail. What the connection
    /// before was promised, under `timeout_before_ms`, still holds.
    pub(crate) fn attach(&mut self, session: &Session, timeout_before_ms: u32, now: Instant) {
        let renewed_at = self.time(now);
        let before = self.sessions.get(&session.id).copied().unwrap_or_default();
        // Counted from now, because a renewal that the connection before asked for may still be on its way here.
        let promised_until = before.promised_until.max(renewed_at + lifespan(timeout_before_ms));
        self.sessions.insert(session.id, Life { renewed_at, promised_until, condemned_in: None });
    }

    pub(crate) fn forget(&mut self, id: SessionId) {
        self.sessions.remove(&id);
    }

    /// Says whether the session is renewed.
    pub(crate) fn renew(&mut self, id: SessionId, term: u64, now: Instant) -> bool {
        let time = self.time(now);
        let life = self.sessions.entry(id).or_default();
        let is_condemned = life.condemned_in == Some(term);
        if !is_condemned {
            life.renewed_at = time;
            life.condemned_in = None;
        }
        !is_condemned
    }

    /// Lets the time since the last sweep count for nothing. Renewals keep the time they were booked at.
    pub(crate) fn stand_still(&mut self, now: Instant) {
        self.last_sweep = now;
    }

    /// Moves the clock on and returns the sessions that are due, each with what is to be done to it.
    /// `term` is set if this member may judge.
    pub(crate) fn sweep<'a>(
        &mut self,
        term: Option<u64>,
        sessions: impl Iterator<Item = &'a Session>,
        now: Instant,
    ) -> Vec<(&'a Session, Txn)> {
        self.clock = self.time(now);
        self.last_sweep = now;
        if std::mem::replace(&mut self.term, term) != term || term.is_none() {
            self.floor = self.clock;
            return Vec::new();
        }
        let judge = |session: &'a Session| {
            let life = self.sessions.entry(session.id).or_default();
            // This leader cannot know when its predecessors last renewed the session under the earlier timeout.
            let promised_until = life.promised_until.max(self.floor + lifespan(session.earlier_timeout_ms));
            let renewed_until = life.renewed_at.max(self.floor) + lifespan(session.timeout_ms);
            if session.is_ending || self.clock > promised_until.max(renewed_until) {
                life.condemned_in = term;
            }
            if life.condemned_in == term {
                return Some((session, Txn::CloseSession));
            }
            let has_outlived_promise = session.earlier_timeout_ms != 0 && self.clock > promised_until;
            has_outlived_promise.then_some((session, Txn::ForgetEarlierTimeout))
        };
        sessions.filter_map(judge).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A leader with one session of 4 s, whose grace is 500 ms.
    struct Leader {
        deadlines: Deadlines,
        session: Session,
        now: Instant,
    }

    impl Leader {
        fn new() -> Self {
            let now = Instant::now();
            let mut leader =
                Self { deadlines: Deadlines::new(now), session: Session::new(7, 4000, [0; 16], 1), now };
            leader.sweep_after(0, Some(1));
            leader
        }

        fn sweep_after(&mut self, ms: u64, term: Option<u64>) -> bool {
            self.now += Duration::from_millis(ms);
            let due =
                self.deadlines.sweep(term, [&self.session].into_iter(), self.now).pop().map(|(_, txn)| txn);
            if due == Some(Txn::ForgetEarlierTimeout) {
                self.session.earlier_timeout_ms = 0;
            }
            due == Some(Txn::CloseSession)
        }

        /// The session moves to a connection that is granted 1 s, whose grace is 150 ms.
        fn shorten(&mut self) {
            (self.session.timeout_ms, self.session.earlier_timeout_ms) = (1000, 4000);
            self.deadlines.attach(&self.session, 4000, self.now);
        }

        /// How long until the session is due, with sweeps every 50 ms.
        fn run_until_due(&mut self, term: u64) -> u64 {
            (1..200).find(|_| self.sweep_after(50, Some(term))).unwrap() * 50
        }
    }

    #[test]
    fn a_silent_session_is_due_after_its_timeout_and_grace() {
        assert_eq!(Leader::new().run_until_due(1), 4550);
    }

    #[test]
    fn a_shorter_timeout_does_not_shorten_an_earlier_promise_under_any_leader() {
        for term in [1, 2] {
            let mut leader = Leader::new();
            leader.shorten();
            leader.sweep_after(0, Some(term));
            assert_eq!(leader.run_until_due(term), 4550);
        }
    }

    #[test]
    fn a_shorter_timeout_counts_once_the_earlier_promise_has_run_out() {
        let mut leader = Leader::new();
        leader.shorten();
        for _ in 0..100 {
            assert!(leader.deadlines.renew(7, 1, leader.now) && !leader.sweep_after(50, Some(1)));
        }
        leader.sweep_after(0, Some(2));
        assert_eq!(leader.run_until_due(2), 1200);
    }

    #[test]
    fn a_stall_does_not_count_against_sessions() {
        let mut leader = Leader::new();
        assert!(!leader.sweep_after(60_000, Some(1)));
        assert_eq!(leader.run_until_due(1), 4400);
    }

    #[test]
    fn a_new_term_gives_a_whole_timeout_even_to_a_condemned_session() {
        let mut leader = Leader::new();
        leader.run_until_due(1);
        assert!(!leader.deadlines.renew(7, 1, leader.now));
        assert!(!leader.sweep_after(50, Some(2)));
        assert_eq!(leader.run_until_due(2), 4550);
    }
}

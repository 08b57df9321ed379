//! The pipeline's decisions, with no member, socket or clock around it.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use zabra_host::time::Instant;
use zabra_tree::{Caller, Outcome};
use zabra_types::{Inbox, Op, Read, Reply, Request, WatchEvent};

use crate::Settings;
use crate::leases::lease::Lease;
use crate::request::call::Call;
use crate::request::context::{Applied, Context};
use crate::request::cost::MAX_DEFERRED;
use crate::request::pipeline::{Blocked, Circumstances, Effects, MAX_WRITES, Pipeline, Renewal};
use crate::request::reply_sink::ReplySink;
use crate::request::responder::Responder;
use crate::statistics::Refusals;

/// The xids of the replies so far.
#[derive(Default)]
struct Replies(Mutex<Vec<i32>>);

impl Inbox for Replies {
    fn reply(&self, reply: Reply) {
        self.0.lock().push(reply.xid);
    }

    fn event(&self, _: &WatchEvent) {}
}

/// One connection with a session of 6 s, whose lease covers pings for 750 ms and other requests for 2,750 ms.
struct Bench {
    pipeline: Pipeline,
    replies: Arc<Replies>,
    lease: Lease,
    start: Instant,
    applied: Applied,
    settings: Settings,
    refusals: Refusals,
}

/// `w` is a write, `W` a long one, `r` a read, `l` a listing, `p` a ping, `a` an authentication and `c` the session's end.
fn request(letter: char) -> Request {
    let path = "/".to_owned();
    match letter {
        'w' => Request::Write(Op::CheckAbsent { path }),
        'W' => Request::Write(Op::CheckAbsent { path: path.repeat(2000) }),
        'r' => Request::Read(Read::Exists { path, watch: false }),
        'l' => Request::Read(Read::DescendantCount { path }),
        'p' => Request::Ping,
        'a' => Request::Auth { scheme: "digest".to_owned(), credential: "user:password".into() },
        _ => Request::CloseSession,
    }
}

impl Bench {
    /// The requests are numbered from 1.
    fn with_waiting(letters: &str) -> Self {
        let replies = Arc::new(Replies::default());
        let responder = Responder::new(Caller::default(), ReplySink::InProcess(replies.clone()), false);
        let mut pipeline = Pipeline::new(responder);
        pipeline.waiting.extend(
            (1..).zip(letters.chars()).map(|(xid, letter)| Call { xid, request: Ok(request(letter)) }),
        );
        let start = Instant::now();
        let settings = Settings::default();
        let applied = Applied::new(&settings);
        Self {
            pipeline,
            replies,
            lease: Lease::new(6000, start),
            start,
            applied,
            settings,
            refusals: Refusals::default(),
        }
    }

    fn advance(&mut self, at_ms: u64, has_queue_room: bool) -> Effects {
        let context = Context {
            data_limit: u64::MAX,
            applied: &self.applied,
            settings: &self.settings,
            refusals: &self.refusals,
        };
        let now = self.start + Duration::from_millis(at_ms);
        self.pipeline.advance(
            context,
            Circumstances { now, lease: &self.lease, has_queue_room, is_turn_over: &|| true },
        )
    }

    fn apply_a_write(&mut self) -> Vec<i32> {
        let context = Context {
            data_limit: u64::MAX,
            applied: &self.applied,
            settings: &self.settings,
            refusals: &self.refusals,
        };
        self.pipeline.complete(Ok(Outcome::Closed), context);
        std::mem::take(&mut self.replies.0.lock())
    }
}

#[test]
fn requests_start_in_order_until_one_has_to_wait() {
    use Blocked::*;
    use Renewal::{InTheNextRound, Now};
    let many_writes = "w".repeat(MAX_WRITES + 1);
    let many_reads = "w".to_owned() + &"r".repeat(MAX_DEFERRED + 1);
    // The requests, the lease's age, and whether the queue has room. Then how many are answered, proposed and left.
    for (letters, at_ms, has_queue_room, counts, blocked, renewal) in [
        ("rrp", 0, true, [3, 0, 0], Idle, InTheNextRound),
        ("rwrw", 0, true, [1, 2, 0], Idle, InTheNextRound),
        ("rwwr", 0, false, [1, 1, 2], ProposalQueue, InTheNextRound),
        ("rWr", 0, false, [1, 0, 2], ProposalQueue, InTheNextRound),
        ("war", 0, true, [0, 1, 2], Pending, InTheNextRound),
        ("cr", 0, true, [0, 1, 1], Pending, InTheNextRound),
        ("rlr", 0, true, [2, 0, 1], Turn, InTheNextRound),
        ("rpr", 751, true, [1, 0, 2], Pending, Now),
        ("wr", 2751, true, [0, 0, 2], Pending, Now),
        (&many_writes, 0, true, [0, MAX_WRITES, 1], Pending, InTheNextRound),
        (&many_reads, 0, true, [0, 1, 1], Pending, InTheNextRound),
    ] {
        let mut bench = Bench::with_waiting(letters);
        let effects = bench.advance(at_ms, has_queue_room);
        assert_eq!([effects.answered, effects.txns.len(), bench.pipeline.waiting.len()], counts, "{letters}");
        assert_eq!((effects.blocked, effects.renewal), (blocked, renewal), "{letters}");
    }
}

#[test]
fn a_read_is_answered_after_the_write_before_it_and_before_the_write_after_it() {
    let mut bench = Bench::with_waiting("wrrwr");
    bench.advance(0, true);
    assert_eq!(bench.apply_a_write(), [1, 2, 3]);
    assert_eq!(bench.apply_a_write(), [4, 5]);
}

#[test]
fn a_ping_that_waited_for_a_slow_renewal_is_answered_and_a_later_one_is_not() {
    let mut bench = Bench::with_waiting("pp");
    assert_eq!(bench.advance(1000, true).answered, 0);
    bench.lease.confirm(bench.start + Duration::from_millis(1001));
    let effects = bench.advance(2000, true);
    assert_eq!((effects.answered, effects.renewal), (1, Renewal::Now));
}

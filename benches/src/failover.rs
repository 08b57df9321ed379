//! How long writes stop when the leader goes.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use zabra_harness::{Client, Ensemble, request, wait_until};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Fault {
    Kill,
    Freeze,
    Stop,
}

/// Stops the writer when dropped, so that a wait that gives up does not leave it running.
struct End<'a>(&'a AtomicBool);

impl Drop for End<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// The longest time between two acknowledged writes of one client on a follower. If it loses its
/// connection it tries again every millisecond, which is far keener than any stock client.
pub(crate) fn write_gap(ensemble: &mut Ensemble, fault: Fault) -> Duration {
    let (leader, follower) = (ensemble.leader(), ensemble.followers()[0]);
    let (client, address) = (ensemble.client(follower), ensemble.address(follower));
    let (acknowledged, is_over) = (AtomicU64::new(0), AtomicBool::new(false));
    let wait_for_writes = || {
        let target = acknowledged.load(Ordering::Relaxed) + 1000;
        wait_until("writes to be acknowledged", || acknowledged.load(Ordering::Relaxed) >= target);
    };
    let gap = thread::scope(|scope| {
        let end = End(&is_over);
        let writer = scope.spawn(|| write_steadily(client, address, &acknowledged, &is_over));
        wait_for_writes();
        match fault {
            Fault::Kill => ensemble.kill(leader),
            Fault::Freeze => ensemble.pause(leader),
            Fault::Stop => _ = ensemble.terminate(leader),
        }
        wait_for_writes();
        drop(end);
        writer.join().expect("the writer does not panic")
    });
    if let Fault::Freeze = fault {
        ensemble.kill(leader);
    }
    ensemble.start(leader);
    gap
}

fn write_steadily(
    mut client: Client,
    address: SocketAddr,
    acknowledged: &AtomicU64,
    is_over: &AtomicBool,
) -> Duration {
    let (mut last, mut longest) = (None::<Instant>, Duration::ZERO);
    while !is_over.load(Ordering::Relaxed) {
        if client.try_call(request::set_data("/", "x")).is_ok_and(|reply| reply.result.is_ok()) {
            let is_warm = acknowledged.fetch_add(1, Ordering::Relaxed) > 900;
            longest = longest.max(
                last.replace(Instant::now())
                    .filter(|_| is_warm)
                    .map_or(Duration::ZERO, |last| last.elapsed()),
            );
        } else if let Ok(resumed) = Client::resume(address, client.session()) {
            client = resumed;
        } else {
            thread::sleep(Duration::from_millis(1));
        }
    }
    longest
}

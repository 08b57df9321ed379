//! One round of faults, from their striking to their healing.

use zabra_checks::Promise;
use zabra_checks::history::Record;
use zabra_harness::Member;

use crate::faults::Fault;
use crate::nemesis::Nemesis;
use crate::probe;

/// How long a majority has to take a sync while the rest is out of reach: time for many elections.
const MAJORITY_PATIENCE_MS: u64 = 10_000;

impl Nemesis<'_> {
    /// Strikes with each of `faults`, lets them work, and heals them all. Says whether any struck.
    pub(crate) fn episode(&mut self, faults: &[&Fault]) -> anyhow::Result<bool> {
        // ZooKeeper's sync asks no quorum, so there it would show nothing.
        let must_progress = matches!(faults, [fault] if fault.spares_a_majority)
            && !self.cluster.setup.target.is_zookeeper()
            && self.is_whole();
        let mut struck = Vec::new();
        for fault in faults {
            let start = self.recorder.now();
            struck.extend((fault.strike)(self)?.map(|detail| (fault.name.to_owned(), start, detail)));
        }
        let hold_ms = faults.iter().map(|fault| self.random.u64(fault.hold_ms.clone())).max();
        self.wait(hold_ms.unwrap_or(0));
        // Only now, when those that are cut off have had time to disturb the rest.
        if must_progress && let [(kind, _, detail)] = struck.as_slice() {
            self.demand_a_sync(&format!("{kind} ({detail})"));
        }
        let (end, has_struck) = (self.recorder.now(), !struck.is_empty());
        for (kind, start, detail) in struck {
            self.recorder.record(Record::Fault { kind, start, end, detail });
        }
        self.heal().map(|()| has_struck)
    }

    /// Some member must get a sync through the log while `fault` lasts.
    fn demand_a_sync(&mut self, fault: &str) {
        let first = probe::sync_through_any(&self.cluster.client_addresses());
        self.wait_until(MAJORITY_PATIENCE_MS, |_| first.get().is_some());
        match first.get() {
            Some(member) => {
                let detail = format!("member {} took a sync during {fault}", member + 1);
                self.recorder.kept(Promise::Progress, detail);
            }
            None if self.cluster.ensemble.members.iter().all(Member::is_up) => {
                let detail = format!("no member took a sync in {MAJORITY_PATIENCE_MS} ms of {fault}");
                self.recorder.broken(Promise::Progress, detail);
            }
            // One that came upon old damage may have taken the majority with it. Exits are judged apart.
            None => {}
        }
    }
}

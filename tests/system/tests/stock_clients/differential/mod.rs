//! The same random requests go to three zabra members and to one ZooKeeper; every reply and event must match.
//!
//! `ZABRA_TEST_SEEDS=7,8,9` runs other seeds than the usual ones.

mod generator;
mod side;

use std::collections::{BTreeMap, HashSet};

use zabra_harness::{Ensemble, EnsembleBuilder, Server, request};
use zabra_types::{Code, EventKind, Read, Request};

use self::generator::{Action, Generator};
use self::side::{Outcome, Side};
use crate::support::{DIGEST_OF_U, server};

const USUAL_SEEDS: &str = "1";
const STEPS: usize = 5000;
const STEPS_SHOWN_ON_FAILURE: usize = 12;

fn configured(builder: EnsembleBuilder) -> EnsembleBuilder {
    builder
        .set("extendedTypesEnabled", true)
        .set("DigestAuthenticationProvider.superDigest", DIGEST_OF_U)
        // The two would not reap at the same step.
        .set("znode.container.checkIntervalMs", 3_600_000)
}

/// What a run has exercised, so that a generator that produces only failures cannot pass.
#[derive(Debug, Default)]
struct Coverage {
    results: BTreeMap<i32, usize>,
    events: HashSet<EventKind>,
}

impl Coverage {
    fn record(&mut self, outcome: &Outcome) {
        *self.results.entry(outcome.result.as_ref().map_or_else(|code| code.number(), |_| 0)).or_default() +=
            1;
        self.events.extend(outcome.events.iter().flatten().map(|(kind, _)| *kind));
    }

    fn assert_broad(&self) {
        use Code::*;
        let codes = [
            BadArguments,
            NoNode,
            NoAuth,
            BadVersion,
            NoChildrenForEphemerals,
            NodeExists,
            NotEmpty,
            InvalidAcl,
            NoWatcher,
        ];
        assert!(codes.iter().all(|code| self.results.contains_key(&code.number())), "{self:?}");
        assert!(self.results[&0] > STEPS / 3 && self.events.len() == 4, "{self:?}");
    }
}

/// ZooKeeper 3.8 answers exists without the right to read; 3.9 and zabra do not.
fn differs_by_release(reference: &mut Side, session: usize, action: &Action) -> bool {
    let Action::Request(Request::Read(Read::Exists { path, .. })) = action else { return false };
    reference.client(session).call(request::get_data(path)) == Err(Code::NoAuth)
}

fn compare(seed: u64) {
    let mut reference = Side::new(
        "ZooKeeper",
        configured(Ensemble::builder(Server::ZooKeeper, 1)).set("forceSync", "no").start(),
    );
    // An ensemble of ZooKeeper 3.8 now and then leaves one of the concurrent syncs unanswered.
    let members = if server() == Server::ZooKeeper { 1 } else { 3 };
    let mut subject = Side::new("the subject", configured(Ensemble::builder(server(), members)).start());
    let mut generator = Generator::new(seed);
    let mut coverage = Coverage::default();
    let mut history: Vec<String> = Vec::new();

    for step in 0..STEPS {
        let (session, action) = generator.next_action();
        if differs_by_release(&mut reference, session, &action) {
            continue;
        }
        history.push(format!("step {step}, session {session}: {action:?}"));
        let (expected, actual) = (reference.perform(session, &action), subject.perform(session, &action));
        assert!(
            expected == actual,
            "seed {seed} differs at the last of these steps:\n{}\nZooKeeper: {expected:?}\nsubject:   {actual:?}",
            history[history.len().saturating_sub(STEPS_SHOWN_ON_FAILURE)..].join("\n"),
        );
        generator.learn(&expected);
        coverage.record(&expected);
    }
    println!("seed {seed}: {coverage:?}");
    coverage.assert_broad();
}

#[test]
fn random_requests_get_the_same_replies_and_events_as_from_zookeeper() {
    let seeds = std::env::var("ZABRA_TEST_SEEDS").unwrap_or(USUAL_SEEDS.to_owned());
    seeds.split(',').for_each(|seed| compare(seed.parse().expect("a seed is a number")));
}

//! What the checks found, under the name of each promise.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

const VIOLATIONS_SHOWN: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Promise {
    Durable,
    OneOrder,
    ClientOrder,
    LocalReads,
    Watches,
    Sessions,
    InvisibleElections,
    DamageIsNeverServed,
    Locks,
    ExactlyOnce,
    ChangeStreams,
    Progress,
}

impl Promise {
    /// Those that some workload tests.
    pub const OF_WORKLOADS: [Self; 10] = [
        Self::Durable,
        Self::OneOrder,
        Self::ClientOrder,
        Self::LocalReads,
        Self::Watches,
        Self::Sessions,
        Self::InvisibleElections,
        Self::Locks,
        Self::ExactlyOnce,
        Self::ChangeStreams,
    ];

    /// ZooKeeper's `sync` asks no quorum, its members answer pings while cut off, and its elections drop
    /// every connection.
    fn is_made_by_zookeeper(self) -> bool {
        !matches!(self, Self::LocalReads | Self::Sessions | Self::InvisibleElections)
    }
}

impl fmt::Display for Promise {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Durable => "durable",
            Self::OneOrder => "one-order",
            Self::ClientOrder => "client-order",
            Self::LocalReads => "local-reads",
            Self::Watches => "watches",
            Self::Sessions => "sessions",
            Self::InvisibleElections => "invisible-elections",
            Self::DamageIsNeverServed => "damage-is-never-served",
            Self::Locks => "locks",
            Self::ExactlyOnce => "exactly-once",
            Self::ChangeStreams => "change-streams",
            Self::Progress => "progress",
        })
    }
}

#[derive(Debug, Default)]
struct Findings {
    /// How many observations could have shown a violation.
    evidence: usize,
    violations: Vec<String>,
    shortfalls: Vec<String>,
}

#[derive(Debug, Default)]
pub struct Verdict {
    pub is_zookeeper: bool,
    findings: BTreeMap<Promise, Findings>,
}

impl Verdict {
    /// Counts one observation, which is a violation unless it `holds`.
    pub fn expect(&mut self, promise: Promise, holds: bool, explain: impl FnOnce() -> String) {
        let findings = self.findings.entry(promise).or_default();
        findings.evidence += 1;
        if !holds {
            findings.violations.push(explain());
        }
    }

    /// A check that saw too little has not passed.
    pub fn require(&mut self, promise: Promise, what: &str, seen: usize, needed: usize) {
        if seen < needed {
            let shortfall = format!("saw {seen} {what}, and needs {needed}");
            self.findings.entry(promise).or_default().shortfalls.push(shortfall);
        }
    }

    /// The first violation of `promise`.
    pub fn violation(&self, promise: Promise) -> Option<&str> {
        self.findings.get(&promise)?.violations.first().map(String::as_str)
    }

    /// The first violation of each promise that has one.
    pub fn violations(&self) -> impl Iterator<Item = (Promise, &str)> {
        self.findings.keys().filter_map(|&promise| Some((promise, self.violation(promise)?)))
    }

    /// How many observations bore on each promise.
    pub fn evidence(&self) -> impl Iterator<Item = (Promise, usize)> {
        self.findings.iter().map(|(&promise, findings)| (promise, findings.evidence))
    }

    fn binds(&self, promise: Promise) -> bool {
        !self.is_zookeeper || promise.is_made_by_zookeeper()
    }

    pub fn has_passed(&self) -> bool {
        self.findings.iter().all(|(&promise, findings)| {
            findings.shortfalls.is_empty() && (findings.violations.is_empty() || !self.binds(promise))
        })
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (&promise, Findings { evidence, violations, shortfalls }) in &self.findings {
            let state = match violations.len() {
                0 if shortfalls.is_empty() => "holds".to_owned(),
                0 => "NOT SHOWN".to_owned(),
                count if self.binds(promise) => format!("BROKEN {count} times"),
                count => format!("is no promise of ZooKeeper's, and was broken {count} times"),
            };
            writeln!(f, "  {promise:<23} {state} in {evidence} observations")?;
            for detail in violations.iter().take(VIOLATIONS_SHOWN).chain(shortfalls) {
                writeln!(f, "      {detail}")?;
            }
        }
        Ok(())
    }
}

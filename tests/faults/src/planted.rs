//! Proves the checks: each bug planted in the server must break the promise that it is aimed at.

use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use zabra_checks::Promise::{self, *};
use zabra_checks::workloads;

use crate::run::Plan;
use crate::target::Target;
use crate::{faults, seeds};

/// A bug shows only if a fault falls at the right moment, so it gets several short runs.
const SEEDS: u64 = 10;
const DURATION: Duration = Duration::from_secs(9);

/// The only ways to set a hook off.
const HOOK_VARIABLES: [&str; 2] = ["ZABRA_CRASH_POINTS", "ZABRA_PLANTED_BUG"];

pub(crate) struct PlantedBug {
    /// What the server passes to `faults::is_planted`.
    pub(crate) name: &'static str,
    breaks: Promise,
    workload: &'static str,
    fault: &'static str,
}

pub(crate) const ALL: &[PlantedBug] = &[
    PlantedBug { name: "acknowledge-before-sync", breaks: Durable, workload: "set", fault: "power-loss" },
    PlantedBug {
        name: "skip-the-repeat-check",
        breaks: InvisibleElections,
        workload: "pipeline",
        fault: "reset",
    },
    PlantedBug { name: "sync-without-a-quorum", breaks: LocalReads, workload: "register", fault: "delay" },
    PlantedBug { name: "drop-a-watch-event", breaks: Watches, workload: "watches", fault: "clock" },
    PlantedBug {
        name: "answer-pings-while-cut-off",
        breaks: Sessions,
        workload: "sessions",
        fault: "partition",
    },
    PlantedBug { name: "expire-early", breaks: Sessions, workload: "sessions", fault: "clock" },
    PlantedBug {
        name: "trust-a-damaged-log",
        breaks: DamageIsNeverServed,
        workload: "set",
        fault: "truncate",
    },
    PlantedBug { name: "apply-a-resent-write", breaks: ExactlyOnce, workload: "once", fault: "kill" },
    PlantedBug { name: "drop-a-change", breaks: ChangeStreams, workload: "mirror", fault: "kill" },
];

/// The violation that gave `bug` away, if any did.
fn hunt(bug: &PlantedBug, target: &Target, output: &Path) -> anyhow::Result<Option<String>> {
    for seed in 0..SEEDS {
        let plan = Plan {
            target,
            seed,
            duration: DURATION,
            members: Some(3),
            workloads: vec![workloads::named(bug.workload).context("no such workload")?],
            faults: vec![faults::named(bug.fault).context("no such fault")?],
            planted_bug: Some(bug.name),
        };
        let (_, verdict) = seeds::run_and_judge(&plan, &output.join(bug.name))?;
        if let Some(violation) = verdict.violation(bug.breaks) {
            return Ok(Some(format!("by {} in seed {seed}\n    {violation}", bug.breaks)));
        }
    }
    Ok(None)
}

/// Says whether every bug was caught.
pub(crate) fn hunt_all(target: &Target, jobs: usize, output: &Path) -> bool {
    let caught = seeds::in_parallel(ALL, jobs, |bug| {
        let outcome = hunt(bug, target, output);
        match &outcome {
            Ok(Some(how)) => println!("{}: caught {how}", bug.name),
            Ok(None) => println!("{}: NOT CAUGHT by {}", bug.name, bug.breaks),
            Err(error) => println!("{}: FAILED to run: {error:#}", bug.name),
        }
        matches!(outcome, Ok(Some(_)))
    });
    !caught.contains(&false)
}

/// Says whether `binary` is free of the hooks. It looks at the hooked binary too, to know that it would see them.
pub(crate) fn is_free_of_hooks(binary: &Path, hooked_binary: &Path) -> anyhow::Result<bool> {
    let found_in = |binary: &Path| -> anyhow::Result<Vec<&str>> {
        let contents = std::fs::read(binary).with_context(|| format!("cannot read {}", binary.display()))?;
        let text = String::from_utf8_lossy(&contents);
        Ok(HOOK_VARIABLES.into_iter().filter(|variable| text.contains(variable)).collect())
    };
    anyhow::ensure!(
        found_in(hooked_binary)? == HOOK_VARIABLES,
        "{} lacks the hooks",
        hooked_binary.display()
    );
    let found = found_in(binary)?;
    println!("hooks in {}: {found:?}", binary.display());
    Ok(found.is_empty())
}

//! All that a seed chooses before the run begins: the ensemble, the workloads and the faults.

use std::fmt;
use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use zabra_checks::workloads::{self, Workload};

/// No member's clock runs faster or slower than this, so no two differ by more than 1%.
const MAX_DRIFT_PPM: i64 = 5000;

/// No fault strikes an ensemble that is grown until it has had this long to grow.
const GROWTH_MS: u64 = 6000;

/// The settings and the clock of one member.
#[derive(Clone, Copy, Debug)]
pub struct MemberPlan {
    pub election_timeout: Duration,
    pub checkpoint_bytes: Option<u64>,
    pub max_session_timeout: Duration,
    pub history_changes: usize,
    /// Whether it keeps the ensemble at version 1 until it is first restarted.
    pub starts_as_old_release: bool,
    pub drift_ppm: i64,
    pub first_start: Duration,
    /// The zone that it names if it is discovered.
    pub zone: &'static str,
}

/// One fault at one time. Its own seed chooses the rest, so that leaving out others changes it as little as can be.
#[derive(Clone, Copy)]
pub struct Strike {
    pub number: usize,
    pub at: Duration,
    pub fault: &'static str,
    pub seed: u64,
}

/// How an ensemble comes to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// Its members found it together.
    Founded,
    /// Its members import the data of ZooKeeper servers.
    Imported,
    /// The first member founds it alone, with a file that lists no other, and an operator adds the rest.
    Grown,
    /// Its members find each other by a name, and choose their own voters.
    Discovered,
}

pub struct Plan {
    pub seed: u64,
    pub origin: Origin,
    pub voters: usize,
    pub observers: usize,
    /// Those of the founding members, and of one that an operator may add.
    pub members: Vec<MemberPlan>,
    pub workloads: Vec<&'static Workload>,
    /// How many times longer than usual their clients pause. Some faults show only in an ensemble that is nearly idle.
    pub slowness: u64,
    /// Whether one more client writes 40 MiB a second.
    pub has_flood: bool,
    /// Whether one more session has over 10,000 ephemerals.
    pub has_crowd: bool,
    pub strikes: Vec<Strike>,
    /// When the last fault may begin.
    pub storm: Duration,
    /// Whether a discovered ensemble forgets silent members within the run, and lets voters leave with no successor.
    pub may_shrink: bool,
    /// Whether the run ends with the loss of the ensemble, and a restore or a recovery.
    pub has_disaster: bool,
}

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

impl Plan {
    pub fn of(seed: u64, faults: Vec<&'static str>) -> Self {
        let random = &mut Rng::with_seed(seed);
        let voters = pick(random, &[1, 1, 2, 2, 3, 3, 3, 3, 3, 3, 3, 3, 3, 4, 5, 5, 5]);
        let origin = match random.u8(..12) {
            0 => Origin::Imported,
            1 if voters >= 3 => Origin::Grown,
            2 | 3 if voters != 2 => Origin::Discovered,
            _ => Origin::Founded,
        };
        let is_discovered = origin == Origin::Discovered;
        let observers = pick(random, if is_discovered { &[1, 1, 2] } else { &[0, 0, 0, 1] });
        let start_spread_ms = if is_discovered { pick(random, &[10, 100, 3000]) } else { 100 };
        let zones: &[&str] = if random.bool() { &[""] } else { &["a", "a", "b", "c"] };
        let has_flood = random.u8(..150) == 0;
        let mut workloads = workloads::ALL.to_vec();
        random.shuffle(&mut workloads[1..]);
        workloads.truncate(random.usize(2..=3));

        // Some workloads count on sessions that outlast every fault.
        let needs_long_sessions = workloads.iter().any(|it| workloads::NEED_EXTENSIONS.contains(&it.name));
        let has_mixed_timeouts = !needs_long_sessions && random.u8(..3) == 0;
        let has_drift = random.bool();
        let has_old_release = !has_mixed_timeouts && random.u8(..5) == 0;
        let election_ms = pick(random, &[300, 600, 600, 600, 1000]);
        let mut member = |_| MemberPlan {
            election_timeout: Duration::from_millis(if random.u8(..8) == 0 { 600 } else { election_ms }),
            checkpoint_bytes: (!has_flood).then(|| pick(random, &[8 << 10, 32 << 10, 64 << 10])),
            max_session_timeout: Duration::from_secs(if has_mixed_timeouts {
                pick(random, &[1, 60])
            } else {
                60
            }),
            history_changes: pick(random, &[50, 100_000]),
            starts_as_old_release: has_old_release && random.bool(),
            drift_ppm: if has_drift { random.i64(-MAX_DRIFT_PPM..=MAX_DRIFT_PPM) } else { 0 },
            first_start: Duration::from_millis(random.u64(..start_spread_ms)),
            zone: pick(random, zones),
        };
        let members = (0..=voters + observers).map(&mut member).collect();
        let calm_ms = match origin {
            Origin::Grown => GROWTH_MS,
            Origin::Founded if random.u8(..6) != 0 => 2000,
            Origin::Discovered if random.bool() => 4000,
            Origin::Founded | Origin::Imported | Origin::Discovered => 0,
        };
        let storm = Duration::from_millis(calm_ms + random.u64(6000..18_000));
        let favoured: &[&str] = match voters {
            // Only a member that stands still makes anything pile up.
            _ if has_flood => &["hung-disk", "hung-disk", "hung-disk", "pause"],
            _ if is_discovered => &["scale", "scale", "lose-a-voter", "unlisted"],
            // Only here does an older copy keep its files.
            2 => &["older-copy"; 8],
            _ => &[],
        };
        let strikes = choose_strikes(random, faults, favoured, calm_ms..storm.as_millis() as u64);
        Self {
            seed,
            origin,
            voters,
            observers,
            members,
            workloads,
            slowness: pick(random, &[1, 3, 6, 12]),
            has_flood,
            strikes,
            storm,
            may_shrink: random.u8(..3) == 0,
            has_disaster: random.u8(..8) == 0,
            has_crowd: random.u8(..100) == 0,
        }
    }

    /// Whether it has the workload or the fault called `name`, or is as `flood`, `disaster`, `grown` or `5-voters` says.
    pub fn has(&self, name: &str) -> bool {
        self.strikes.iter().any(|strike| strike.fault == name)
            || self.workloads.iter().any(|workload| workload.name == name)
            || (self.has_flood && name == "flood")
            || (self.has_crowd && name == "crowd")
            || (self.has_disaster && name == "disaster")
            || name.eq_ignore_ascii_case(&format!("{:?}", self.origin))
            || name == format!("{}-voters", self.voters)
    }
}

/// Most kinds of fault are switched off in each run, so that the others strike often enough to meet.
fn choose_strikes(
    random: &mut Rng,
    mut kinds: Vec<&'static str>,
    favoured: &[&'static str],
    times_ms: Range<u64>,
) -> Vec<Strike> {
    random.shuffle(&mut kinds);
    kinds.truncate(pick(random, &[1, 2, 2, 3, 3, 4, 6, usize::MAX]));
    kinds.extend(favoured);
    let mut times: Vec<u64> = (0..random.usize(1..=12)).map(|_| random.u64(times_ms.clone())).collect();
    times.sort_unstable();
    let strike = |(number, at_ms)| Strike {
        number,
        at: Duration::from_millis(at_ms),
        fault: pick(random, &kinds),
        seed: random.u64(..),
    };
    times.into_iter().enumerate().map(strike).collect()
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { seed, origin, voters, observers, .. } = self;
        let mut workloads: Vec<&str> = self.workloads.iter().map(|workload| workload.name).collect();
        workloads.extend(self.has_flood.then_some("flood"));
        workloads.extend(self.has_crowd.then_some("crowd"));
        write!(
            f,
            "seed {seed}: {origin:?}, {voters} voters, {observers} observers, workloads {}",
            workloads.join(", ")
        )
    }
}

//! What a run leaves behind: a digest of every step, a timeline, counts of rare paths, and broken promises.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Write};

use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::{Event, Metadata, Subscriber, span};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::world::executor::{self, current_machine, now};

pub const OLDER_COPY_NOTICED: &str = "older copy noticed";
pub const SERVED_TOO_SLOWLY: &str = "follower served too slowly";

/// Paths that only a mixture of faults reaches, by the words that a member logs there.
pub const RARE_PATHS: [(&str, &str); 24] = [
    ("edit took effect", "the edited server lines have taken effect"),
    ("voter replaced", "taking the vote from member"),
    ("member forgotten", "which is long gone"),
    ("stillborn ensemble given up", "has never started; looking for another"),
    ("leader abdicated", "giving up the leadership"),
    ("follower unserved", "the leader does not serve this member"),
    (SERVED_TOO_SLOWLY, "the leader is too slow for this member"),
    ("older copy caught up", "catching up from an older copy"),
    ("divergence noticed", "its tree differs"),
    ("data imported", "importing ZooKeeper's data"),
    ("snapshot installed", "catching up from the leader's snapshot"),
    ("snapshot interrupted", "cannot take a snapshot from the leader"),
    ("checkpoint rebuilt", "rebuilding the checkpoint"),
    ("room on the disk again", "the disk has room again"),
    ("damaged data set aside", "setting this member's data aside"),
    ("damage covered by the checkpoint", "the checkpoint holds all that was there"),
    ("doubtful log tail", "ended in unreadable bytes"),
    (OLDER_COPY_NOTICED, "it is an older copy"),
    ("new directory joined", "is joining with a new data directory"),
    ("clients sent away", "out of touch with a quorum"),
    ("session expired", "expiring session"),
    ("version raised", "the ensemble is at version"),
    ("founded from old data", "forming a new ensemble from"),
    ("founded from nothing", "forming a new ensemble"),
];

thread_local! {
    static DIGEST: Cell<u64> = const { Cell::new(0) };
    static IS_PRINTED: Cell<bool> = const { Cell::new(false) };
    static COUNTS: RefCell<BTreeMap<String, usize>> = RefCell::default();
    static VIOLATIONS: RefCell<Vec<String>> = RefCell::default();
    static ENSEMBLES: RefCell<BTreeSet<String>> = RefCell::default();
    static LAST_FOUNDER: Cell<Option<usize>> = const { Cell::new(None) };
    static WARNINGS: RefCell<Vec<(usize, String)>> = RefCell::default();
}

/// Starts collecting what members log. The timeline is printed if there is a `detail` for it.
pub fn begin(detail: Option<LevelFilter>) {
    IS_PRINTED.set(detail.is_some());
    _ = tracing::subscriber::set_global_default(Collector(detail.unwrap_or(LevelFilter::INFO)));
    std::panic::set_hook(Box::new(|panic| {
        eprintln!("{panic}");
        violate("no-panic", panic);
    }));
}

/// Adds `text` to the digest and not to the timeline.
pub fn absorb(text: &str) {
    DIGEST.set(xxh3_64_with_seed(text.as_bytes(), DIGEST.get()));
}

fn print(text: &str) {
    if IS_PRINTED.get() {
        let who = if current_machine() == 0 { "--".to_owned() } else { format!("m{}", current_machine()) };
        println!(
            "{:8.3} {who:<3} {}",
            now().as_secs_f64(),
            text.escape_debug().to_string().replace("\\'", "'")
        );
    }
}

/// Adds a line to the timeline.
pub fn say(text: impl fmt::Display) {
    let text = text.to_string();
    absorb(&text);
    print(&text);
}

pub fn count(what: &str, times: usize) {
    COUNTS.with_borrow_mut(|counts| *counts.entry(what.to_owned()).or_default() += times);
}

pub fn times_reached(what: &str) -> usize {
    COUNTS.with_borrow(|counts| counts.get(what).copied().unwrap_or(0))
}

/// Fails the run, because the promise called `promise` is broken.
pub fn violate(promise: impl fmt::Display, detail: impl fmt::Display) {
    say(format!("BROKEN {promise}: {detail}"));
    VIOLATIONS.with_borrow_mut(|violations| violations.push(format!("{promise}: {detail}")));
}

pub fn has_failed() -> bool {
    VIOLATIONS.with_borrow(|violations| !violations.is_empty())
}

/// How many ensembles have committed anything.
pub fn ensembles() -> usize {
    ENSEMBLES.with_borrow(BTreeSet::len)
}

/// The member that has begun to found an ensemble since this was last called, if any has.
pub fn take_founder() -> Option<usize> {
    LAST_FOUNDER.take()
}

/// The warnings and errors since the last call, each with the machine that logged it.
pub fn take_warnings() -> Vec<(usize, String)> {
    WARNINGS.take()
}

/// The digest, the counts and the violations.
pub fn finish() -> (u64, BTreeMap<String, usize>, Vec<String>) {
    (DIGEST.get() ^ executor::digest(), COUNTS.take(), VIOLATIONS.take())
}

struct Collector(LevelFilter);

impl Subscriber for Collector {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        let is_wanted = metadata.target().starts_with("zabra") && *metadata.level() <= self.0;
        let is_rafts = self.0 == LevelFilter::TRACE && metadata.target().starts_with("openraft");
        metadata.is_event() && (is_wanted || (is_rafts && *metadata.level() <= LevelFilter::INFO))
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(self.0)
    }

    fn event(&self, event: &Event<'_>) {
        let (mut text, metadata) = (String::new(), event.metadata());
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| match field.name() {
            "message" => _ = write!(text, "{value:?}"),
            name => _ = write!(text, " {name}={value:?}"),
        });
        // The digest must not depend on how much is shown.
        if *metadata.level() > LevelFilter::INFO || !metadata.target().starts_with("zabra") {
            return print(&text);
        }
        say(&text);
        if let Some((path, _)) = RARE_PATHS.iter().find(|(_, words)| text.contains(words)) {
            count(path, 1);
        }
        if let Some(ensemble) = text.strip_prefix("this member is in the ensemble ") {
            ENSEMBLES.with_borrow_mut(|ensembles| ensembles.insert(ensemble.to_owned()));
        }
        if text.starts_with("forming a new ensemble") {
            LAST_FOUNDER.set(Some(current_machine()));
        }
        if *metadata.level() <= LevelFilter::WARN {
            WARNINGS.with_borrow_mut(|warnings| warnings.push((current_machine(), text)));
        }
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}

    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}

    fn enter(&self, _: &span::Id) {}

    fn exit(&self, _: &span::Id) {}
}

//! All that happened in a run, in a form that can be saved and judged again.

use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::path::Path;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use zabra_host::time::Instant;
use zabra_types::{SessionId, Zxid};

use crate::verdict::Promise;

/// Microseconds since the run began, on the harness's monotonic clock.
pub type Time = u64;

pub fn micros(duration: Duration) -> Time {
    duration.as_micros() as Time
}

pub fn seconds(time: Time) -> String {
    format!("{:.3}s", time as f64 / 1e6)
}

/// What was asked. Znodes hold decimal numbers.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    Connect {
        timeout: Time,
    },
    Create,
    Delete,
    Set {
        value: i64,
        expected_version: i32,
    },
    Multi,
    Get,
    List,
    MultiRead,
    Sync,
    Ping,
    Close,
    #[default]
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Done(Answer),
    /// Refused with this error number, and certainly without effect.
    Failed(i32),
    /// It may take effect at any later time, or never.
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Answer {
    pub zxid: Zxid,
    /// The znode's version, after a get or a set. Its cversion, after a listing that asked for the Stat.
    pub version: i32,
    /// The data of each znode that was read.
    pub values: Vec<i64>,
    /// The children that were listed, or the path that was created.
    pub names: Vec<String>,
}

/// Who saw something, and through what.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Witness {
    pub workload: String,
    pub client: usize,
    pub session: SessionId,
    /// Counts the client's connections.
    pub connection: u32,
    /// The `myid` of the member at the other end.
    pub member: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Operation {
    pub by: Witness,
    pub start: Time,
    pub end: Time,
    pub action: Action,
    pub path: String,
    /// Whether a sync went just ahead of it, in the same write to the socket.
    pub follows_sync: bool,
    pub outcome: Outcome,
}

impl Operation {
    pub fn answer(&self) -> Option<&Answer> {
        match &self.outcome {
            Outcome::Done(answer) => Some(answer),
            _ => None,
        }
    }

    pub fn is_write(&self) -> bool {
        matches!(self.action, Action::Create | Action::Delete | Action::Set { .. } | Action::Multi)
    }
}

impl std::fmt::Display for Operation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { by: Witness { client, member, .. }, action, path, .. } = self;
        let (start, end) = (seconds(self.start), seconds(self.end));
        write!(f, "[client {client} on member {member}, {start}..{end}: {action:?} {path} ")?;
        match &self.outcome {
            Outcome::Done(Answer { zxid, version, values, .. }) => {
                write!(f, "gave zxid {zxid:#x}, version {version}, values {values:?}]")
            }
            other => write!(f, "{other:?}]"),
        }
    }
}

/// A lock or leadership was surely held from `start` to `end`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tenure {
    pub client: usize,
    pub path: String,
    pub token: Zxid,
    pub start: Time,
    pub end: Time,
}

/// One client's records are in the order of its connection's frames.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Record {
    Began {
        seed: u64,
        members: usize,
        is_zookeeper: bool,
        workloads: Vec<String>,
    },
    Operation(Operation),
    /// `zxid` is -1 where the server does not tell.
    Notified {
        by: Witness,
        at: Time,
        path: String,
        zxid: Zxid,
    },
    /// The server hung up or fell silent.
    Disconnected {
        by: Witness,
        at: Time,
        cause: String,
    },
    Held(Tenure),
    /// A guard of `path` set a znode to its token, in its own transaction.
    Fenced {
        path: String,
        token: Zxid,
        /// The version that it made, or `None` if it was refused as no longer held.
        version: Option<i32>,
    },
    Fault {
        kind: String,
        start: Time,
        end: Time,
        detail: String,
    },
    /// A whole ensemble lost its leader, and nothing else was wrong.
    Failover {
        leader: usize,
        start: Time,
        end: Time,
        /// The `myid` of each other member, and why the probe connected to it was lost, if it was.
        probes: Vec<(usize, Option<String>)>,
    },
    /// Each member's digest, at one zxid.
    Digests(Vec<String>),
    /// What the harness saw for itself of processes, files and frames: a promise kept.
    Kept {
        promise: Promise,
        at: Time,
        detail: String,
    },
    /// Likewise, a promise broken.
    Broken {
        promise: Promise,
        at: Time,
        detail: String,
    },
    Ended,
}

#[derive(Debug, Default)]
pub struct History(pub Vec<Record>);

impl History {
    pub fn operations(&self) -> impl Iterator<Item = &Operation> {
        self.0.iter().filter_map(|record| match record {
            Record::Operation(operation) => Some(operation),
            _ => None,
        })
    }

    /// The operations on `directory` and below it.
    pub fn under<'a>(&'a self, directory: &'a str) -> impl Iterator<Item = &'a Operation> {
        self.operations().filter(move |operation| operation.path.starts_with(directory))
    }

    /// Writes one JSON record a line.
    pub fn save(&self, path: &Path) -> anyhow::Result<()> {
        let mut file = BufWriter::new(File::create(path)?);
        for record in &self.0 {
            serde_json::to_writer(&mut file, record)?;
            writeln!(file)?;
        }
        Ok(file.flush()?)
    }

    pub fn load(path: &Path) -> anyhow::Result<Self> {
        let lines = BufReader::new(File::open(path)?).lines();
        lines.map(|line| Ok(serde_json::from_str(&line?)?)).collect::<anyhow::Result<_>>().map(Self)
    }
}

/// Pairs each operation that succeeded with its answer.
pub fn answered<'a>(
    operations: impl Iterator<Item = &'a Operation>,
) -> impl Iterator<Item = (&'a Operation, &'a Answer)> {
    operations.filter_map(|operation| Some((operation, operation.answer()?)))
}

/// The history as it is being written, by many threads.
pub struct Recorder {
    began: Instant,
    records: Mutex<Vec<Record>>,
}

impl Default for Recorder {
    fn default() -> Self {
        Self { began: Instant::now(), records: Mutex::default() }
    }
}

impl Recorder {
    pub fn now(&self) -> Time {
        micros(self.began.elapsed())
    }

    pub fn record(&self, record: Record) {
        self.records.lock().push(record);
    }

    pub fn kept(&self, promise: Promise, detail: String) {
        self.record(Record::Kept { promise, at: self.now(), detail });
    }

    pub fn broken(&self, promise: Promise, detail: String) {
        self.record(Record::Broken { promise, at: self.now(), detail });
    }

    pub fn finish(&self) -> History {
        History(std::mem::take(&mut self.records.lock()))
    }
}

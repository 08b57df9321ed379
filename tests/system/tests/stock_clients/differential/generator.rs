//! Random requests over a few paths, so that they collide, and a few that are wrong.
//!
//! It avoids what changed between ZooKeeper 3.8, the reference, and 3.9, the model: create2 and bad flags
//! in a multi, a lone check, watches of different modes on one connection, and checkWatches, which in 3.8
//! is satisfied by another connection's watch.

use bytes::Bytes;
use fastrand::Rng;
use zabra_types::{
    ANY_VERSION, Acl, Create, NodeKind, Op, OpResult, Permissions, Read, Request, Response, WatchKind,
    WatchMode, WatchSet,
};

use super::side::Outcome;

pub const SESSIONS: usize = 5;
/// The first is the super user, who can undo any lock-out.
pub const CREDENTIALS: [Option<&str>; SESSIONS] =
    [Some("u:p"), Some("ann:a"), None, Some("bob:b"), Some("ann:a")];
/// The one mode of watch that each session uses; `None` is one-shot.
const WATCH_MODES: [Option<WatchMode>; SESSIONS] =
    [None, None, None, Some(WatchMode::Persistent), Some(WatchMode::Recursive)];

const NAMES: [&str; 3] = ["a", "b", "é"];
const ODD_PATHS: [&str; 11] = [
    "/",
    "/zookeeper",
    "/zookeeper/quota",
    "a",
    "/a/",
    "/a//b",
    "/a/.",
    "/a/../b",
    "/missing/.",
    "/a/\u{1}",
    "/a/🦓",
];
const HOUR_MS: i64 = 3_600_000;

/// One step of one session.
#[derive(Debug)]
pub enum Action {
    Request(Request),
    /// Resumes on another connection and sets watches as if it had missed the last few writes.
    Move {
        writes_missed: usize,
        watches: WatchSet,
    },
    /// Ends the session; a new one takes its place.
    Close,
}

pub struct Generator {
    random: Rng,
    /// Paths that were created, which is the only way to know sequential names. Some are gone again.
    created: Vec<String>,
}

impl Generator {
    pub fn new(seed: u64) -> Self {
        Self { random: Rng::with_seed(seed), created: Vec::new() }
    }

    pub fn learn(&mut self, outcome: &Outcome) {
        let results = match &outcome.result {
            Ok(Response::Written(result)) => std::slice::from_ref(result),
            Ok(Response::Multi(Ok(results))) => results,
            _ => &[],
        };
        for result in results {
            if let OpResult::Created { path, .. } = result {
                self.created.push(path.clone());
            }
        }
    }

    pub fn next_action(&mut self) -> (usize, Action) {
        let session = self.random.usize(..SESSIONS);
        let mode = WATCH_MODES[session];
        let request = match self.random.u8(..100) {
            0..=17 => Request::Write(Op::Create(self.create(false))),
            18..=29 => Request::Write(self.delete()),
            30..=39 => Request::Write(self.set_data()),
            40..=44 => {
                Request::Write(Op::SetAcl { path: self.own_path(), acl: self.acl(), version: self.version() })
            }
            45..=54 => Request::Multi((0..self.random.usize(..4)).map(|_| self.multi_part()).collect()),
            55..=82 => Request::Read(self.read(mode.is_none())),
            83..=85 => {
                Request::MultiRead((0..self.random.usize(1..4)).map(|_| self.multi_read_part()).collect())
            }
            86..=94 => self.watch_request(mode),
            95 => Request::WhoAmI,
            // No odd paths: ZooKeeper echoes a character above U+FFFF as invalid UTF-8.
            96 => Request::Sync { path: self.valid_path() },
            97..=98 => return (session, self.move_session(mode)),
            _ => return (session, Action::Close),
        };
        (session, Action::Request(request))
    }

    fn one_in(&mut self, chances: u8) -> bool {
        self.random.u8(..chances) == 0
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())].clone()
    }

    fn valid_path(&mut self) -> String {
        if !self.created.is_empty() && self.random.bool() {
            let age = self.random.usize(..self.created.len().min(6));
            return self.created[self.created.len() - 1 - age].clone();
        }
        (0..self.pick(&[1, 1, 2, 2, 3])).map(|_| format!("/{}", self.pick(&NAMES))).collect()
    }

    fn path(&mut self) -> String {
        if self.one_in(12) { self.pick(&ODD_PATHS).to_owned() } else { self.valid_path() }
    }

    /// Not a built-in znode: locking the root would turn the rest of a run into refusals.
    fn own_path(&mut self) -> String {
        if self.one_in(12) { self.pick(&ODD_PATHS[3..]).to_owned() } else { self.valid_path() }
    }

    fn version(&mut self) -> i32 {
        self.pick(&[ANY_VERSION, ANY_VERSION, ANY_VERSION, 0, 0, 1, 2])
    }

    fn data(&mut self) -> Option<Bytes> {
        let length = self.pick(&[0, 1, 5, 20]);
        (!self.one_in(6)).then(|| (0..length).map(|_| self.random.alphanumeric() as u8).collect())
    }

    fn acl(&mut self) -> Vec<Acl> {
        if !self.one_in(3) {
            return vec![Acl::anyone(Permissions::ALL)];
        }
        let identities = [
            ("world", "anyone"),
            ("world", "anyone"),
            ("auth", ""),
            ("auth", ""),
            ("ip", "127.0.0.0/8"),
            ("ip", "10.1.2.3"),
            ("digest", "nobody:hash"),
            self.pick(&[("world", "else"), ("digest", "plain"), ("ip", "1.2.3"), ("unknown", "x")]),
        ];
        (0..self.pick(&[0, 1, 1, 1, 2, 2, 2, 3]))
            .map(|_| {
                let (scheme, id) = self.pick(&identities);
                let permissions =
                    if self.random.bool() { Permissions::ALL } else { Permissions(self.random.i32(0..32)) };
                Acl::new(permissions, scheme, id)
            })
            .collect()
    }

    fn create(&mut self, in_multi: bool) -> Create {
        let kind = match self.random.u8(..10) {
            0..=5 => NodeKind::Persistent,
            6..=7 => NodeKind::Ephemeral,
            8 => NodeKind::Container,
            _ => NodeKind::Ttl(self.pick(&[HOUR_MS, HOUR_MS, NodeKind::MAX_TTL_MS, 0])),
        };
        let sequential = kind != NodeKind::Container && self.one_in(4);
        let path = match self.random.u8(..3) {
            0 => format!("{}/{}", self.valid_path(), self.pick(&NAMES)),
            _ => self.path(),
        };
        Create {
            path,
            data: self.data(),
            acl: self.acl(),
            kind,
            sequential,
            with_stat: !in_multi && self.random.bool(),
        }
    }

    fn delete(&mut self) -> Op {
        Op::Delete { path: self.path(), version: self.version() }
    }

    fn set_data(&mut self) -> Op {
        Op::SetData { path: self.path(), data: self.data(), version: self.version() }
    }

    fn multi_part(&mut self) -> Op {
        match self.random.u8(..6) {
            0..=1 => Op::Create(self.create(true)),
            2 => self.delete(),
            3..=4 => self.set_data(),
            _ => Op::Check { path: self.path(), version: self.version() },
        }
    }

    fn read(&mut self, may_watch: bool) -> Read {
        let (path, watch) = (self.path(), may_watch && !self.one_in(3));
        match self.random.u8(..12) {
            0..=2 => Read::Exists { path, watch },
            3..=5 => Read::Data { path, watch },
            6..=8 => Read::Children { path, watch, with_stat: self.random.bool() },
            9 => Read::Acl { path },
            10 => Read::DescendantCount { path },
            _ => Read::Ephemerals { prefix: self.pick(&["", "/", "/a", "/a/", "/b"]).to_owned() },
        }
    }

    fn multi_read_part(&mut self) -> Read {
        let (path, watch) = (self.path(), self.random.bool());
        if self.random.bool() {
            Read::Data { path, watch }
        } else {
            Read::Children { path, watch, with_stat: false }
        }
    }

    fn watch_request(&mut self, mode: Option<WatchMode>) -> Request {
        let path = if self.one_in(10) { "/".to_owned() } else { self.valid_path() };
        let kind = match mode {
            Some(mode) if !self.one_in(3) => return Request::AddWatch { path, mode },
            Some(_) => WatchKind::Any,
            None => self.pick(&[WatchKind::Children, WatchKind::Data, WatchKind::Any]),
        };
        Request::RemoveWatches { path, kind }
    }

    fn some_paths(&mut self) -> Vec<String> {
        (0..self.random.usize(..4)).map(|_| self.valid_path()).collect()
    }

    fn move_session(&mut self, mode: Option<WatchMode>) -> Action {
        let mut watches = WatchSet::default();
        match mode {
            None => {
                (watches.data, watches.exist, watches.children) =
                    (self.some_paths(), self.some_paths(), self.some_paths())
            }
            Some(WatchMode::Persistent) => watches.persistent = self.some_paths(),
            Some(WatchMode::Recursive) => watches.recursive = self.some_paths(),
        }
        Action::Move { writes_missed: self.random.usize(..30), watches }
    }
}

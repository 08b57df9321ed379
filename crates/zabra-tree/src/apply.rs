//! Transactions: the only way a tree changes.

use zabra_types::{Code, Op, SessionId};

use crate::history::{Deed, Fences};
use crate::write::Edit;
use crate::{
    CONFIG_PATH, Caller, Change, ConnectionId, EARLIER_TIMEOUT_VERSION, KEPT_EPOCH_VERSION, Lifetime, NodeId,
    Outcome, PASSWORD_BYTES, SLICED_CLOSE_VERSION, Session, Tree,
};

/// The most ephemerals that one [`Txn::CloseSession`] deletes.
pub const CLOSE_SLICE_ZNODES: usize = 10_000;

/// It also stops once their paths are this long together.
const CLOSE_SLICE_PATH_BYTES: usize = 2 << 20;

/// One step of the replicated log, carried out for a [`Caller`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the fields are Session's")]
pub enum Txn {
    /// One change.
    Write(Op),
    /// Changes that apply together or not at all.
    Multi(Vec<Op>),
    /// A write or multi under its client's number. If that number has been applied, this changes nothing and
    /// comes to the same again. The outcomes up to `confirmed` are no longer needed.
    Once { sequence: u64, confirmed: u64, txn: Box<Txn> },
    /// Changes nothing. Whoever sees it applied has seen everything committed before it was sent.
    Sync,
    /// Starts a session on the caller's connection.
    OpenSession { timeout_ms: u32, password: [u8; PASSWORD_BYTES] },
    /// Moves the caller's session from the connection `holder` to the caller's. It fails if the session is
    /// elsewhere by now, so that a handshake long given up cannot evict a later one.
    ResumeSession { timeout_ms: u32, password: Vec<u8>, holder: ConnectionId },
    /// Clears the [earlier timeout](Session::earlier_timeout_ms) of the caller's session, which the leader has
    /// seen run out. It fails if the session has moved to another connection since.
    ForgetEarlierTimeout,
    /// Ends the caller's session. An expiry is the leader doing so in the name of the connection that fell
    /// silent, so it fails if the client has come back through another in the meantime. It deletes one slice of the
    /// session's ephemerals, and the leader repeats it while the session [is ending](Session::is_ending).
    CloseSession,
    /// Deletes a container or TTL znode, if its time is still up.
    Reap { path: String },
}

impl Tree {
    /// Applies `txn` at the leader's time `time_ms`, and appends what it changed to `changes`.
    pub fn apply(
        &mut self,
        caller: &Caller,
        time_ms: i64,
        txn: Txn,
        changes: &mut Vec<Change>,
    ) -> Result<Outcome, Code> {
        // As in ZooKeeper, a write takes a zxid even if it fails.
        if !matches!(
            txn,
            Txn::Sync | Txn::ResumeSession { .. } | Txn::ForgetEarlierTimeout | Txn::Once { .. }
        ) {
            self.zxid += 1;
        }
        if matches!(
            txn,
            Txn::Write(_) | Txn::Multi(_) | Txn::Once { .. } | Txn::ForgetEarlierTimeout | Txn::CloseSession
        ) {
            let may_act = |session: &&Session| !session.is_ending || txn == Txn::CloseSession;
            let session = self.session(caller.session).filter(may_act).ok_or(Code::SessionExpired)?;
            if session.connection != caller.connection {
                return Err(Code::SessionMoved);
            }
        }
        let mut edit = Edit::new(self, caller, time_ms, changes);
        match txn {
            Txn::Write(op) => edit.alone(op).map(Outcome::Written),
            Txn::Once { sequence, confirmed, txn } => {
                if let Some(outcome) =
                    self.session(caller.session).and_then(|session| session.replies.recall(sequence))
                {
                    return outcome;
                }
                let outcome = self.apply(caller, time_ms, *txn, changes);
                self.sessions.update(caller.session, |session| {
                    session.replies.record(sequence, outcome.clone(), confirmed)
                });
                outcome
            }
            Txn::Multi(ops) => Ok(Outcome::Multi(edit.atomically(ops))),
            Txn::Sync => Ok(Outcome::Done),
            Txn::OpenSession { timeout_ms, password } => {
                let id = self.unused_session_id();
                let session = Session::new(id, timeout_ms, password, caller.connection);
                self.sessions.insert_at(self.sessions.records.vacant_slot(), session);
                Ok(Outcome::Attached(id))
            }
            Txn::ResumeSession { timeout_ms, password, holder } => {
                let known = self
                    .session(caller.session)
                    .filter(|session| !session.is_ending && session.has_password(&password));
                let known = known.ok_or(Code::SessionExpired)?.clone();
                if known.connection != holder {
                    return Err(Code::SessionMoved);
                }
                let longest_ms = known.timeout_ms.max(known.earlier_timeout_ms);
                let is_shortened = longest_ms > timeout_ms && self.version() >= EARLIER_TIMEOUT_VERSION;
                let earlier_timeout_ms = if is_shortened { longest_ms } else { 0 };
                let session =
                    Session { timeout_ms, earlier_timeout_ms, connection: caller.connection, ..known };
                self.sessions.update(caller.session, |stored| *stored = session);
                Ok(Outcome::Attached(caller.session))
            }
            Txn::ForgetEarlierTimeout => {
                self.sessions.update(caller.session, |session| session.earlier_timeout_ms = 0);
                Ok(Outcome::Done)
            }
            Txn::CloseSession => {
                for (id, path) in edit.tree.ephemerals_to_close(caller.session) {
                    edit.remove(id, path);
                }
                if self.ephemeral_count(caller.session) > 0 {
                    self.sessions.update(caller.session, |session| session.is_ending = true);
                    return Ok(Outcome::Ending);
                }
                self.sessions.remove(caller.session);
                Ok(Outcome::Closed)
            }
            Txn::Reap { path } => {
                if let Some(id) = edit.tree.find(&path).filter(|&id| edit.tree.is_due(id, time_ms)) {
                    edit.remove(id, path);
                }
                Ok(Outcome::Done)
            }
        }
    }

    fn ephemerals_to_close(&self, session: SessionId) -> Vec<(NodeId, String)> {
        let ephemerals = self.ephemerals_from(session, 0);
        if self.version() < SLICED_CLOSE_VERSION {
            return ephemerals.collect();
        }
        let mut path_bytes = 0;
        let has_room = |(_, path): &(NodeId, String)| {
            let has_room = path_bytes < CLOSE_SLICE_PATH_BYTES;
            path_bytes += path.len();
            has_room
        };
        ephemerals.take(CLOSE_SLICE_ZNODES).take_while(has_room).collect()
    }

    /// The zxid that opens a session is unique for all time, so it serves as the id.
    fn unused_session_id(&self) -> SessionId {
        (self.zxid..).find(|&id| self.session(id).is_none()).unwrap_or(self.zxid)
    }

    /// What was just done to the znode `id`.
    pub(crate) fn change(&self, id: NodeId, path: String, deed: Deed) -> Change {
        Change {
            zxid: self.zxid,
            fences: Fences::above(self, self.nodes[id].parent, &path),
            path,
            node: self.nodes[id].clone(),
            children: self.child_count(id) as u32,
            kept_acl_bytes: if let Deed::AclChanged { old } = &deed { old.unused_bytes() as u32 } else { 0 },
            deed,
        }
    }

    /// Starts the zxids of a new leader: the high 32 bits count epochs.
    pub fn begin_epoch(&mut self) {
        if !self.keeps_epoch {
            self.zxid = ((self.zxid >> 32) + 1) << 32;
        }
    }

    /// Stops elections from raising the epoch. An epoch that was taken from the clock then stays behind the clock,
    /// however many elections there are, so the clock can always give a later ensemble a higher one.
    pub fn keep_epoch(&mut self) {
        self.keeps_epoch = true;
        self.raise_version(KEPT_EPOCH_VERSION);
    }

    /// Makes this the tree of another ensemble. Its sessions get a
    /// `password` that no client has: a client that resumed one would not know what was lost.
    pub fn start_anew(&mut self, password: [u8; PASSWORD_BYTES]) {
        for id in self.sessions().map(|session| session.id).collect::<Vec<SessionId>>() {
            self.sessions.update(id, |session| session.password = password);
        }
    }

    /// Publishes the ensemble's `server.N=...` lines in [`CONFIG_PATH`], if they differ from those there or are a revision.
    pub fn set_config(&mut self, server_lines: &str, is_revision: bool, changes: &mut Vec<Change>) {
        let Some(id) = self.find(CONFIG_PATH) else { return };
        let published = self.nodes[id].data().unwrap_or_default();
        let lines_end = published.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1);
        if &published[..lines_end] == server_lines.as_bytes() && !is_revision {
            return;
        }
        // The members that an ensemble is formed with are version 0.
        if self.zxid != 0 {
            self.zxid += 1;
        }
        let version = self.zxid;
        let text = if server_lines.is_empty() {
            String::new()
        } else {
            format!("{server_lines}version={version:x}")
        };
        self.update(id, |node| {
            node.set_data(Some(text.as_bytes()));
            (node.meta.version, node.meta.mzxid) = (-1, version);
        });
        changes.push(self.change(id, CONFIG_PATH.to_owned(), Deed::DataChanged));
    }

    /// The slots of the container and TTL znodes from `first` on, each with its path if its time is up at `now_ms`.
    pub fn reapable_from(
        &self,
        first: NodeId,
        now_ms: i64,
    ) -> impl Iterator<Item = (NodeId, Option<String>)> {
        self.reapable.range(first..).map(move |&id| (id, self.is_due(id, now_ms).then(|| self.path_of(id))))
    }

    fn is_due(&self, id: NodeId, now_ms: i64) -> bool {
        let node = &self.nodes[id];
        let time_is_up = match node.lifetime() {
            Lifetime::Container => node.meta.creates != 0,
            Lifetime::Ttl(ttl_ms) => now_ms.saturating_sub(node.meta.mtime) > ttl_ms,
            Lifetime::Persistent | Lifetime::Ephemeral(_) => false,
        };
        time_is_up && self.child_count(id) == 0
    }
}

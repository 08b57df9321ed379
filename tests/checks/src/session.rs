//! A workload's client. It moves between members as a real one does, retries nothing, and records everything.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use fastrand::Rng;
use zabra_harness::request;
use zabra_host::time::{Instant, sleep, timeout};
use zabra_types::{Code, Op, OpResult, Read, Reply, Request, Response, SessionId, Zxid};
use zabra_wire::{ConnectRequest, Incoming, PING_XID, ReplyShape, decode_incoming, encode_request};

use crate::connection::Connection;
use crate::history::{Action, Answer, Operation, Outcome, Record, Recorder, Time, Witness, micros};
use crate::verdict::Promise;

/// Outlasts most faults, so that sessions move between members more often than they expire.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(8);

const HANDSHAKE_PATIENCE: Duration = Duration::from_millis(1500);

/// What stands in the history for data that is no number.
const GARBLED: i64 = i64::MIN;

/// What all the clients of a run share.
pub struct Stage<'a> {
    pub recorder: &'a Recorder,
    pub members: Vec<String>,
    pub is_over: AtomicBool,
    /// How many times longer than usual the clients pause between two steps.
    pub slowness: u64,
    /// For each client, when it began the last thing that it succeeded in.
    pub last_success: Vec<AtomicU64>,
}

impl<'a> Stage<'a> {
    /// A stage for `clients` clients, and one more that prepares and concludes.
    pub fn new(recorder: &'a Recorder, members: Vec<String>, clients: usize) -> Self {
        let last_success = (0..=clients).map(|_| AtomicU64::new(0)).collect();
        Self { recorder, members, is_over: AtomicBool::new(false), slowness: 1, last_success }
    }
}

pub struct Session<'a> {
    pub stage: &'a Stage<'a>,
    pub random: Rng,
    /// What the next handshake asks for.
    pub timeout: Duration,
    pub events_received: usize,
    witness: Witness,
    password: Vec<u8>,
    last_zxid: Zxid,
    last_xid: i32,
    connection: Option<Connection>,
    values_made: i64,
}

impl<'a> Session<'a> {
    pub fn new(stage: &'a Stage<'a>, workload: &str, client: usize, seed: u64) -> Self {
        Self {
            stage,
            random: Rng::with_seed(seed),
            timeout: DEFAULT_TIMEOUT,
            events_received: 0,
            witness: Witness { workload: workload.to_owned(), client, ..Witness::default() },
            password: vec![0; 16],
            last_zxid: 0,
            last_xid: 0,
            connection: None,
            values_made: 0,
        }
    }

    pub fn client(&self) -> usize {
        self.witness.client
    }

    /// 0 while there is no session.
    pub fn id(&self) -> SessionId {
        self.witness.session
    }

    pub fn last_zxid(&self) -> Zxid {
        self.last_zxid
    }

    pub fn is_connected(&self) -> bool {
        self.connection.is_some()
    }

    /// A number that no other call gives, on any client.
    pub fn unique_value(&mut self) -> i64 {
        self.values_made += 1;
        self.values_made * 1000 + self.client() as i64
    }

    /// Pauses for about `mean_ms`, and says whether the run goes on. Now and then it leaves its member.
    pub async fn goes_on_after(&mut self, mean_ms: u64) -> bool {
        let mean_ms = mean_ms * self.stage.slowness;
        sleep(Duration::from_millis(self.random.u64(..=2 * mean_ms))).await;
        if self.random.u64(..4000) < mean_ms {
            self.hang_up();
        }
        !self.is_over()
    }

    pub fn is_over(&self) -> bool {
        self.stage.is_over.load(Ordering::Relaxed)
    }

    pub fn note_success(&self, start: Time) {
        self.stage.last_success[self.client()].store(start, Ordering::Relaxed);
    }

    pub fn hang_up(&mut self) {
        self.connection = None;
    }

    /// Leaves the session to expire. Its connection is returned still open.
    pub fn abandon(&mut self) -> Option<Connection> {
        (self.witness.session, self.password) = (0, vec![0; 16]);
        self.connection.take()
    }

    /// Tries one member, unless it is connected. After an expiry, the next try opens a new session.
    pub async fn connect(&mut self) -> bool {
        if self.is_connected() {
            return true;
        }
        let member = self.random.usize(..self.stage.members.len());
        let request = ConnectRequest {
            last_zxid_seen: self.last_zxid,
            timeout_ms: self.timeout.as_millis() as i32,
            session: self.id(),
            password: self.password.clone(),
            read_only: Some(false),
            ..ConnectRequest::default()
        };
        let start = self.stage.recorder.now();
        let opened =
            timeout(HANDSHAKE_PATIENCE, Connection::open(&self.stage.members[member], &request)).await;
        let Ok(Ok((connection, response))) = opened else { return false };
        (self.witness.member, self.witness.connection) = (member + 1, self.witness.connection + 1);
        let timeout = micros(Duration::from_millis(response.timeout_ms.max(0) as u64));
        let asked = (Action::Connect { timeout }, String::new());
        if timeout == 0 {
            self.record(asked, start, false, Outcome::Failed(Code::SessionExpired.number()));
            self.abandon();
            return false;
        }
        (self.witness.session, self.password) = (response.session, response.password);
        self.record(asked, start, false, Outcome::Done(Answer::default()));
        self.connection = Some(connection);
        true
    }

    /// Sends `requests` in one write, connecting first if need be. Gives an answer to each that succeeded.
    pub async fn pipeline(&mut self, requests: &[Request]) -> Vec<Option<Answer>> {
        if !self.connect().await {
            return vec![None; requests.len()];
        }
        let (mut frames, first_xid) = (Vec::new(), self.last_xid + 1);
        self.last_xid += requests.len() as i32;
        let numbered = || {
            let xid_of = |(xid, request)| (if request == &Request::Ping { PING_XID } else { xid }, request);
            (first_xid..).zip(requests).map(xid_of)
        };
        numbered().for_each(|(xid, request)| encode_request(xid, request, &mut frames));
        let start = self.stage.recorder.now();
        let patience = self.patience();
        if let Some(connection) = &mut self.connection
            && let Err(error) =
                timeout(patience, connection.send(&frames)).await.unwrap_or_else(|late| Err(late.into()))
        {
            self.lose_connection(error.to_string());
        }
        let (mut answers, mut follows_sync) = (Vec::new(), false);
        for (xid, request) in numbered() {
            let outcome =
                self.receive(xid, request).await.map_or(Outcome::Unknown, |reply| self.interpret(reply));
            let answer = if let Outcome::Done(answer) = &outcome { Some(answer.clone()) } else { None };
            self.record(describe(request), start, follows_sync, outcome);
            follows_sync = matches!(request, Request::Sync { .. }) && answer.is_some();
            answer.iter().for_each(|_| self.note_success(start));
            answers.push(answer);
        }
        answers
    }

    pub async fn call(&mut self, request: Request) -> Option<Answer> {
        self.pipeline(&[request]).await.pop().flatten()
    }

    /// A read that is linearizable.
    pub async fn sync_and(&mut self, read: Request) -> Option<Answer> {
        let [synced, answer] = self.pipeline(&[request::sync(), read]).await.try_into().ok()?;
        synced.and(answer)
    }

    /// Repeats `attempt` until it gives something, or for `patience`. For the start and end of a run.
    pub async fn insist<T>(
        &mut self,
        patience: Duration,
        mut attempt: impl AsyncFnMut(&mut Self) -> Option<T>,
    ) -> Option<T> {
        let deadline = Instant::now() + patience;
        loop {
            match attempt(self).await {
                None if Instant::now() < deadline => sleep(Duration::from_millis(100)).await,
                outcome => return outcome,
            }
        }
    }

    /// How long a ZooKeeper client waits for its server.
    fn patience(&self) -> Duration {
        self.timeout * 2 / 3
    }

    async fn receive(&mut self, xid: i32, request: &Request) -> Option<Reply> {
        let recorder = self.stage.recorder;
        loop {
            let frame = timeout(self.patience(), self.connection.as_mut()?.receive()).await;
            let frame = frame.unwrap_or_else(|late| Err(late.into()));
            let frame = frame.map_err(|error| self.lose_connection(error.to_string())).ok()?;
            match decode_incoming(frame.clone(), |found| (found == xid).then(|| ReplyShape::of(request))) {
                Ok(Incoming::Event(event)) => {
                    self.events_received += 1;
                    let (by, at) = (self.witness.clone(), recorder.now());
                    recorder.record(Record::Notified { by, at, path: event.path, zxid: event.zxid });
                }
                Ok(Incoming::Reply(reply)) if reply.xid == xid => return Some(reply),
                _ => {
                    let detail = format!("{:?} got {frame:?} for xid {xid}, {request:?}", self.witness);
                    recorder.broken(Promise::ClientOrder, detail);
                    self.hang_up();
                }
            }
        }
    }

    fn interpret(&mut self, reply: Reply) -> Outcome {
        // ZooKeeper's clients take no zxid from a ping either.
        if reply.xid > 0 {
            self.last_zxid = self.last_zxid.max(reply.zxid);
        }
        match reply.result {
            Ok(Response::Multi(Err(failure))) => Outcome::Failed(failure.code.number()),
            Ok(response) => {
                let mut answer = Answer { zxid: reply.zxid, ..Answer::default() };
                summarise(response, &mut answer);
                Outcome::Done(answer)
            }
            Err(Code::ConnectionLoss) => Outcome::Unknown,
            Err(code) => Outcome::Failed(code.number()),
        }
    }

    fn lose_connection(&mut self, cause: String) {
        let recorder = self.stage.recorder;
        recorder.record(Record::Disconnected { by: self.witness.clone(), at: recorder.now(), cause });
        self.hang_up();
    }

    fn record(&self, (action, path): (Action, String), start: Time, follows_sync: bool, outcome: Outcome) {
        let (by, end) = (self.witness.clone(), self.stage.recorder.now());
        let operation = Operation { by, start, end, action, path, follows_sync, outcome };
        self.stage.recorder.record(Record::Operation(operation));
    }
}

fn number_in(data: Option<&[u8]>) -> i64 {
    data.and_then(|data| str::from_utf8(data).ok()?.parse().ok()).unwrap_or(GARBLED)
}

fn describe(request: &Request) -> (Action, String) {
    let (action, path) = match request {
        Request::Write(Op::Create(create)) => (Action::Create, create.path.as_str()),
        Request::Write(Op::Delete { path, .. }) => (Action::Delete, path.as_str()),
        Request::Write(Op::SetData { path, data, version }) => {
            (Action::Set { value: number_in(data.as_deref()), expected_version: *version }, path.as_str())
        }
        Request::Read(Read::Data { path, .. }) => (Action::Get, path.as_str()),
        Request::Read(Read::Children { path, .. }) => (Action::List, path.as_str()),
        Request::Multi(_) => (Action::Multi, ""),
        Request::MultiRead(_) => (Action::MultiRead, ""),
        Request::Sync { .. } => (Action::Sync, ""),
        Request::Ping => (Action::Ping, ""),
        Request::CloseSession => (Action::Close, ""),
        _ => (Action::Other, ""),
    };
    (action, path.to_owned())
}

fn summarise(response: Response, answer: &mut Answer) {
    match response {
        Response::Written(OpResult::Created { path, .. }) => answer.names.push(path),
        Response::Written(OpResult::Updated(stat)) => answer.version = stat.version,
        Response::Data { data, stat } => {
            answer.values.push(number_in(data.as_deref()));
            answer.version = stat.version;
        }
        Response::Children { names, stat } => {
            answer.names = names;
            answer.version = stat.map_or(0, |stat| stat.cversion);
        }
        Response::MultiRead(parts) => parts.into_iter().flatten().for_each(|part| summarise(part, answer)),
        _ => {}
    }
}

//! One server's half of the comparison: performs an action and describes the outcome in portable terms.

use std::collections::HashMap;
use std::time::{SystemTime, UNIX_EPOCH};

use zabra_harness::{Client, Ensemble, request, wait_for};
use zabra_types::{Code, EventKind, OpResult, Reply, Request, Response, SessionId, Stat, WatchSet, Zxid};

use super::generator::{Action, CREDENTIALS, SESSIONS};

/// What an action did. Zxids are replaced by their rank, session ids by their order of creation, and times
/// by zero once checked; lists that have no defined order are sorted.
#[derive(Debug, PartialEq, Eq)]
pub struct Outcome {
    pub result: Result<Response, Code>,
    /// The events that each session received, in order.
    pub events: Vec<Vec<(EventKind, String)>>,
}

pub struct Side {
    name: &'static str,
    ensemble: Ensemble,
    clients: Vec<Client>,
    /// Every session opened so far.
    session_ids: Vec<SessionId>,
    /// The zxid of every write so far, failed ones included, after a zero for the built-in znodes.
    zxids: Vec<Zxid>,
    time_of_zxid: HashMap<Zxid, i64>,
    started_ms: i64,
    connections_made: usize,
}

fn now_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis().try_into().unwrap()
}

impl Side {
    pub fn new(name: &'static str, ensemble: Ensemble) -> Self {
        let mut side = Self {
            name,
            ensemble,
            clients: Vec::new(),
            session_ids: Vec::new(),
            zxids: vec![0],
            time_of_zxid: HashMap::from([(0, 0)]),
            started_ms: now_ms(),
            connections_made: 0,
        };
        side.clients = (0..SESSIONS).map(|session| side.open(session)).collect();
        side
    }

    pub fn client(&mut self, session: usize) -> &mut Client {
        &mut self.clients[session]
    }

    pub fn perform(&mut self, session: usize, action: &Action) -> Outcome {
        let mut result = match action {
            Action::Request(request) => self.call(session, request.clone()),
            Action::Move { writes_missed, watches } => self.move_session(session, *writes_missed, watches),
            Action::Close => self.call(session, Request::CloseSession),
        };
        if let Ok(response) = &mut result {
            self.normalise(response);
        }
        let closed = matches!(action, Action::Close);
        let mut events = self.collect_events(closed.then_some(session));
        if closed {
            // A session's ephemerals are deleted in no defined order.
            events.iter_mut().for_each(|list| list.sort_by_key(|(kind, path)| (path.clone(), *kind as u8)));
            self.clients[session] = self.open(session);
        }
        Outcome { result, events }
    }

    fn next_member(&mut self) -> usize {
        self.connections_made += 1;
        self.connections_made % self.ensemble.size()
    }

    fn open(&mut self, session: usize) -> Client {
        let member = self.next_member();
        let mut client = self.ensemble.client(member);
        self.session_ids.push(client.session().id);
        authenticate(&mut client, session);
        client
    }

    fn move_session(
        &mut self,
        session: usize,
        writes_missed: usize,
        watches: &WatchSet,
    ) -> Result<Response, Code> {
        let member = self.next_member();
        let (address, old) = (self.ensemble.address(member), self.clients[session].session());
        let mut client = wait_for("the session to move", || Client::resume(address, old).ok());
        authenticate(&mut client, session);
        client.sync();
        self.clients[session] = client;
        let relative_zxid = self.zxids[self.zxids.len().saturating_sub(1 + writes_missed)];
        self.call(session, Request::SetWatches(Box::new(WatchSet { relative_zxid, ..watches.clone() })))
    }

    fn call(&mut self, session: usize, request: Request) -> Result<Response, Code> {
        let client = &mut self.clients[session];
        let reply: Reply = client
            .try_call(request.clone())
            .unwrap_or_else(|error| panic!("{} did not answer {request:?}: {error}", self.name));

        // Equal values then mean equal bytes: nothing that decoding skips can differ.
        let mut encoded = Vec::new();
        zabra_wire::encode_reply(&reply, &mut encoded);
        assert_eq!(client.last_frame()[..], encoded[4..], "the bytes of {reply:?}");

        let latest = self.zxids[self.zxids.len() - 1];
        if matches!(request, Request::Write(_) | Request::Multi(_) | Request::CloseSession) {
            assert!(reply.zxid > latest, "{request:?} took no zxid of its own: {reply:?}");
            self.zxids.push(reply.zxid);
        } else {
            assert!(reply.zxid >= latest, "{request:?} was answered from the past: {reply:?}");
        }
        reply.result
    }

    /// Brings every member up to date, which also flushes out every event.
    fn collect_events(&mut self, closed: Option<usize>) -> Vec<Vec<(EventKind, String)>> {
        for (session, client) in self.clients.iter_mut().enumerate() {
            if Some(session) != closed {
                client.send(&[request::sync()]).expect("send a sync");
            }
        }
        let events_of = |(session, client): (usize, &mut Client)| {
            if Some(session) != closed {
                let answer = client.next_reply().map(|reply| reply.result);
                assert!(matches!(answer, Ok(Ok(_))), "{} answered sync with {answer:?}", self.name);
            }
            client.take_events().into_iter().map(|event| (event.kind, event.path)).collect()
        };
        self.clients.iter_mut().enumerate().map(events_of).collect()
    }

    fn normalise(&mut self, response: &mut Response) {
        match response {
            Response::Written(result) => self.normalise_result(result),
            Response::Multi(Ok(results)) => {
                results.iter_mut().for_each(|result| self.normalise_result(result))
            }
            Response::MultiRead(results) => {
                results.iter_mut().flatten().for_each(|part| self.normalise(part))
            }
            Response::Stat(stat) | Response::Data { stat, .. } | Response::Acl { stat, .. } => {
                self.normalise_stat(stat)
            }
            Response::Children { names, stat } => {
                names.sort();
                stat.iter_mut().for_each(|stat| self.normalise_stat(stat));
            }
            Response::Paths(paths) => paths.sort(),
            Response::Identities(identities) => identities.sort_by_key(|identity| format!("{identity:?}")),
            _ => {}
        }
    }

    fn normalise_result(&mut self, result: &mut OpResult) {
        if let OpResult::Created { stat: Some(stat), .. } | OpResult::Updated(stat) = result {
            self.normalise_stat(stat);
        }
    }

    fn normalise_stat(&mut self, stat: &mut Stat) {
        let original = *stat;
        for (zxid, time) in [(stat.czxid, &mut stat.ctime), (stat.mzxid, &mut stat.mtime)] {
            assert_eq!(
                *self.time_of_zxid.entry(zxid).or_insert(*time),
                *time,
                "one write, two times: {original:?}"
            );
            assert!(
                zxid == 0 || (self.started_ms..=now_ms()).contains(time),
                "not during this test: {original:?}"
            );
            *time = 0;
        }
        for zxid in [&mut stat.czxid, &mut stat.mzxid, &mut stat.pzxid] {
            let rank = self
                .zxids
                .binary_search(zxid)
                .unwrap_or_else(|_| panic!("no write had a zxid in {original:?}"));
            *zxid = rank as Zxid;
        }
        if stat.ephemeral_owner != 0 {
            let rank = self.session_ids.iter().position(|&id| id == stat.ephemeral_owner);
            stat.ephemeral_owner =
                1 + rank.unwrap_or_else(|| panic!("no session owns {original:?}")) as SessionId;
        }
    }
}

fn authenticate(client: &mut Client, session: usize) {
    if let Some(credential) = CREDENTIALS[session] {
        client.must(request::digest_auth(credential));
    }
}

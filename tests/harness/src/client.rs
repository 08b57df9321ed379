//! One session on one connection, blocking.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::thread;
use std::time::Duration;

use bytes::Bytes;
use zabra_types::{Code, Reply, Request, Response, SessionId, WatchEvent, Zxid};
use zabra_wire::{
    AUTH_XID, ConnectRequest, Incoming, PING_XID, Reader, ReplyShape, Writer, decode_incoming, encode_request,
};

use crate::connection::invalid_data;
use crate::{Connection, PATIENCE};

/// Longer than a test, because this client pings only when told to.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);

/// What it takes to carry a session to another connection.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Session {
    /// Its id.
    pub id: SessionId,
    /// Its password.
    pub password: Vec<u8>,
    /// The timeout that the server granted.
    pub timeout: Duration,
    /// The newest zxid in any reply so far.
    pub last_zxid: Zxid,
}

impl Session {
    /// What asks for a new session.
    fn wanted(timeout: Duration) -> Self {
        Self { timeout, password: vec![0; 16], ..Self::default() }
    }
}

/// Why a handshake gave no session.
#[derive(Debug)]
pub enum ConnectError {
    /// The server answered that there is no such session.
    Expired,
    /// The server is down, or hung up without answering.
    Unanswered(io::Error),
}

/// A reply whose body has not been interpreted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RawReply {
    /// The zxid in the header.
    pub zxid: Zxid,
    /// The error number in the header, 0 for success.
    pub error: i32,
    /// Everything after the header.
    pub body: Bytes,
}

/// A session's connection. A reply out of turn, or with an older zxid than the session has seen, is an
/// [`io::ErrorKind::InvalidData`] error, so every test checks the order of replies without asking.
///
/// Dropping it closes the socket and leaves the session to expire.
#[derive(Debug)]
pub struct Client {
    connection: Connection,
    session: Session,
    last_xid: i32,
    awaited: VecDeque<(i32, ReplyShape)>,
    events: VecDeque<WatchEvent>,
    last_frame: Bytes,
}

impl Client {
    /// Opens a new session that outlasts any test.
    pub fn connect(address: SocketAddr) -> Result<Self, ConnectError> {
        Self::connect_with_timeout(address, DEFAULT_TIMEOUT)
    }

    /// Opens a new session, asking for `timeout`.
    pub fn connect_with_timeout(address: SocketAddr, timeout: Duration) -> Result<Self, ConnectError> {
        Self::resume(address, &Session::wanted(timeout))
    }

    /// Takes `session` over on a new connection.
    pub fn resume(address: SocketAddr, session: &Session) -> Result<Self, ConnectError> {
        Self::attach(address, session, PATIENCE)
    }

    /// Opens a new session, and waits for each answer, now and later, for only `patience`.
    pub fn connect_with_patience(address: SocketAddr, patience: Duration) -> Result<Self, ConnectError> {
        Self::attach(address, &Session::wanted(DEFAULT_TIMEOUT), patience)
    }

    fn attach(address: SocketAddr, session: &Session, patience: Duration) -> Result<Self, ConnectError> {
        let request = ConnectRequest {
            last_zxid_seen: session.last_zxid,
            timeout_ms: session.timeout.as_millis().try_into().unwrap_or(i32::MAX),
            session: session.id,
            password: session.password.clone(),
            read_only: Some(false),
            extensions: false,
        };
        let mut connection = Connection::open(address).map_err(ConnectError::Unanswered)?;
        connection.set_read_timeout(patience).map_err(ConnectError::Unanswered)?;
        let granted = connection.handshake(&request).map_err(ConnectError::Unanswered)?;
        if granted.timeout_ms <= 0 {
            return Err(ConnectError::Expired);
        }
        Ok(Self {
            connection,
            session: Session {
                id: granted.session,
                password: granted.password,
                timeout: Duration::from_millis(granted.timeout_ms.unsigned_abs().into()),
                last_zxid: session.last_zxid,
            },
            last_xid: 0,
            awaited: VecDeque::new(),
            events: VecDeque::new(),
            last_frame: Bytes::new(),
        })
    }

    /// The session as it stands.
    pub fn session(&self) -> &Session {
        &self.session
    }

    /// The socket underneath, for bytes that no request would encode to.
    pub fn connection(&mut self) -> &mut Connection {
        &mut self.connection
    }

    /// The bytes of the reply or event received last, without their length.
    pub fn last_frame(&self) -> &Bytes {
        &self.last_frame
    }

    /// Sends `requests` in one write and waits for no reply.
    pub fn send(&mut self, requests: &[Request]) -> io::Result<()> {
        let frames = self.encode(requests);
        self.connection.send(&frames)
    }

    /// The next reply or event, in the order of the wire.
    pub fn receive(&mut self) -> io::Result<Incoming> {
        self.last_frame = self.connection.receive()?;
        let shape_of = |xid: i32| self.awaited.pop_front_if(|(next, _)| *next == xid).map(|(_, shape)| shape);
        let incoming = decode_incoming(self.last_frame.clone(), shape_of)
            .map_err(|_| invalid_data(format!("malformed or out of turn: {:?}", self.last_frame)))?;
        if let Incoming::Reply(reply) = &incoming
            && reply.xid > 0
            && reply.zxid > 0
        {
            if reply.zxid < self.session.last_zxid {
                return Err(invalid_data(format!("{reply:?} follows zxid {}", self.session.last_zxid)));
            }
            self.session.last_zxid = reply.zxid;
        }
        Ok(incoming)
    }

    /// The next reply. Events that come before it are kept for [`take_events`](Self::take_events).
    pub fn next_reply(&mut self) -> io::Result<Reply> {
        loop {
            match self.receive()? {
                Incoming::Reply(reply) => return Ok(reply),
                Incoming::Event(event) => self.events.push_back(event),
            }
        }
    }

    /// Sends one request and waits for its reply.
    pub fn try_call(&mut self, request: Request) -> io::Result<Reply> {
        self.send(&[request])?;
        self.next_reply()
    }

    /// Like [`try_call`](Self::try_call), but panics if the connection fails.
    #[track_caller]
    pub fn call(&mut self, request: Request) -> Result<Response, Code> {
        self.try_call(request).expect("a reply").result
    }

    /// Sends all of `requests` without waiting, and returns their replies. Panics if the connection fails.
    #[track_caller]
    pub fn pipeline(&mut self, requests: &[Request]) -> Vec<Reply> {
        let frames = self.encode(requests);
        let mut stream = self.connection.stream.try_clone().expect("share the socket");
        // A server stops reading from a client that does not read, so both must go on at once.
        let replies: io::Result<Vec<Reply>> = thread::scope(|scope| {
            scope.spawn(move || stream.write_all(&frames));
            requests.iter().map(|_| self.next_reply()).collect()
        });
        replies.expect("a reply to every request")
    }

    /// The events that have arrived ahead of replies and have not been taken yet.
    pub fn take_events(&mut self) -> Vec<WatchEvent> {
        self.events.drain(..).collect()
    }

    /// The oldest event not taken yet, waiting for one if need be. No reply may be outstanding.
    #[track_caller]
    pub fn next_event(&mut self) -> WatchEvent {
        match self.events.pop_front().map_or_else(|| self.receive(), |event| Ok(Incoming::Event(event))) {
            Ok(Incoming::Event(event)) => event,
            other => panic!("expected an event, but got {other:?}"),
        }
    }

    /// Sends `opcode` with whatever `body` writes. The very next frame must be its reply.
    #[track_caller]
    pub fn call_raw(&mut self, opcode: i32, body: impl FnOnce(&mut Writer<'_>)) -> RawReply {
        let xid = self.next_xid();
        let mut frame = Vec::new();
        Writer::frame(&mut frame, |writer| body(writer.int(xid).int(opcode)));
        self.connection.send(&frame).expect("send the request");
        let reply = self.connection.receive().expect("a reply");
        let mut header = Reader::new(reply.clone());
        assert_eq!(header.int(), Ok(xid), "the reply's xid");
        let (zxid, error) = (header.long().expect("a zxid"), header.int().expect("an error number"));
        RawReply { zxid, error, body: reply.slice(16..) }
    }

    fn next_xid(&mut self) -> i32 {
        self.last_xid = self.last_xid % i32::MAX + 1;
        self.last_xid
    }

    fn encode(&mut self, requests: &[Request]) -> Vec<u8> {
        let mut frames = Vec::new();
        for request in requests {
            let xid = match request {
                Request::Ping => PING_XID,
                Request::Auth { .. } => AUTH_XID,
                _ => self.next_xid(),
            };
            if xid > 0 {
                self.awaited.push_back((xid, ReplyShape::of(request)));
            }
            encode_request(xid, request, &mut frames);
        }
        frames
    }
}

use std::collections::VecDeque;
use std::io;
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use zabra_types::{Reply, Request, WatchEvent};
use zabra_wire::{
    ConnectRequest, ConnectResponse, Incoming, ReplyShape, decode_incoming, encode_request, split_frame,
};

/// The session timeout asked for. Nothing here pings, so a connection must be used within it.
const SESSION_TIMEOUT: Duration = Duration::from_secs(40);

const READ_BYTES: usize = 64 << 10;

/// The xid, zxid and error code that open every reply.
const REPLY_HEADER_BYTES: usize = 16;

/// A stream of requests, and the judge of their replies.
pub(crate) trait Script {
    /// What must be remembered of a request to check its reply.
    type Note;

    /// Appends the next request's frame, unless the script is over.
    fn request(&mut self, xid: i32, now: Instant, output: &mut Vec<u8>) -> Option<Self::Note>;

    /// Whether the body of a successful reply is right.
    fn check(&mut self, note: Self::Note, zxid: i64, body: &[u8], latency: Duration) -> bool;
}

/// One session, with no reconnecting: a lost connection fails the measurement.
#[derive(Debug)]
pub struct Connection {
    socket: TcpStream,
    input: BytesMut,
    last_xid: i32,
}

fn wrong(what: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what.into())
}

impl Connection {
    /// Opens a session at a `host:port`.
    pub async fn open(host: &str) -> io::Result<Self> {
        let named = |error: io::Error| io::Error::new(error.kind(), format!("{host}: {error}"));
        let socket = TcpStream::connect(host).await.map_err(named)?;
        socket.set_nodelay(true)?;
        let (mut connection, mut output) = (Self { socket, input: BytesMut::new(), last_xid: 0 }, Vec::new());
        let timeout_ms = SESSION_TIMEOUT.as_millis() as i32;
        ConnectRequest { timeout_ms, password: vec![0; 16], ..ConnectRequest::default() }.encode(&mut output);
        connection.socket.write_all(&output).await?;
        ConnectResponse::decode(connection.frame().await.map_err(named)?).map_err(io::Error::other)?;
        Ok(connection)
    }

    async fn frame(&mut self) -> io::Result<Bytes> {
        loop {
            if let Some(frame) = split_frame(&mut self.input, i32::MAX as usize).map_err(io::Error::other)? {
                return Ok(frame);
            }
            self.input.reserve(256);
            expect_more(timeout(SESSION_TIMEOUT, self.socket.read_buf(&mut self.input)).await??)?;
        }
    }

    /// Sends one request and waits for its reply.
    pub async fn call(&mut self, request: &Request) -> io::Result<Reply> {
        let mut output = Vec::new();
        self.last_xid += 1;
        encode_request(self.last_xid, request, &mut output);
        self.socket.write_all(&output).await?;
        match decode_incoming(self.frame().await?, |_| Some(ReplyShape::of(request)))
            .map_err(io::Error::other)?
        {
            Incoming::Reply(reply) => Ok(reply),
            Incoming::Event(event) => Err(wrong(format!("an event instead of a reply: {event:?}"))),
        }
    }

    /// Waits for a watch to fire.
    pub async fn event(&mut self) -> io::Result<WatchEvent> {
        match decode_incoming(self.frame().await?, |_| None).map_err(io::Error::other)? {
            Incoming::Event(event) => Ok(event),
            Incoming::Reply(_) => Err(wrong("a reply to nothing")),
        }
    }

    /// Ends the session.
    pub async fn close(mut self) -> io::Result<()> {
        self.call(&Request::CloseSession).await.map(drop)
    }

    /// Keeps `depth` of the script's requests in flight until it is over and all are answered.
    pub(crate) async fn play<S: Script>(&mut self, script: &mut S, depth: usize) -> io::Result<()> {
        let (mut in_flight, mut output, mut sent) = (VecDeque::with_capacity(depth), Vec::new(), 0);
        let mut now = Instant::now();
        let mut watchdog = std::pin::pin!(tokio::time::sleep(SESSION_TIMEOUT));
        loop {
            while in_flight.len() < depth {
                self.last_xid = self.last_xid % i32::MAX + 1;
                let Some(note) = script.request(self.last_xid, now, &mut output) else { break };
                in_flight.push_back((self.last_xid, now, note));
            }
            if in_flight.is_empty() {
                return Ok(());
            }
            self.input.reserve(if depth > 1 { READ_BYTES } else { 1024 });
            let (mut reader, mut writer) = self.socket.split();
            tokio::select! {
                biased;
                written = writer.write(&output[sent..]), if sent < output.len() => {
                    sent += written?;
                    // With a window wider than the socket's buffers, all of it is never sent.
                    if 2 * sent >= output.len() {
                        output.drain(..sent);
                        sent = 0;
                    }
                    continue;
                }
                read = reader.read_buf(&mut self.input) => expect_more(read?)?,
                () = &mut watchdog => {
                    if now.elapsed() >= SESSION_TIMEOUT {
                        return Err(io::ErrorKind::TimedOut.into());
                    }
                    watchdog.as_mut().reset((now + SESSION_TIMEOUT).into());
                    continue;
                }
            }
            now = Instant::now();
            let mut unread = &self.input[..];
            while let Some((length, rest)) = unread.split_first_chunk()
                && let Some((mut reply, rest)) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)
            {
                unread = rest;
                let expected = in_flight.pop_front().filter(|_| reply.len() >= REPLY_HEADER_BYTES);
                let (xid, asked_at, note) = expected.ok_or_else(|| wrong("a reply to nothing"))?;
                match (reply.get_i32(), reply.get_i64(), reply.get_i32()) {
                    (answered, ..) if answered != xid => return Err(wrong("a reply out of order")),
                    (_, zxid, 0) if script.check(note, zxid, reply, now - asked_at) => {}
                    (_, _, 0) => return Err(wrong("a reply with the wrong contents")),
                    (_, _, code) => {
                        return Err(wrong(format!("refused: {}", zabra_types::Code::from_number(code))));
                    }
                }
            }
            self.input.advance(self.input.len() - unread.len());
        }
    }
}

fn expect_more(read: usize) -> io::Result<()> {
    if read == 0 { Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the server hung up")) } else { Ok(()) }
}

//! A session over a socket, to zabra or to ZooKeeper.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use bytes::BytesMut;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::Notify;
use zabra_host::net;
use zabra_types::{Inbox, Line, Request};
use zabra_wire::{
    AUTH_XID, ConnectRequest, ConnectResponse, Incoming, PING_XID, ReplyShape, decode_incoming,
    encode_request, split_frame,
};

use crate::dialer::{DialError, Dialed, Dialer};
use crate::{Bytes, Error};

const DEFAULT_PORT: u16 = 2181;

/// The longest reply. Memory is taken only as its bytes arrive.
const MAX_REPLY_BYTES: usize = 1 << 30;

const READ_BYTES: usize = 16 << 10;

pub(crate) struct TcpDialer {
    /// The next to try is first. Names are resolved at each attempt.
    hosts: VecDeque<String>,
}

pub(crate) fn parse_hosts(list: &str) -> Result<Vec<String>, Error> {
    let with_port = |host: &str| match host.rsplit_once(':').filter(|_| !host.ends_with(']')) {
        None => Ok(format!("{host}:{DEFAULT_PORT}")),
        Some((_, port)) if port.parse::<u16>().is_ok() => Ok(host.to_owned()),
        Some(_) => Err(Error::Invalid(format!("{host:?} is not a host:port"))),
    };
    let hosts = list.split(',').map(str::trim).filter(|host| !host.is_empty()).map(with_port);
    let hosts = hosts.collect::<Result<Vec<String>, Error>>()?;
    if hosts.is_empty() {
        return Err(Error::Invalid("the connect string names no server".to_owned()));
    }
    Ok(hosts)
}

impl TcpDialer {
    pub(crate) fn new(list: &str) -> Result<Self, Error> {
        let mut hosts = parse_hosts(list)?;
        hosts.sort_by_cached_key(|_| zabra_host::entropy::random());
        Ok(Self { hosts: hosts.into() })
    }
}

impl Dialer for TcpDialer {
    fn servers(&self) -> usize {
        self.hosts.len()
    }

    fn dial(
        &mut self,
        request: ConnectRequest,
        inbox: Arc<dyn Inbox>,
    ) -> BoxFuture<'_, Result<Dialed, DialError>> {
        let host = self.hosts[0].clone();
        self.hosts.rotate_left(1);
        Box::pin(async move {
            let socket =
                net::connect(&host).await.map_err(|error| DialError::Failed(format!("{host}: {error}")))?;
            dial_over(socket, host, request, inbox).await
        })
    }
}

/// Shakes hands over a stream that leads to the server which errors call `name`.
pub async fn dial_over(
    mut stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    name: String,
    request: ConnectRequest,
    inbox: Arc<dyn Inbox>,
) -> Result<Dialed, DialError> {
    let shaken = shake_hands(&mut stream, &request).await;
    let (input, response) = shaken.map_err(|error| DialError::Failed(format!("{name}: {error}")))?;
    if response.timeout_ms <= 0 {
        return Err(DialError::Expired);
    }
    let line = Arc::new(TcpLine::default());
    let shared = line.clone();
    let running = Box::pin(async move {
        let (reader, writer) = tokio::io::split(stream);
        let ended = tokio::try_join!(shared.receive(reader, input, &*inbox), shared.transmit(writer));
        format!("{name}: {}", ended.err().unwrap_or_else(|| io::ErrorKind::ConnectionAborted.into()))
    });
    Ok(Dialed { response, line, running })
}

async fn shake_hands(
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
    request: &ConnectRequest,
) -> io::Result<(BytesMut, ConnectResponse)> {
    let (mut output, mut input) = (Vec::new(), BytesMut::new());
    request.encode(&mut output);
    stream.write_all(&output).await?;
    stream.flush().await?;
    let frame = next_frame(stream, &mut input).await?;
    Ok((input, ConnectResponse::decode(frame).map_err(io::Error::other)?))
}

async fn next_frame(reader: &mut (impl AsyncRead + Unpin), input: &mut BytesMut) -> io::Result<Bytes> {
    loop {
        if let Some(frame) = split_frame(input, MAX_REPLY_BYTES).map_err(io::Error::other)? {
            return Ok(frame);
        }
        if input.capacity() - input.len() < READ_BYTES / 4 {
            input.reserve(READ_BYTES);
        }
        if reader.read_buf(input).await? == 0 {
            return Err(io::Error::other("the server closed the connection"));
        }
    }
}

#[derive(Default)]
struct TcpLine {
    outgoing: Mutex<Outgoing>,
    has_frames: Notify,
}

#[derive(Default)]
struct Outgoing {
    frames: Vec<u8>,
    /// The replies to come, in order.
    expected: VecDeque<(i32, ReplyShape)>,
}

impl Line for TcpLine {
    fn send(&self, xid: i32, request: Request) {
        let mut outgoing = self.outgoing.lock();
        if outgoing.frames.is_empty() {
            self.has_frames.notify_one();
        }
        encode_request(xid, &request, &mut outgoing.frames);
        if xid != PING_XID && xid != AUTH_XID {
            outgoing.expected.push_back((xid, ReplyShape::of(&request)));
        }
    }
}

impl TcpLine {
    async fn transmit(&self, mut writer: impl AsyncWrite + Unpin) -> io::Result<()> {
        loop {
            self.has_frames.notified().await;
            let frames = std::mem::take(&mut self.outgoing.lock().frames);
            writer.write_all(&frames).await?;
            writer.flush().await?;
        }
    }

    async fn receive(
        &self,
        mut reader: impl AsyncRead + Unpin,
        mut input: BytesMut,
        inbox: &dyn Inbox,
    ) -> io::Result<()> {
        let shape_of =
            |xid| Some(self.outgoing.lock().expected.pop_front().filter(|&(next, _)| next == xid)?.1);
        loop {
            // A copy, so that data the caller keeps does not hold on to the whole read buffer.
            let frame = Bytes::copy_from_slice(&next_frame(&mut reader, &mut input).await?);
            match decode_incoming(frame, shape_of).map_err(io::Error::other)? {
                Incoming::Reply(reply) => inbox.reply(reply),
                Incoming::Event(event) => inbox.event(&event),
            }
        }
    }
}

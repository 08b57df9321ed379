//! One client's socket: frames in and frames out, many to a system call.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use zabra_consensus::OPERATOR_WORD;
use zabra_wire::{ConnectRequest, decode_request, split_frame};

use crate::handshake::{self, Attachment, Refusal};
use crate::outlet::Outlet;
use crate::pipeline::{Call, Holdup};
use crate::statistics::Reason;
use crate::{SURVEY_WORD, Server, auth, words};

/// How long a new connection has to get a session or its four-letter answer.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// The longest handshake. A real one has 45 bytes.
const MAX_HANDSHAKE_BYTES: usize = 1024;

/// How long a closing connection has to take its last replies.
const FAREWELL_TIMEOUT: Duration = Duration::from_secs(1);

/// A read starts small, since most connections are quiet, and grows while the client keeps filling it.
const MIN_READ_BYTES: usize = 512;
const MAX_READ_BYTES: usize = 64 << 10;

pub(crate) async fn serve(
    server: &Arc<Server>,
    mut socket: TcpStream,
    address: SocketAddr,
) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let mut input = BytesMut::new();
    let opening = Box::pin(timeout(HANDSHAKE_TIMEOUT, open(server, &mut socket, &mut input, address)));
    let farewell = match opening.await?? {
        Opening::Session(attachment) => {
            let (reader, writer) = socket.split();
            converse(&attachment, reader, writer, input).await?
        }
        Opening::Answered => Vec::new(),
        Opening::Operator => return Box::pin(server.consensus.clone().serve_operator(socket)).await,
    };
    timeout(FAREWELL_TIMEOUT, part(&mut socket, &farewell)).await?
}

enum Opening {
    Session(Attachment),
    Operator,
    /// The connection has had all it will get: a four-letter answer, or a refusal.
    Answered,
}

async fn open(
    server: &Server,
    socket: &mut TcpStream,
    input: &mut BytesMut,
    address: SocketAddr,
) -> io::Result<Opening> {
    let frame = loop {
        if input[..] == OPERATOR_WORD {
            return Ok(Opening::Operator);
        }
        if input.starts_with(&SURVEY_WORD) {
            socket.write_all(&server.encoded_survey().await).await?;
            return Ok(Opening::Answered);
        }
        if let Some(word) = input.first_chunk().and_then(words::recognise) {
            socket.write_all(words::answer(server, word).as_bytes()).await?;
            return Ok(Opening::Answered);
        }
        if let Some(frame) = split_frame(input, MAX_HANDSHAKE_BYTES).map_err(io::Error::other)? {
            break frame;
        }
        input.reserve(MIN_READ_BYTES);
        if socket.read_buf(input).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    };
    let request = ConnectRequest::decode(frame).map_err(io::Error::other)?;
    let identities = vec![auth::ip_identity(address.ip())];
    let (opening, session) = match server.attach(&request, address, identities, Outlet::socket()).await {
        Ok((attachment, session)) => (Opening::Session(attachment), Some(session)),
        Err(Refusal::Expired) => (Opening::Answered, None),
        Err(Refusal::Unavailable) => {
            server.replica.refusals.count(Reason::NotServing);
            return Ok(Opening::Answered);
        }
    };
    let mut response = Vec::new();
    handshake::response(&request, session.as_ref()).encode(&mut response);
    socket.write_all(&response).await?;
    Ok(opening)
}

/// Carries requests and replies until the connection is to end, and returns what is still to be sent.
async fn converse(
    Attachment { link, replica }: &Attachment,
    mut reader: impl AsyncRead + Unpin,
    mut writer: impl AsyncWrite + Unpin,
    mut input: BytesMut,
) -> io::Result<Vec<u8>> {
    let (mut output, mut sent) = (Vec::new(), 0);
    let (mut calls, mut read_bytes) = (Vec::new(), MIN_READ_BYTES);
    loop {
        let framing = decode_calls(&mut input, replica.settings.max_request_bytes, &mut calls);
        if !calls.is_empty() {
            link.traffic.count_requests(calls.len());
            replica.traffic.count_requests(calls.len());
        }
        let (holdup, has_room) = {
            let state = replica.state.read();
            let mut pipeline = link.pipeline.lock();
            pipeline.waiting.extend(calls.drain(..));
            let holdup = pipeline.advance(link, replica, &state);
            if holdup == Holdup::Closed || framing.is_err() {
                let mut last = Vec::new();
                pipeline.outlet.take_frames(&mut last);
                if let Err(error) = framing {
                    replica.refusals.count(Reason::BadFrame);
                    tracing::warn!(address = %link.address, "disconnecting: {error}");
                }
                return Ok([&output[sent..], &last].concat());
            }
            if sent == output.len() {
                output.clear();
                sent = 0;
                pipeline.outlet.take_frames(&mut output);
            }
            (holdup, pipeline.waiting.is_empty())
        };
        if has_room && input.capacity() - input.len() < read_bytes / 2 {
            input.reserve(read_bytes);
        }
        tokio::select! {
            biased;
            written = writer.write(&output[sent..]), if sent < output.len() => sent += written?,
            read = reader.read_buf(&mut input), if has_room => match read? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                count => read_bytes = (2 * count).clamp(read_bytes / 2, MAX_READ_BYTES).max(MIN_READ_BYTES),
            },
            () = link.wake.notified() => {}
            () = replica.outbox.room(), if holdup == Holdup::Outbox => {}
        }
    }
}

/// Takes every whole frame off `input`. An error means that nothing after them can be read.
fn decode_calls(input: &mut BytesMut, max_request_bytes: usize, calls: &mut Vec<Call>) -> io::Result<()> {
    while let Some(frame) = split_frame(input, max_request_bytes).map_err(io::Error::other)? {
        let (xid, request) = decode_request(frame).map_err(io::Error::other)?;
        calls.push(Call { xid, request });
    }
    Ok(())
}

/// Sends the last bytes and waits for the client to hang up. Closing a socket with unread input would
/// reset it, and could cost the client those bytes.
async fn part(socket: &mut (impl AsyncRead + AsyncWrite + Unpin), farewell: &[u8]) -> io::Result<()> {
    socket.write_all(farewell).await?;
    socket.shutdown().await?;
    tokio::io::copy(socket, &mut tokio::io::sink()).await.map(drop)
}

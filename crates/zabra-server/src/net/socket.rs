//! One client's socket: frames in and frames out, many to a system call.

use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures_util::FutureExt;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};
use zabra_consensus::OPERATOR_WORD;
use zabra_host::net::Socket;
use zabra_host::time::{Instant, sleep, timeout, timeout_at};
use zabra_types::Identity;
use zabra_wire::{ConnectRequest, decode_request, frame_length, split_frame};

use crate::admin::words;
use crate::auth;
use crate::intake::{Intake, IntakeTicket};
use crate::request::call::Call;
use crate::request::pipeline::Blocked;
use crate::request::queue_ticket::QueueTicket;
use crate::request::reply_sink::ReplySink;
use crate::session::handshake::{self, Attachment, Refusal};
use crate::statistics::Reason;
use crate::{SURVEY_WORD, Server};

/// How long a new connection has to get a session or its four-letter answer.
pub(super) const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// The longest handshake. A real one has 45 bytes.
const MAX_HANDSHAKE_BYTES: usize = 1024;

/// How long a closing connection has to take its last replies, and again for each MiB of them.
const FAREWELL_TIMEOUT: Duration = Duration::from_secs(1);

/// A read starts small, since most connections are quiet, and grows while the client keeps filling it.
const MIN_READ_BYTES: usize = 512;
const MAX_READ_BYTES: usize = 64 << 10;

/// A connection ends its turn once it has read and written this much, even if it could go on.
const TURN_BYTES: usize = 256 << 10;

/// The first byte of a TLS handshake. As the start of a length it would mean 369 MB.
#[cfg(feature = "tls")]
const TLS_FIRST_BYTE: u8 = 0x16;

/// The first four bytes, left in the socket.
async fn peek_opening(socket: &Socket) -> io::Result<[u8; 4]> {
    let mut opening = [0; 4];
    loop {
        match poll_fn(|context| socket.poll_peek(context, &mut ReadBuf::new(&mut opening))).await? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            4 => return Ok(opening),
            // A socket with bytes in it stays readable, so there is nothing to wait on.
            _ => sleep(Duration::from_millis(10)).await,
        }
    }
}

pub(crate) async fn serve(
    server: &Arc<Server>,
    mut socket: Socket,
    address: SocketAddr,
    is_tls_only: bool,
) -> io::Result<()> {
    let deadline = Instant::now() + HANDSHAKE_TIMEOUT;
    let opening = timeout_at(deadline, peek_opening(&socket)).await??;
    let identities = vec![auth::ip_identity(address.ip())];
    if opening == OPERATOR_WORD {
        socket.read_u32().await?;
        return Box::pin(server.consensus.serve_operator(socket)).await;
    }
    #[cfg(feature = "tls")]
    if let Some(tls) = server
        .tls
        .as_ref()
        .filter(|tls| opening[0] == TLS_FIRST_BYTE && (is_tls_only || tls.settings.on_client_port))
    {
        let encrypted = async {
            let (stream, certified) = timeout_at(deadline, tls.accept(socket, address))
                .await?
                .inspect_err(|_| server.replica.statistics.refusals.count(Reason::Unauthenticated))?;
            let (reader, writer) = tokio::io::split(stream);
            serve_stream(
                server,
                reader,
                writer,
                address,
                identities.into_iter().chain(certified).collect(),
                deadline,
            )
            .await
        };
        return Box::pin(encrypted).await;
    }
    if is_tls_only {
        return Err(io::Error::other("this port takes only TLS"));
    }
    let (reader, writer) = tokio::io::split(socket);
    serve_stream(server, reader, writer, address, identities, deadline).await
}

pub(super) async fn serve_stream(
    server: &Arc<Server>,
    mut reader: impl AsyncRead + Unpin,
    mut writer: impl AsyncWrite + Unpin,
    address: SocketAddr,
    identities: Vec<Identity>,
    deadline: Instant,
) -> io::Result<()> {
    let mut input = BytesMut::new();
    let opening = Box::pin(timeout_at(deadline, open(server, &mut reader, &mut input, address, identities)));
    let farewell = match opening.await?? {
        (output, Some(attachment)) => {
            request_loop(&attachment, &server.intake, &mut reader, &mut writer, input, output).await?
        }
        (output, None) => vec![output.into()],
    };
    let mebibytes = farewell.iter().map(Bytes::len).sum::<usize>() >> 20;
    timeout(FAREWELL_TIMEOUT * (1 + mebibytes as u32), close(reader, writer, &farewell)).await?
}

/// The answer to the first thing that a client says, and its session if it now has one.
async fn open(
    server: &Arc<Server>,
    socket: &mut (impl AsyncRead + Unpin),
    input: &mut BytesMut,
    address: SocketAddr,
    identities: Vec<Identity>,
) -> io::Result<(Vec<u8>, Option<Attachment>)> {
    let frame = loop {
        if input.starts_with(&SURVEY_WORD) {
            return Ok((server.surveys.encoded(&server.consensus).await, None));
        }
        if let Some(word) = input.first_chunk().and_then(words::recognise) {
            return Ok((words::answer(server, word).await?.into_bytes(), None));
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
    let attached = server.attach(&request, address, identities, ReplySink::socket()).await;
    let mut response = Vec::new();
    match &attached {
        Err(Refusal::Unavailable) => server.replica.statistics.refusals.count(Reason::NotServing),
        granted_or_expired => {
            handshake::response(&request, granted_or_expired.as_ref().ok()).encode(&mut response)
        }
    }
    Ok((response, attached.ok().map(|(attachment, _)| attachment)))
}

/// Writes some of `unsent`, or with nothing left to write, pushes out what TLS is holding back.
async fn transmit(writer: &mut (impl AsyncWrite + Unpin), unsent: &[u8]) -> io::Result<usize> {
    if unsent.is_empty() { writer.flush().await.map(|()| 0) } else { writer.write(unsent).await }
}

/// Carries requests and replies until the connection is to end, and returns what is still to be sent.
async fn request_loop(
    Attachment { connection, replica }: &Attachment,
    intake: &Intake,
    mut reader: impl AsyncRead + Unpin,
    mut writer: impl AsyncWrite + Unpin,
    mut input: BytesMut,
    mut output: Vec<u8>,
) -> io::Result<Vec<Bytes>> {
    let mut sent = 0;
    let mut is_flushed = true;
    let mut calls = Vec::new();
    let mut read_bytes = MIN_READ_BYTES;
    let mut moved_bytes = 0;
    let mut ticket = QueueTicket::new(&replica.proposals);
    let mut intake = IntakeTicket::new(intake, connection.lease.timeout);
    loop {
        let framing = decode_calls(&mut input, replica.settings.max_request_bytes, &mut calls);
        if !calls.is_empty() && intake.finish_reading() {
            // The rest of the buffer would keep all of it alive.
            input = BytesMut::from(&input[..]);
        }
        let mut is_flooded = false;
        let (blocked, has_room) = {
            let (blocked, mut pipeline) =
                replica.advance(connection, calls.drain(..), ticket.take_admission());
            if blocked == Blocked::Closed || framing.is_err() {
                let unsent = Bytes::from(output).slice(sent..);
                if let Err(error) = framing {
                    replica.statistics.refusals.count(Reason::BadFrame);
                    tracing::warn!(address = %connection.address, "disconnecting: {error}");
                }
                return Ok([vec![unsent], pipeline.responder.reply_sink.take_all_frames()].concat());
            }
            if sent == output.len() {
                output.clear();
                sent = 0;
                is_flooded = pipeline.responder.reply_sink.take_frames(&mut output);
            }
            (blocked, pipeline.waiting.is_empty())
        };
        ticket.keep_if(blocked == Blocked::ProposalQueue);
        intake.advance(blocked == Blocked::ProposalQueue, frame_length(&input).filter(|_| has_room));
        let has_room = has_room && intake.may_read();
        // A flood of events comes to many connections at once, so even the first turn of each must be short.
        if blocked == Blocked::Turn || is_flooded || moved_bytes >= TURN_BYTES {
            moved_bytes = 0;
            connection.give_way().await;
        }
        // A socket that always takes more would otherwise keep the client's pings from being read.
        if is_flooded && has_room {
            input.reserve(MIN_READ_BYTES);
            reader.read_buf(&mut input).now_or_never().transpose()?;
        }
        if has_room && input.capacity() - input.len() < read_bytes / 2 {
            input.reserve(read_bytes);
        }
        tokio::select! {
            biased;
            () = ticket.reach_head() => {}
            () = intake.change() => {}
            written = transmit(&mut writer, &output[sent..]), if sent < output.len() || !is_flushed => {
                let count = written?;
                sent += count;
                moved_bytes += count;
                is_flushed = sent == output.len() && writer.flush().now_or_never().transpose()?.is_some();
            }
            read = reader.read_buf(&mut input), if has_room => match read? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                count => {
                    moved_bytes += count;
                    read_bytes = (2 * count).clamp(read_bytes / 2, MAX_READ_BYTES).max(MIN_READ_BYTES);
                }
            },
            () = connection.wake.notified() => {}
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
async fn close(
    mut reader: impl AsyncRead + Unpin,
    mut writer: impl AsyncWrite + Unpin,
    farewell: &[Bytes],
) -> io::Result<()> {
    for bytes in farewell {
        writer.write_all(bytes).await?;
    }
    writer.shutdown().await?;
    tokio::io::copy(&mut reader, &mut tokio::io::sink()).await.map(drop)
}

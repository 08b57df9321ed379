//! A socket that carries frames, with no opinion about what is in them.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use zabra_wire::{ConnectRequest, ConnectResponse, split_frame};

use crate::PATIENCE;

const LONGEST_FRAME: usize = 64 << 20;

/// A connection to a client port. Reads and writes give up after [`PATIENCE`].
#[derive(Debug)]
pub struct Connection {
    pub(crate) stream: TcpStream,
    input: BytesMut,
    chunk: Vec<u8>,
}

impl Connection {
    /// Connects and sends nothing.
    pub fn open(address: SocketAddr) -> io::Result<Self> {
        let stream = TcpStream::connect(address)?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        Ok(Self { stream, input: BytesMut::new(), chunk: vec![0; 64 << 10] })
    }

    /// Changes how long a read waits.
    pub fn set_read_timeout(&mut self, timeout: Duration) -> io::Result<()> {
        self.stream.set_read_timeout(Some(timeout))
    }

    /// Sends `bytes` as they are.
    pub fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.stream.write_all(bytes)
    }

    /// The next frame, without its length. A close is [`ErrorKind::UnexpectedEof`].
    pub fn receive(&mut self) -> io::Result<Bytes> {
        loop {
            if let Some(frame) = split_frame(&mut self.input, LONGEST_FRAME).map_err(invalid_data)? {
                return Ok(frame);
            }
            match self.stream.read(&mut self.chunk) {
                Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
                Ok(length) => self.input.extend_from_slice(&self.chunk[..length]),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
    }

    /// Sends the first frame and reads its answer.
    pub fn handshake(&mut self, request: &ConnectRequest) -> io::Result<ConnectResponse> {
        let mut frame = Vec::new();
        request.encode(&mut frame);
        self.send(&frame)?;
        ConnectResponse::decode(self.receive()?).map_err(invalid_data)
    }

    /// Waits for the server to hang up. Panics if it sends anything more, or stays.
    #[track_caller]
    pub fn expect_close(&mut self) {
        match self.receive() {
            Err(error) if matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset) => {
                assert!(self.input.is_empty(), "the server sent {:?} before it closed", self.input);
            }
            other => panic!("expected the server to close the connection, but got {other:?}"),
        }
    }
}

pub(crate) fn invalid_data(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, cause)
}

//! A socket that carries the frames of ZooKeeper's protocol.

use std::io;

use bytes::{Bytes, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use zabra_host::net::{self, Socket};
use zabra_wire::{ConnectRequest, ConnectResponse, split_frame};

const LONGEST_FRAME: usize = 64 << 20;

pub struct Connection {
    socket: Socket,
    input: BytesMut,
}

impl Connection {
    /// Connects and shakes hands.
    pub(crate) async fn open(address: &str, request: &ConnectRequest) -> io::Result<(Self, ConnectResponse)> {
        let mut connection = Self { socket: net::connect(address).await?, input: BytesMut::new() };
        let mut frame = Vec::new();
        request.encode(&mut frame);
        connection.send(&frame).await?;
        let response = ConnectResponse::decode(connection.receive().await?).map_err(io::Error::other)?;
        Ok((connection, response))
    }

    pub(crate) async fn send(&mut self, frames: &[u8]) -> io::Result<()> {
        self.socket.write_all(frames).await
    }

    /// The next frame, without its length.
    pub(crate) async fn receive(&mut self) -> io::Result<Bytes> {
        loop {
            if let Some(frame) = split_frame(&mut self.input, LONGEST_FRAME).map_err(io::Error::other)? {
                return Ok(frame);
            }
            self.input.reserve(1024);
            if self.socket.read_buf(&mut self.input).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
    }
}

//! A host's network.

use futures_util::future::BoxFuture;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::{Context, Poll};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// A host's network. An address is a `host:port`, whose name is resolved at each call.
pub trait Network {
    /// Opens a connection.
    fn connect(&self, address: String) -> BoxFuture<'static, io::Result<Socket>>;

    /// Every address that a name stands for.
    fn resolve(&self, address: String) -> BoxFuture<'static, io::Result<Vec<SocketAddr>>>;

    /// Binds a port.
    fn listen(&self, address: String) -> BoxFuture<'static, io::Result<Listener>>;
}

/// One end of a connection, which sends small writes without delay.
pub type Socket = Box<dyn Stream>;

/// What a [`Socket`] can do.
pub trait Stream: AsyncRead + AsyncWrite + Send + Sync + Unpin {
    /// Reads without consuming.
    fn poll_peek(&self, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<usize>>;

    /// Whether the process keeps so many file descriptors free, if this connection stays open.
    fn leaves_descriptors(&self, reserve: Reserve) -> bool;
}

/// File descriptors that a kind of connection must leave to others. Each reserve includes the ones before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reserve {
    /// For the log and the checkpoint.
    ForFiles,
    /// For the connections between members.
    ForMembers,
    /// For health checks and metrics.
    ForOperators,
}

/// A port that is bound until the last clone is dropped.
pub type Listener = Arc<dyn Port>;

/// What a [`Listener`] can do.
pub trait Port: Send + Sync {
    /// Where it listens.
    fn address(&self) -> SocketAddr;

    /// Waits for a connection, and says where it is from. Cancelling loses none.
    fn accept(&self) -> BoxFuture<'_, io::Result<(Socket, SocketAddr)>>;
}

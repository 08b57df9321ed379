//! tokio's sockets.

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use rustix::process::{Resource, getrlimit};
use tokio::io::ReadBuf;
use tokio::net::{TcpListener, TcpSocket, TcpStream};

use super::OperatingSystem;
use crate::interface::network::{Listener, Network, Port, Reserve, Socket, Stream};

/// How many connections may wait to be accepted. After an outage, every client comes back at once.
const LISTEN_BACKLOG: u32 = 4096;

/// How many file descriptors clients may not take. sled alone opens about 80 files.
const RESERVED_DESCRIPTORS: u64 = 256;

/// How much the kernel holds for an accepted connection beyond what is on its way. By default it is megabytes, so some
/// hundred clients that read slowly would take a gigabyte, and their replies would wait behind all of it.
#[cfg(target_os = "linux")]
const MAX_UNSENT_BYTES: u32 = 128 << 10;

impl Network for OperatingSystem {
    fn connect(&self, address: String) -> BoxFuture<'static, io::Result<Socket>> {
        Box::pin(async { Ok(without_delay(TcpStream::connect(address).await?)) })
    }

    fn resolve(&self, address: String) -> BoxFuture<'static, io::Result<Vec<SocketAddr>>> {
        Box::pin(async { Ok(tokio::net::lookup_host(address).await?.collect()) })
    }

    fn listen(&self, address: String) -> BoxFuture<'static, io::Result<Listener>> {
        Box::pin(async {
            // Where a name has both, IPv4 comes first, as it does for the JVM and so for most clients.
            let resolved = tokio::net::lookup_host(address).await?.min_by_key(SocketAddr::is_ipv6);
            let resolved = resolved.ok_or(io::ErrorKind::AddrNotAvailable)?;
            let socket = if resolved.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            #[cfg(target_os = "linux")]
            socket2::SockRef::from(&socket).set_tcp_notsent_lowat(MAX_UNSENT_BYTES)?;
            socket.bind(resolved)?;
            let listener = socket.listen(LISTEN_BACKLOG)?;
            Ok(Arc::new(BoundPort { address: listener.local_addr()?, listener }) as Listener)
        })
    }
}

fn without_delay(socket: TcpStream) -> Socket {
    // It fails only if the connection has ended already, which the first read will show.
    _ = socket.set_nodelay(true);
    Box::new(socket)
}

impl Stream for TcpStream {
    fn poll_peek(&self, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<usize>> {
        TcpStream::poll_peek(self, context, buffer)
    }

    /// A new descriptor gets the lowest free number. So if no such connection has one of the highest numbers, those are
    /// left for others, however many nodes and files the process has.
    fn leaves_descriptors(&self, reserve: Reserve) -> bool {
        let Some(limit) = getrlimit(Resource::Nofile).current else { return true };
        let whole_reserve = RESERVED_DESCRIPTORS.min(limit * 3 / 4);
        let reserved = match reserve {
            Reserve::ForFiles => whole_reserve * 5 / 8,
            Reserve::ForMembers => whole_reserve * 7 / 8,
            Reserve::ForOperators => whole_reserve,
        };
        self.as_raw_fd() as u64 + reserved < limit
    }
}

struct BoundPort {
    listener: TcpListener,
    address: SocketAddr,
}

impl Port for BoundPort {
    fn address(&self) -> SocketAddr {
        self.address
    }

    fn accept(&self) -> BoxFuture<'_, io::Result<(Socket, SocketAddr)>> {
        Box::pin(async { self.listener.accept().await.map(|(socket, from)| (without_delay(socket), from)) })
    }
}

//! A *tunnel* carries the session of a client in one member's process to another member, through the peer port.
//!
//! The caller names its ensemble, and the callee answers with one byte if it serves that ensemble. ZooKeeper's protocol follows.

use std::io;
use std::net::SocketAddr;

use futures_util::FutureExt;
use futures_util::future::select_ok;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::{Mutex, mpsc};
use tokio_rustls::TlsStream;
use zabra_host::net::{Reserve, Socket};
use zabra_host::time::timeout;

use crate::raft::node::RaftNode;
use crate::raft::types::current_members;
use crate::secret::Purpose;
use crate::transport::peers::{CALL_TIMEOUT, Peers};

const WELCOME: u8 = b'+';

/// How many tunnels may wait for the server to take them. More are closed at once.
const MAX_ARRIVALS: usize = 256;

/// How many members are tried at once. The voters come first.
const MAX_TRIED: usize = 7;

/// One end of a tunnel.
pub type Tunnel = TlsStream<Socket>;

/// The tunnels that other members have opened to this one.
pub(crate) struct Arrivals {
    sender: mpsc::Sender<(Tunnel, SocketAddr)>,
    receiver: Mutex<mpsc::Receiver<(Tunnel, SocketAddr)>>,
}

impl Default for Arrivals {
    fn default() -> Self {
        let (sender, receiver) = mpsc::channel(MAX_ARRIVALS);
        Self { sender, receiver: Mutex::new(receiver) }
    }
}

impl Arrivals {
    /// Takes a tunnel if it is meant for the ensemble that this member is `serving`.
    pub(crate) async fn admit(
        &self,
        mut tunnel: Tunnel,
        from: SocketAddr,
        serving: Option<u64>,
    ) -> Option<()> {
        let place = self.sender.try_reserve().ok()?;
        let ensemble = timeout(CALL_TIMEOUT, tunnel.read_u64()).await.ok()?.ok()?;
        let has_room = tunnel.get_ref().0.leaves_descriptors(Reserve::ForOperators);
        (serving == Some(ensemble) && has_room).then_some(())?;
        tunnel.write_u8(WELCOME).await.ok()?;
        tunnel.flush().await.ok()?;
        place.send((tunnel, from));
        Some(())
    }

    pub(crate) async fn next(&self) -> Option<(Tunnel, SocketAddr)> {
        self.receiver.lock().await.recv().await
    }
}

/// Opens a tunnel to whichever other member is first to take one, and gives that member's id.
pub(crate) async fn open(node: &RaftNode, peers: &Peers) -> io::Result<(Tunnel, u64)> {
    let view = node.view();
    let mut others = current_members(view.membership.membership());
    others.retain(|(_, record)| record.id != node.identity.member_id);
    others.sort_by_key(|(raft_id, _)| !view.is_voter(*raft_id));
    let attempts = others.into_iter().take(MAX_TRIED).map(|(_, record)| {
        let attempt = async move {
            let mut tunnel = Tunnel::from(peers.dial(record, Purpose::Tunnel).await?);
            tunnel.write_u64(record.ensemble).await?;
            tunnel.flush().await?;
            match tunnel.read_u8().await {
                Ok(WELCOME) => Ok((tunnel, record.id)),
                _ => Err(io::Error::other(format!("member {} does not serve", record.id))),
            }
        };
        attempt.boxed()
    });
    let attempts: Vec<_> = attempts.collect();
    if attempts.is_empty() {
        return Err(io::Error::other("there is no other member"));
    }
    select_ok(attempts).await.map(|(opened, _)| opened)
}

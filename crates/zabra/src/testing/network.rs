//! A relay on every link of a test cluster, so that links can be cut and addresses outlive their nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{self, Runtime};
use tokio::sync::watch;

/// Stands for all clients where a link's first member would be.
const CLIENTS: u64 = 0;

#[derive(Default)]
struct Wiring {
    /// The peer and client address of each running member.
    members: BTreeMap<u64, (SocketAddr, SocketAddr)>,
    cut_off: BTreeSet<u64>,
    /// Counts the times that clients were dropped.
    client_generation: u64,
}

impl Wiring {
    fn is_cut(&self, from: u64, to: u64) -> bool {
        from != CLIENTS && self.cut_off.contains(&from) != self.cut_off.contains(&to)
    }
}

pub(super) struct Network {
    /// Always there, until the drop.
    runtime: Option<Runtime>,
    relays: BTreeMap<(u64, u64), SocketAddr>,
    wiring: watch::Sender<Wiring>,
}

impl Network {
    pub(super) fn start(size: u64) -> io::Result<Self> {
        let runtime = runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .thread_name("zabra-relays")
            .enable_all()
            .build()?;
        let handle = runtime.handle().clone();
        let mut network =
            Self { runtime: Some(runtime), relays: BTreeMap::new(), wiring: watch::Sender::default() };
        let _context = handle.enter();
        for (from, to) in (CLIENTS..=size).flat_map(|from| (1..=size).map(move |to| (from, to))) {
            let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
            listener.set_nonblocking(true)?;
            network.relays.insert((from, to), listener.local_addr()?);
            tokio::spawn(accept(TcpListener::from_std(listener)?, from, to, network.wiring.subscribe()));
        }
        Ok(network)
    }

    /// Where the member `from` finds the member `to`.
    pub(super) fn peer_address(&self, from: u64, to: u64) -> SocketAddr {
        self.relays[&(from, to)]
    }

    pub(super) fn client_address(&self, to: u64) -> SocketAddr {
        self.relays[&(CLIENTS, to)]
    }

    /// Says where a member now listens for peers and clients, if it does.
    pub(super) fn plug_in(&self, id: u64, addresses: Option<(SocketAddr, SocketAddr)>) {
        self.wiring.send_modify(|wiring| {
            wiring.members.remove(&id);
            wiring.members.extend(addresses.map(|addresses| (id, addresses)));
        });
    }

    pub(super) fn partition(&self, side: &[u64]) {
        self.wiring.send_modify(|wiring| wiring.cut_off = side.iter().copied().collect());
    }

    pub(super) fn drop_clients(&self) {
        self.wiring.send_modify(|wiring| wiring.client_generation += 1);
    }

    /// Sleeps on the relays' timer, since the test's executor may have none.
    pub(super) async fn pause(&self, duration: Duration) {
        if let Some(runtime) = &self.runtime {
            _ = runtime.spawn(async move { tokio::time::sleep(duration).await }).await;
        }
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

async fn accept(listener: TcpListener, from: u64, to: u64, wiring: watch::Receiver<Wiring>) {
    loop {
        match listener.accept().await {
            Ok((socket, _)) => drop(tokio::spawn(relay(socket, from, to, wiring.clone()))),
            Err(_) => tokio::time::sleep(Duration::from_millis(10)).await,
        }
    }
}

/// Copies both ways. While the link is cut it holds everything back, as TCP would.
async fn relay(mut near: TcpStream, from: u64, to: u64, mut wiring: watch::Receiver<Wiring>) -> Option<()> {
    let (target, generation) = {
        let wiring = wiring.wait_for(|wiring| !wiring.is_cut(from, to)).await.ok()?;
        let &(peer, client) = wiring.members.get(&to)?;
        (if from == CLIENTS { client } else { peer }, wiring.client_generation)
    };
    let mut far = TcpStream::connect(target).await.ok()?;
    near.set_nodelay(true).and(far.set_nodelay(true)).ok()?;
    let mut copying = std::pin::pin!(tokio::io::copy_bidirectional(&mut near, &mut far));
    loop {
        let (is_cut, is_dropped) = {
            let wiring = wiring.borrow_and_update();
            (wiring.is_cut(from, to), from == CLIENTS && wiring.client_generation != generation)
        };
        if is_dropped {
            return None;
        }
        tokio::select! {
            biased;
            changed = wiring.changed() => changed.ok()?,
            _ = &mut copying, if !is_cut => return None,
        }
    }
}

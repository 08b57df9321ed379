//! TCP between the machines. As in TCP, bytes are never lost or reordered: a fault holds them back.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::mem::ManuallyDrop;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures_util::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use zabra_host::net::{Listener, Network, Port, Socket, Stream};

use super::executor::{self, current_machine, now, wait};
use super::machine::{self, MACHINES, MachineId, Members};
use super::{Simulated, memory, random};

/// The most that may be on its way in one direction of a connection.
const BUFFER_BYTES: usize = 1 << 20;

/// A write longer than this makes a large packet.
const SMALL_PACKET_BYTES: usize = 1200;

/// How often an unanswered request for a connection is repeated.
const CONNECT_RETRY: Duration = Duration::from_secs(1);

/// What is wrong with the way from one machine to another.
#[derive(Clone, Copy, Debug, Default)]
pub struct Link {
    pub is_cut: bool,
    pub drops_large_packets: bool,
    pub drops_new_connections: bool,
    pub refuses_new_connections: bool,
    pub delay: Duration,
    pub bytes_per_second: Option<u32>,
    /// The machine that the other's name resolves to instead.
    pub wrong_address: Option<MachineId>,
    pub resolution_delay: Duration,
    /// Whether the other is missing from what [`REPLICAS_NAME`] resolves to.
    pub is_unlisted: bool,
}

pub type Links = [[Link; MACHINES]; MACHINES];

/// One direction of a connection.
#[derive(Default)]
struct Pipe {
    /// Each with the time that it arrives. An empty one is the end.
    packets: VecDeque<(Duration, Bytes)>,
    bytes: usize,
    is_shut: bool,
    reader: Option<Waker>,
    writer: Option<Waker>,
}

#[derive(Default)]
struct Connection {
    /// The caller's machine and the callee's.
    ends: [MachineId; 2],
    is_open: [bool; 2],
    /// What each end has written.
    pipes: [Pipe; 2],
    is_reset: bool,
    is_stalled: bool,
}

#[derive(Default)]
struct Backlog {
    owner: u64,
    connections: VecDeque<u64>,
    acceptor: Option<Waker>,
}

#[derive(Default)]
struct State {
    links: Links,
    /// Until when each link is busy with what has been sent.
    busy_until: [[Duration; MACHINES]; MACHINES],
    connections: BTreeMap<u64, Connection>,
    ports: BTreeMap<(MachineId, u16), Backlog>,
    replicas: Members,
}

thread_local! {
    // It is never dropped, since its wakers would outlive the executor.
    static STATE: ManuallyDrop<RefCell<State>> = ManuallyDrop::default();
}

fn with_state<T>(work: impl FnOnce(&mut State) -> T) -> T {
    STATE.with(|state| work(&mut state.borrow_mut()))
}

/// The name that resolves to a machine.
pub fn name(machine: MachineId) -> String {
    format!("machine-{machine}")
}

/// The name that resolves to several machines.
pub const REPLICAS_NAME: &str = "replicas";

/// Adds a machine to what [`REPLICAS_NAME`] resolves to.
pub fn list_replica(machine: MachineId) {
    memory::uncharged(|| with_state(|state| state.replicas.insert(machine)));
}

/// Puts `links` in force.
pub fn set_links(links: &Links) {
    with_state(|state| {
        state.links = *links;
        state.connections.values_mut().for_each(Connection::wake);
    });
}

/// Resets the connections that `caller` has made to `callee`.
pub fn reset(caller: MachineId, callee: MachineId) {
    with_state(|state| {
        for connection in state.connections.values_mut().filter(|it| it.ends == [caller, callee]) {
            connection.is_reset = true;
            connection.wake();
        }
    });
}

/// Makes one of those connections carry nothing ever again, as when a firewall forgets it.
pub fn stall_one(caller: MachineId, callee: MachineId) {
    with_state(|state| {
        let mut made: Vec<_> =
            state.connections.values_mut().filter(|it| it.ends == [caller, callee]).collect();
        random(|random| random.shuffle(&mut made));
        made.pop().into_iter().for_each(|connection| connection.is_stalled = true);
    });
}

pub(super) fn close_all_of(machine: MachineId, loses_power: bool) {
    with_state(|state| {
        state.ports.retain(|&(owner, _), _| owner != machine);
        for id in state.connections.keys().copied().collect::<Vec<u64>>() {
            for side in 0..2 {
                let Some(connection) = state.connections.get_mut(&id).filter(|it| it.ends[side] == machine)
                else {
                    continue;
                };
                if loses_power {
                    connection.pipes[side]
                        .packets
                        .retain(|(arrival, bytes)| *arrival <= now() || bytes.is_empty());
                }
                state.close(End { id, side });
            }
        }
    });
}

fn latency(link: &Link) -> Duration {
    link.delay + Duration::from_micros(random(|random| random.u64(100..600)))
}

impl Connection {
    fn wake(&mut self) {
        let wakers = self.pipes.iter_mut().flat_map(|pipe| [pipe.reader.take(), pipe.writer.take()]);
        wakers.flatten().for_each(Waker::wake);
    }
}

#[derive(Clone, Copy)]
struct End {
    id: u64,
    /// 0 for the caller.
    side: usize,
}

impl State {
    fn send(&mut self, End { id, side }: End, bytes: Bytes) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        let (from, to, pipe) =
            (connection.ends[side], connection.ends[1 - side], &mut connection.pipes[side]);
        if pipe.is_shut {
            return;
        }
        let (link, busy_until) = (&self.links[from][to], &mut self.busy_until[from][to]);
        *busy_until = match link.bytes_per_second {
            Some(rate) => now().max(*busy_until) + Duration::from_secs(bytes.len() as u64) / rate,
            None => now(),
        };
        let arrival = *busy_until + latency(link);
        (pipe.is_shut, pipe.bytes) = (bytes.is_empty(), pipe.bytes + bytes.len());
        pipe.packets.push_back((arrival, bytes));
        if let Some(reader) = pipe.reader.take() {
            executor::wake_at(arrival, reader);
        }
    }

    fn close(&mut self, end: End) {
        self.send(end, Bytes::new());
        let Some(connection) = self.connections.get_mut(&end.id) else { return };
        connection.is_open[end.side] = false;
        if connection.is_open == [false; 2] {
            self.connections.remove(&end.id);
        }
    }

    fn write(
        &mut self,
        end: End,
        context: &Context<'_>,
        parts: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let Some(connection) = self.connections.get_mut(&end.id).filter(|it| !it.is_reset) else {
            return Poll::Ready(Err(ErrorKind::ConnectionReset.into()));
        };
        let pipe = &mut connection.pipes[end.side];
        if pipe.bytes >= BUFFER_BYTES {
            pipe.writer = Some(context.waker().clone());
            return Poll::Pending;
        }
        let is_alive = !machine::get(connection.ends[end.side]).is_dead;
        let mut packet = Vec::with_capacity(parts.iter().map(|part| part.len()).sum());
        parts.iter().for_each(|part| packet.extend_from_slice(part));
        let length = packet.len();
        if is_alive && length > 0 {
            self.send(end, packet.into());
        }
        Poll::Ready(Ok(length))
    }

    fn read(
        &mut self,
        end: End,
        context: &Context<'_>,
        buffer: &mut ReadBuf<'_>,
        consumes: bool,
    ) -> Poll<io::Result<usize>> {
        let Some(connection) = self.connections.get_mut(&end.id).filter(|it| !it.is_reset) else {
            return Poll::Ready(Err(ErrorKind::ConnectionReset.into()));
        };
        let (from, to) = (connection.ends[1 - end.side], connection.ends[end.side]);
        let (link, pipe) = (&self.links[from][to], &mut connection.pipes[1 - end.side]);
        let is_held = link.is_cut || connection.is_stalled || machine::get(from).is_off;
        let passes =
            |packet: &Bytes| !(is_held || (link.drops_large_packets && packet.len() > SMALL_PACKET_BYTES));
        match pipe.packets.front_mut().filter(|(_, packet)| passes(packet)) {
            Some((arrival, packet)) if *arrival <= now() => {
                let length = packet.len().min(buffer.remaining());
                buffer.put_slice(&packet[..length]);
                if consumes && length > 0 {
                    packet.advance(length);
                    pipe.bytes -= length;
                    pipe.packets.pop_front_if(|(_, rest)| rest.is_empty());
                    pipe.writer.take().into_iter().for_each(Waker::wake);
                }
                return Poll::Ready(Ok(length));
            }
            Some((arrival, _)) => executor::wake_at(*arrival, context.waker().clone()),
            None => pipe.reader = Some(context.waker().clone()),
        }
        Poll::Pending
    }
}

struct SimulatedSocket(End);

impl Drop for SimulatedSocket {
    fn drop(&mut self) {
        with_state(|state| state.close(self.0));
    }
}

impl AsyncRead for SimulatedSocket {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        with_state(|state| state.read(self.0, context, buffer, true)).map_ok(drop)
    }
}

impl Stream for SimulatedSocket {
    fn poll_peek(&self, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<usize>> {
        with_state(|state| state.read(self.0, context, buffer, false))
    }

    fn leaves_descriptors(&self, _: zabra_host::net::Reserve) -> bool {
        true
    }
}

impl AsyncWrite for SimulatedSocket {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[io::IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        memory::uncharged(|| with_state(|state| state.write(self.0, context, parts)))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        with_state(|state| state.send(self.0, Bytes::new()));
        Poll::Ready(Ok(()))
    }
}

/// Machine N has the address 10.0.0.N.
fn socket_address(machine: MachineId, port: u16) -> SocketAddr {
    SocketAddr::from(([10, 0, 0, machine as u8], port))
}

fn parse(address: &str) -> io::Result<(MachineId, u16)> {
    let parsed = address.split_once(':').and_then(|(host, port)| {
        let number = host.strip_prefix("machine-").or(host.strip_prefix("10.0.0."));
        let machine = if ["127.0.0.1", "0.0.0.0"].contains(&host) {
            current_machine()
        } else {
            number?.parse().ok()?
        };
        Some((machine, port.parse().ok()?))
    });
    parsed.ok_or_else(|| ErrorKind::NotFound.into())
}

fn link(from: MachineId, to: MachineId) -> Link {
    with_state(|state| state.links[from][to])
}

async fn connect(address: String) -> io::Result<Socket> {
    let (from, (named, port)) = (current_machine(), parse(&address)?);
    wait(link(from, named).resolution_delay).await;
    let to = link(from, named).wrong_address.unwrap_or(named);
    while link(from, to).is_cut
        || link(from, to).drops_new_connections
        || link(to, from).is_cut
        || machine::get(to).is_off
    {
        wait(CONNECT_RETRY).await;
    }
    wait(latency(&link(from, to)) + latency(&link(to, from))).await;
    with_state(|state| {
        let backlog =
            state.ports.get_mut(&(to, port)).filter(|_| !state.links[from][to].refuses_new_connections);
        let (backlog, id) = (backlog.ok_or(ErrorKind::ConnectionRefused)?, executor::next_number());
        backlog.connections.push_back(id);
        backlog.acceptor.take().into_iter().for_each(Waker::wake);
        state
            .connections
            .insert(id, Connection { ends: [from, to], is_open: [true; 2], ..Connection::default() });
        Ok(Box::new(SimulatedSocket(End { id, side: 0 })) as Socket)
    })
}

impl Network for Simulated {
    fn connect(&self, address: String) -> BoxFuture<'static, io::Result<Socket>> {
        Box::pin(connect(address))
    }

    fn resolve(&self, address: String) -> BoxFuture<'static, io::Result<Vec<SocketAddr>>> {
        let port = address.strip_prefix(REPLICAS_NAME).and_then(|rest| rest.strip_prefix(':')?.parse().ok());
        Box::pin(async move {
            let (from, port) = (current_machine(), port.ok_or(ErrorKind::NotFound)?);
            let replicas = with_state(|state| state.replicas.clone());
            let listed: Vec<MachineId> =
                replicas.into_iter().filter(|&to| !link(from, to).is_unlisted).collect();
            wait(listed.iter().map(|&to| link(from, to).resolution_delay).max().unwrap_or_default()).await;
            Ok(listed.into_iter().map(|machine| socket_address(machine, port)).collect())
        })
    }

    fn listen(&self, address: String) -> BoxFuture<'static, io::Result<Listener>> {
        Box::pin(async move {
            let (machine, port) = parse(&address)?;
            with_state(|state| {
                let mut ports = if port == 0 { 30_000..=u16::MAX } else { port..=port };
                let port = ports
                    .find(|&port| !state.ports.contains_key(&(machine, port)))
                    .ok_or(ErrorKind::AddrInUse)?;
                let owner = executor::next_number();
                state.ports.insert((machine, port), Backlog { owner, ..Backlog::default() });
                Ok(Arc::new(SimulatedPort { key: (machine, port), owner }) as Listener)
            })
        })
    }
}

struct SimulatedPort {
    key: (MachineId, u16),
    owner: u64,
}

impl Drop for SimulatedPort {
    fn drop(&mut self) {
        with_state(|state| {
            if state.ports.get(&self.key).is_some_and(|backlog| backlog.owner == self.owner) {
                let waiting = state.ports.remove(&self.key).unwrap_or_default().connections;
                waiting.into_iter().for_each(|id| state.close(End { id, side: 1 }));
            }
        });
    }
}

impl Port for SimulatedPort {
    fn address(&self) -> SocketAddr {
        socket_address(self.key.0, self.key.1)
    }

    fn accept(&self) -> BoxFuture<'_, io::Result<(Socket, SocketAddr)>> {
        Box::pin(poll_fn(|context| {
            with_state(|state| {
                let Some(backlog) = state.ports.get_mut(&self.key) else { return Poll::Pending };
                let Some(id) = backlog.connections.pop_front() else {
                    backlog.acceptor = Some(context.waker().clone());
                    return Poll::Pending;
                };
                let from = socket_address(state.connections[&id].ends[0], id as u16);
                Poll::Ready(Ok((Box::new(SimulatedSocket(End { id, side: 1 })) as Socket, from)))
            })
        }))
    }
}

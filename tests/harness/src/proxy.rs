//! A TCP proxy on loopback that can delay, hold back and cut what passes through it.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::sync_channel;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

const CHUNK_BYTES: usize = 64 << 10;

/// With this many chunks on their way, the sender is made to wait.
const CHUNKS_IN_FLIGHT: usize = 1024;

/// A read longer than this stands for a large packet.
const SMALL_PACKET_BYTES: usize = 1200;

/// Which of a connection's two streams is meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From whoever connected.
    ToTarget,
    /// Back to whoever connected.
    FromTarget,
}

/// Passes connections on to one address. Dropping it ends them and its threads.
#[derive(Debug)]
pub struct Proxy {
    address: SocketAddr,
    shared: Arc<Shared>,
}

#[derive(Debug, Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
    carried_bytes: AtomicUsize,
}

#[derive(Debug, Default)]
struct State {
    delay: Duration,
    bytes_per_second: Option<u32>,
    is_held: [bool; 2],
    holds_large_packets: bool,
    is_refusing: bool,
    /// Where new connections go instead of to the target.
    detour: Option<SocketAddr>,
    /// Whether the target is a client port, whose replies can be counted.
    carries_replies: bool,
    /// How many more replies get through before one is lost, if one is to be.
    replies_until_loss: Option<usize>,
    is_closed: bool,
    /// The sockets of each connection, by its number.
    connections: HashMap<u64, Vec<Arc<TcpStream>>>,
}

impl Proxy {
    /// Listens on a free loopback port, and passes everything on at once.
    pub fn start(target: SocketAddr) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let proxy = Self { address: listener.local_addr()?, shared: Arc::default() };
        let shared = proxy.shared.clone();
        thread::spawn(move || {
            for (number, caller) in (0..).zip(listener.incoming().flatten()) {
                let shared = shared.clone();
                let caller = Arc::new(caller);
                let mut state = shared.state.lock();
                if state.is_closed {
                    return;
                }
                if state.is_refusing {
                    continue;
                }
                let target = state.detour.unwrap_or(target);
                state.connections.insert(number, vec![caller.clone()]);
                drop(state);
                thread::spawn(move || {
                    _ = shared.relay(number, &caller, target);
                    shared.state.lock().connections.remove(&number);
                });
            }
        });
        Ok(proxy)
    }

    /// A proxy that adds `one_way` in each direction, so twice that to a round trip.
    pub fn with_delay(target: SocketAddr, one_way: Duration) -> io::Result<Self> {
        Self::start(target).inspect(|proxy| proxy.set_delay(one_way))
    }

    /// A proxy between ZooKeeper's clients and `server`, which can [lose a reply](Self::lose_reply_after).
    #[track_caller]
    pub fn for_clients(server: SocketAddr) -> Self {
        let proxy = Self::start(server).expect("a free port");
        proxy.shared.state.lock().carries_replies = true;
        proxy
    }

    /// The connect string of a client that is to go through it.
    pub fn connect_string(&self) -> String {
        self.address.to_string()
    }

    /// While cut, it hangs up on everyone.
    pub fn set_cut(&self, is_cut: bool) {
        self.set_refusing(is_cut);
        if is_cut {
            self.cut_connections();
        }
    }

    /// Lets `replies` through, and hangs up in place of the next: that request has taken effect, and the
    /// client cannot know.
    pub fn lose_reply_after(&self, replies: usize) {
        self.shared.state.lock().replies_until_loss = Some(replies);
    }

    /// Calls off the loss of a reply, and says whether it was still to come.
    pub fn disarm(&self) -> bool {
        self.shared.state.lock().replies_until_loss.take().is_some()
    }

    /// Where to connect in place of the target.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Delays each byte from now on by `one_way`. Bytes do not wait for each other's delay.
    pub fn set_delay(&self, one_way: Duration) {
        self.shared.state.lock().delay = one_way;
    }

    /// From now on each connection carries no more than this in each direction. The rest waits in the proxy.
    pub fn set_bandwidth(&self, bytes_per_second: u32) {
        self.shared.state.lock().bytes_per_second = Some(bytes_per_second);
    }

    /// How many bytes have come in to be passed on, in both directions.
    pub fn carried_bytes(&self) -> usize {
        self.shared.carried_bytes.load(Ordering::Relaxed)
    }

    /// Holds one direction back or lets it go. As over a real link, nothing is lost from a connection that
    /// outlasts the outage, and neither end hears that the other has closed.
    pub fn set_held(&self, direction: Direction, is_held: bool) {
        self.shared.state.lock().is_held[direction as usize] = is_held;
        self.shared.changed.notify_all();
    }

    /// From now on a connection stalls for good at its first large packet, as on a path whose MTU has shrunk.
    pub fn hold_large_packets(&self) {
        self.shared.state.lock().holds_large_packets = true;
    }

    /// Closes new connections at once, or stops doing so.
    pub fn set_refusing(&self, is_refusing: bool) {
        self.shared.state.lock().is_refusing = is_refusing;
    }

    /// Leads new connections to another address, as a name that resolves wrongly does, or stops doing so.
    pub fn set_detour(&self, detour: Option<SocketAddr>) {
        self.shared.state.lock().detour = detour;
    }

    /// Ends every connection and loses what was on its way. Returns how many there were.
    pub fn cut_connections(&self) -> usize {
        let connections = std::mem::take(&mut self.shared.state.lock().connections);
        connections.values().flatten().for_each(|socket| _ = socket.shutdown(Shutdown::Both));
        self.shared.changed.notify_all();
        connections.len()
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.shared.state.lock().is_closed = true;
        self.cut_connections();
        // Wakes the thread that accepts.
        _ = TcpStream::connect(self.address);
    }
}

impl Shared {
    fn relay(&self, number: u64, caller: &TcpStream, target: SocketAddr) -> io::Result<()> {
        // A handshake needs both directions.
        self.wait_for_passage(number, Direction::ToTarget)?;
        self.wait_for_passage(number, Direction::FromTarget)?;
        let callee = Arc::new(TcpStream::connect(target)?);
        let was_cut = io::ErrorKind::ConnectionAborted;
        self.state.lock().connections.get_mut(&number).ok_or(was_cut)?.push(callee.clone());
        caller.set_nodelay(true)?;
        callee.set_nodelay(true)?;
        thread::scope(|scope| {
            scope.spawn(|| self.pump(number, Direction::ToTarget, caller, &callee));
            self.pump(number, Direction::FromTarget, &callee, caller);
        });
        Ok(())
    }

    fn wait_for_passage(&self, number: u64, direction: Direction) -> io::Result<()> {
        let mut state = self.state.lock();
        while state.connections.contains_key(&number) {
            if !state.is_held[direction as usize] {
                return Ok(());
            }
            self.changed.wait(&mut state);
        }
        Err(io::ErrorKind::ConnectionAborted.into())
    }

    /// Reads one frame into `buffer`, and returns its length. That is 0 if the frame is the reply to be lost.
    fn read_reply(&self, mut from: &TcpStream, buffer: &mut Vec<u8>) -> io::Result<usize> {
        let mut prefix = [0; 4];
        from.read_exact(&mut prefix)?;
        buffer.clear();
        buffer.extend(prefix);
        from.take(u32::from_be_bytes(prefix).into()).read_to_end(buffer)?;
        // Handshakes start with 0, and pings, events and authentication with a negative number.
        if buffer[4..].first_chunk().is_some_and(|&xid| i32::from_be_bytes(xid) > 0) {
            let countdown = &mut self.state.lock().replies_until_loss;
            match countdown.take() {
                Some(0) => return Ok(0),
                left => *countdown = left.map(|left| left - 1),
            }
        }
        Ok(buffer.len())
    }

    /// Carries one direction. A second thread delivers whatever has to wait.
    fn pump(&self, number: u64, direction: Direction, mut from: &TcpStream, mut to: &TcpStream) {
        let (queue, queued) = sync_channel::<(Instant, Vec<u8>)>(CHUNKS_IN_FLIGHT);
        let waiting = &AtomicUsize::new(0);
        thread::scope(|scope| {
            scope.spawn(move || {
                for (due, chunk) in queued {
                    thread::sleep(due.saturating_duration_since(Instant::now()));
                    if self.wait_for_passage(number, direction).and_then(|()| to.write_all(&chunk)).is_err() {
                        break;
                    }
                    waiting.fetch_sub(1, Ordering::Release);
                }
                _ = self.wait_for_passage(number, direction);
                _ = to.shutdown(Shutdown::Write);
            });
            let mut buffer = vec![0; CHUNK_BYTES];
            let mut busy_until = Instant::now();
            let has_replies = direction == Direction::FromTarget && self.state.lock().carries_replies;
            let mut read = |buffer: &mut Vec<u8>| {
                if has_replies { self.read_reply(from, buffer) } else { from.read(buffer) }
            };
            while let Ok(length @ 1..) = read(&mut buffer) {
                let mut state = self.state.lock();
                while state.holds_large_packets
                    && length > SMALL_PACKET_BYTES
                    && state.connections.contains_key(&number)
                {
                    self.changed.wait(&mut state);
                }
                let mut delay = state.delay;
                if let Some(rate) = state.bytes_per_second {
                    busy_until = busy_until.max(Instant::now()) + Duration::from_secs(length as u64) / rate;
                    delay += busy_until.saturating_duration_since(Instant::now());
                }
                let is_held = state.is_held[direction as usize];
                drop(state);
                self.carried_bytes.fetch_add(length, Ordering::Relaxed);
                let is_passed_on = if delay.is_zero() && !is_held && waiting.load(Ordering::Acquire) == 0 {
                    to.write_all(&buffer[..length]).is_ok()
                } else {
                    waiting.fetch_add(1, Ordering::Relaxed);
                    queue.send((Instant::now() + delay, buffer[..length].to_vec())).is_ok()
                };
                if !is_passed_on {
                    break;
                }
            }
            drop(queue);
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_are_delayed_held_and_cut() {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let delay = Duration::from_millis(40);
        let proxy = Proxy::with_delay(listener.local_addr().unwrap(), delay).unwrap();
        let mut caller = TcpStream::connect(proxy.address()).unwrap();
        let (mut callee, _) = listener.accept().unwrap();
        let mut byte = [0];

        let sent_at = Instant::now();
        caller.write_all(b"a").unwrap();
        callee.read_exact(&mut byte).unwrap();
        assert!(sent_at.elapsed() >= delay);

        proxy.set_held(Direction::ToTarget, true);
        caller.write_all(b"b").unwrap();
        callee.write_all(b"c").unwrap();
        caller.read_exact(&mut byte).unwrap();
        callee.set_read_timeout(Some(3 * delay)).unwrap();
        assert!(callee.read(&mut byte).is_err());
        callee.set_read_timeout(None).unwrap();
        proxy.set_held(Direction::ToTarget, false);
        callee.read_exact(&mut byte).unwrap();
        assert_eq!(&byte, b"b");

        assert_eq!(proxy.cut_connections(), 1);
        assert_eq!(caller.read(&mut byte).unwrap(), 0);
    }
}

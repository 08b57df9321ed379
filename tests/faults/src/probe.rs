//! The nemesis's own clients. A workload's may all be elsewhere, or waiting, just when an answer is needed.

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock, Weak};
use std::thread;
use std::time::Duration;

use anyhow::{bail, ensure};
use zabra_harness::{Connection, request};
use zabra_types::Request;
use zabra_wire::{ConnectRequest, Incoming, ReplyShape, decode_incoming, encode_request};

/// Far longer than an election, so that it needs no pings and gives its member no reason to hang up.
const SESSION_TIMEOUT_MS: i32 = 40_000;

/// How long each step of an attempt to sync may take. One lost in an election leaves time for more.
const ATTEMPT_PATIENCE: Duration = Duration::from_secs(3);
const RETRY_INTERVAL: Duration = Duration::from_millis(100);

/// A long session on one connection to one member.
pub(crate) struct Probe {
    connection: Connection,
    last_xid: i32,
}

impl Probe {
    /// Waits for each answer, now and later, for `patience`.
    pub(crate) fn connect(member: SocketAddr, patience: Duration) -> anyhow::Result<Self> {
        let mut connection = Connection::open(member)?;
        connection.set_read_timeout(patience)?;
        let response = connection.handshake(&ConnectRequest {
            timeout_ms: SESSION_TIMEOUT_MS,
            password: vec![0; 16],
            read_only: Some(false),
            ..ConnectRequest::default()
        })?;
        ensure!(response.timeout_ms > 0, "no session was granted");
        Ok(Self { connection, last_xid: 0 })
    }

    pub(crate) fn call(&mut self, request: &Request) -> anyhow::Result<()> {
        self.send(request)?;
        let shape_of = |xid: i32| (xid == self.last_xid).then(|| ReplyShape::of(request));
        match decode_incoming(self.connection.receive()?, shape_of) {
            Ok(Incoming::Reply(reply)) if reply.result.is_ok() => Ok(()),
            other => bail!("the answer was {other:?}"),
        }
    }

    fn send(&mut self, request: &Request) -> anyhow::Result<()> {
        let mut frame = Vec::new();
        self.last_xid += 1;
        encode_request(self.last_xid, request, &mut frame);
        Ok(self.connection.send(&frame)?)
    }
}

impl Drop for Probe {
    fn drop(&mut self) {
        _ = self.send(&Request::CloseSession);
    }
}

/// Tries to sync through every member at once, since one that is cut off may never answer. The result comes
/// to hold the first member that succeeds, and dropping it ends the attempts.
pub(crate) fn sync_through_any(members: &[SocketAddr]) -> Arc<OnceLock<usize>> {
    let first: Arc<OnceLock<usize>> = Arc::default();
    for (member, &address) in members.iter().enumerate() {
        let first: Weak<OnceLock<usize>> = Arc::downgrade(&first);
        thread::spawn(move || {
            while first.strong_count() > 0 {
                let probe = Probe::connect(address, ATTEMPT_PATIENCE);
                if probe.and_then(|mut probe| probe.call(&request::sync())).is_ok() {
                    first.upgrade().into_iter().for_each(|first| _ = first.set(member));
                    return;
                }
                thread::sleep(RETRY_INTERVAL);
            }
        });
    }
    first
}

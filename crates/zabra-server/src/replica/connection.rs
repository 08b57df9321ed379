//! One connection of one session, whatever carries it.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;
use tokio::sync::Notify;
use zabra_host::time::{Instant, wall_clock_ms};
use zabra_tree::{ConnectionId, Session};
use zabra_types::SessionId;

use crate::leases::lease::Lease;
use crate::request::pipeline::Pipeline;
use crate::statistics::Traffic;

/// What a connection's own task and the apply loop share.
///
/// Locks are taken in this order: the replica's state, a connection's pipeline, the watch table.
pub(crate) struct Connection {
    pub(crate) id: ConnectionId,
    pub(crate) session: SessionId,
    pub(crate) address: SocketAddr,
    pub(crate) established_ms: i64,
    pub(crate) lease: Lease,
    /// Whether it is in line for the next round of renewals.
    pub(super) awaits_renewal: AtomicBool,
    pub(crate) pipeline: Mutex<Pipeline>,
    pub(crate) traffic: Traffic,
    /// Tells the connection's task that there is output, or that it can start more, or must end.
    pub(crate) wake: Notify,
}

impl Connection {
    /// For a session that was attached no earlier than `asked_at`.
    pub(crate) fn new(
        session: &Session,
        pipeline: Pipeline,
        address: SocketAddr,
        asked_at: Instant,
    ) -> Arc<Self> {
        Arc::new(Self {
            id: session.connection,
            session: session.id,
            address,
            established_ms: wall_clock_ms(),
            lease: Lease::new(session.timeout_ms, asked_at),
            awaits_renewal: AtomicBool::new(false),
            pipeline: Mutex::new(pipeline),
            traffic: Traffic::default(),
            wake: Notify::new(),
        })
    }

    /// Lets other tasks run, and has the connection's own look for work again afterwards.
    pub(crate) async fn give_way(&self) {
        self.wake.notify_one();
        zabra_host::task::yield_now().await;
    }

    /// Ends the connection once what has been answered is sent. The session is not affected.
    pub(crate) fn close(&self) {
        self.pipeline.lock().close();
        self.wake.notify_one();
    }
}

//! A relay in front of each member's client port, with which a workload delays and cuts its own connections.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::watch;
use zabra_host::net::{self, Socket, serve_connections};
use zabra_host::task::Tasks;
use zabra_host::time::sleep;

#[derive(Default)]
struct Controls {
    delay: Mutex<Duration>,
    /// Each relayed connection holds a receiver, and ends at the next message.
    cuts: watch::Sender<()>,
}

pub(super) struct Links {
    /// Where to connect instead of to the members.
    pub(super) addresses: Vec<String>,
    controls: Arc<Controls>,
    _relays: Tasks,
}

impl Links {
    pub(super) async fn start(members: &[String]) -> io::Result<Self> {
        let (controls, mut relays, mut addresses) =
            (Arc::<Controls>::default(), Tasks::default(), Vec::new());
        for member in members {
            let member = member.clone();
            let (listener, controls) = (net::listen("127.0.0.1:0").await?, controls.clone());
            addresses.push(listener.address().to_string());
            relays.spawn(serve_connections(listener, move |client, _| {
                Some(relay(client, member.clone(), controls.clone()))
            }));
        }
        Ok(Self { addresses, controls, _relays: relays })
    }

    pub(super) fn set_delay(&self, one_way: Duration) {
        *self.controls.delay.lock() = one_way;
    }

    /// Says whether there was a connection to cut.
    pub(super) fn cut(&self) -> bool {
        self.controls.cuts.send(()).is_ok()
    }
}

async fn relay(client: Socket, member: String, controls: Arc<Controls>) {
    let Ok(server) = net::connect(&member).await else { return };
    let ((from_client, to_client), (from_server, to_server)) =
        (tokio::io::split(client), tokio::io::split(server));
    let mut cuts = controls.cuts.subscribe();
    tokio::select! {
        biased;
        _ = cuts.changed() => {}
        _ = carry(from_client, to_server, &controls) => {}
        _ = carry(from_server, to_client, &controls) => {}
    }
}

async fn carry(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    controls: &Controls,
) -> io::Result<()> {
    let mut bytes = Vec::with_capacity(16 << 10);
    while from.read_buf(&mut bytes).await? > 0 {
        let delay = *controls.delay.lock();
        if !delay.is_zero() {
            sleep(delay).await;
        }
        to.write_all(&bytes).await?;
        bytes.clear();
    }
    Ok(())
}

//! A port that can be bound late, or moved, while something is accepting on it.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use futures_util::future::{BoxFuture, OptionFuture};
use tokio::sync::watch;
use zabra_host::net::{Listener, Port, Socket};

pub(crate) struct MovingPort(watch::Sender<Option<Listener>>);

impl MovingPort {
    pub(crate) fn new(listener: Option<Listener>) -> Self {
        Self(watch::Sender::new(listener))
    }

    pub(crate) fn bound_address(&self) -> Option<SocketAddr> {
        self.0.borrow().as_ref().map(|listener| listener.address())
    }

    /// Closes the earlier port. The connections that came through it go on.
    pub(crate) fn move_to(&self, listener: Listener) {
        self.0.send_replace(Some(listener));
    }
}

impl Port for MovingPort {
    fn address(&self) -> SocketAddr {
        self.bound_address().unwrap_or((Ipv4Addr::UNSPECIFIED, 0).into())
    }

    fn accept(&self) -> BoxFuture<'_, io::Result<(Socket, SocketAddr)>> {
        Box::pin(async {
            let mut moves = self.0.subscribe();
            loop {
                let listener = moves.borrow_and_update().clone();
                tokio::select! {
                    Some(accepted) = OptionFuture::from(listener.as_ref().map(|listener| listener.accept())) => return accepted,
                    _ = moves.changed() => {}
                }
            }
        })
    }
}

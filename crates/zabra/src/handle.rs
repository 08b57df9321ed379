//! How the things that a [`Node`](crate::Node) hands out reach it, without keeping it alive.

use std::fmt;
use std::sync::{Arc, Weak};

use tokio::sync::watch;
use zabra_host::task::{Spawner, Task};
use zabra_server::Server;

use crate::NodeError;

/// A node's server. A node that starts over to heal gets a new one.
pub(crate) type Servers = watch::Receiver<Arc<Server>>;

/// Waits until the node's server, whichever that is by then, serves clients.
pub(crate) async fn until_serving(servers: &mut Servers) {
    loop {
        let server = servers.borrow_and_update().clone();
        let mut serving = server.serving();
        tokio::select! {
            _ = serving.wait_for(|&is_serving| is_serving) => return,
            Ok(()) = servers.changed() => {}
        }
    }
}

#[derive(Clone)]
pub(crate) struct Handle {
    pub(crate) servers: Weak<Servers>,
    pub(crate) spawner: Spawner,
}

impl Handle {
    /// `None` once the node has stopped.
    pub(crate) fn server(&self) -> Option<Arc<Server>> {
        let servers = self.servers.upgrade()?;
        servers.has_changed().ok()?;
        Some(servers.borrow().clone())
    }

    /// Starts `work` on the node's threads, whatever runtime the host has.
    pub(crate) fn spawn<Work>(&self, work: impl FnOnce(Arc<Server>) -> Work) -> Option<Task<Work::Output>>
    where
        Work: Future<Output: Send + 'static> + Send + 'static,
    {
        Some(self.spawner.spawn(work(self.server()?)))
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Handle")
    }
}

/// How a node's thread ended, once it has.
#[derive(Clone)]
pub(crate) struct Ending(pub(crate) watch::Receiver<Option<Result<(), NodeError>>>);

impl Ending {
    pub(crate) async fn outcome(mut self) -> Result<(), NodeError> {
        self.0.wait_for(Option::is_some).await.ok().and_then(|outcome| outcome.clone()).unwrap_or(Ok(()))
    }

    pub(crate) async fn cause(self) -> NodeError {
        self.outcome().await.err().unwrap_or_else(NodeError::stopped)
    }
}

use std::sync::Arc;

use tokio::sync::watch;
use zabra_types::Zxid;

use super::owned::Owned;
use crate::session::Tenure;
use crate::{Client, Error, Transaction};

/// A lock, permit or leadership that is held. Dropping it releases.
///
/// No distributed lock can stop a holder that was paused from carrying on. So tell what the lock protects:
/// write to the tree through [`transaction`](Self::transaction), and give everything else the
/// [`fencing_token`](Self::fencing_token).
#[derive(Debug)]
#[must_use = "dropping a guard releases it"]
pub struct Guard {
    node: Owned,
    tenure: Tenure,
    is_deleted: Arc<watch::Sender<bool>>,
    _monitor: zabra_host::task::Task<()>,
    /// Keeps the session open.
    _client: Client,
}

impl Client {
    pub(super) fn tenure(&self) -> Option<Tenure> {
        let session = self.session();
        session.check_tenure(&mut session.inner.lock())
    }
}

impl Guard {
    /// `tenure` must have begun before the read that showed `node` to be the holder.
    pub(super) fn new(client: &Client, node: Owned, tenure: Tenure) -> Self {
        let is_deleted = Arc::new(watch::Sender::new(false));
        let (gone, flag) = (node.gone(), is_deleted.clone());
        let monitor = node.client.background(async move {
            _ = gone.await;
            flag.send_replace(true);
        });
        Self { node, tenure, is_deleted, _monitor: monitor, _client: client.clone() }
    }

    /// A number that is higher for each later holder, for as long as the ensemble lives. A resource that
    /// refuses tokens below the highest it has seen cannot be disturbed by a former holder. Readers and
    /// permits, which are held side by side, are numbered in order of arrival.
    pub fn fencing_token(&self) -> Zxid {
        self.node.czxid
    }

    /// The path of the ephemeral znode that stands for it.
    pub fn path(&self) -> &str {
        &self.node.path
    }

    /// Whether it is still sure to be held. Once false, it stays false.
    pub fn is_held(&self) -> bool {
        self.node.client.tenure() == Some(self.tenure) && !*self.is_deleted.borrow()
    }

    /// Waits until it is no longer sure to be held. Cancelling has no effect.
    ///
    /// When the client loses touch, this fires a third of the session timeout before the session can
    /// expire, and so before anyone else can acquire. A short reconnect does not fire it. If someone deletes
    /// the znode by hand, it fires as soon as the client hears. Stop the work and drop the guard: until then
    /// a session that did survive keeps others out.
    ///
    /// That rests on zabra, where a member answers a ping only for a session that the leader has renewed. A
    /// ZooKeeper follower that is cut off goes on answering for up to `syncLimit`, so there it can fire late.
    pub async fn lost(&self) {
        let (mut tenure, mut is_deleted) =
            (self.node.client.session().tenure.subscribe(), self.is_deleted.subscribe());
        if self.is_held() {
            tokio::select! {
                _ = tenure.wait_for(|&tenure| tenure != self.tenure) => {}
                _ = is_deleted.wait_for(|&is_deleted| is_deleted) => {}
            }
        }
    }

    /// Starts a transaction that commits only if this is still held at its place in the ensemble's order,
    /// and otherwise fails with [`Error::LockLost`].
    pub fn transaction(&self) -> Transaction {
        self.node.client.fenced_transaction(&self.node.path)
    }

    /// Releases, and waits until the ensemble has seen it. If cancelled, it is still released.
    pub async fn release(self) -> Result<(), Error> {
        let Self { node, _monitor: monitor, .. } = self;
        let outcome = node.delete().await;
        drop(monitor);
        outcome
    }
}

//! The sessions that wait to be renewed.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::replica::connection::Connection;

/// The connections heard from since the last round of renewals.
#[derive(Default)]
pub(crate) struct Renewals {
    requested: Mutex<Vec<Arc<Connection>>>,
    pub(crate) is_urgent: Notify,
}

impl Renewals {
    pub(crate) fn request(&self, connection: &Arc<Connection>) {
        let awaits_renewal = &connection.awaits_renewal;
        if !awaits_renewal.load(Ordering::Relaxed) && !awaits_renewal.swap(true, Ordering::AcqRel) {
            self.requested.lock().push(connection.clone());
        }
    }

    /// For a connection that can do nothing until it is renewed.
    pub(crate) fn request_now(&self, connection: &Arc<Connection>) {
        self.request(connection);
        self.is_urgent.notify_one();
    }

    pub(crate) fn take(&self) -> Vec<Arc<Connection>> {
        let connections = std::mem::take(&mut *self.requested.lock());
        connections.iter().for_each(|connection| connection.awaits_renewal.store(false, Ordering::Release));
        connections
    }
}

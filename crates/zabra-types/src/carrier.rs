//! The two ends of a connection, for a client and a server that need no socket between them.

use crate::{Reply, Request, WatchEvent};

/// Takes a client's requests, in order. It may deliver to the [`Inbox`] before it returns.
pub trait Line: Send + Sync {
    /// Sends a request. If the connection has ended, nothing comes of it.
    fn send(&self, xid: i32, request: Request);
}

/// Takes what a server says, in order. The server may hold its locks meanwhile, so an inbox never blocks
/// and never calls the [`Line`].
pub trait Inbox: Send + Sync {
    /// The answer to the oldest request.
    fn reply(&self, reply: Reply);
    /// A watch has fired.
    fn event(&self, event: &WatchEvent);
}

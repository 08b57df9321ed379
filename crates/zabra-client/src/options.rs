//! What a client is told before it connects.

use std::time::Duration;

use zabra_types::Request;

#[derive(Clone)]
pub(crate) struct Options {
    pub(crate) session_timeout: Duration,
    pub(crate) connect_timeout: Option<Duration>,
    pub(crate) max_request_bytes: usize,
    pub(crate) credentials: Vec<Request>,
}

impl Options {
    pub(crate) fn new(session_timeout: Duration, max_request_bytes: usize) -> Self {
        Self { session_timeout, connect_timeout: None, max_request_bytes, credentials: Vec::new() }
    }
}

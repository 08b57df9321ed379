//! A request as it arrived.

use zabra_types::{Read, Request};
use zabra_wire::RequestError;

use crate::leases::lease::Cover;

pub(crate) struct Call {
    pub(crate) xid: i32,
    pub(crate) request: Result<Request, RequestError>,
}

impl Call {
    /// Whether it may be started under a lease that gives `cover`.
    pub(crate) fn is_allowed_by(&self, cover: Cover) -> bool {
        match cover {
            Cover::Everything => true,
            Cover::AllButPings => !matches!(self.request, Ok(Request::Ping)),
            Cover::Nothing => false,
        }
    }

    /// Whether its time is bounded by the lengths of the request and the reply.
    pub(crate) fn is_quick(&self) -> bool {
        matches!(self.request, Ok(Request::Read(Read::Data { .. } | Read::Exists { .. }) | Request::Ping))
    }
}

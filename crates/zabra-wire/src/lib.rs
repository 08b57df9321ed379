//! ZooKeeper's client protocol, in both directions, with no I/O.
//!
//! Every `encode_*` function appends one whole frame, length included. Every `decode_*` function takes the
//! bytes after the length, as [`split_frame`] returns them. A length or count inside a frame never sizes an
//! allocation: lists grow as their items are really read.

mod extensions;
mod handshake;
mod jute;
mod length;
pub mod opcode;
mod reply;
mod request;

pub use handshake::{ConnectRequest, ConnectResponse};
pub use jute::{FrameTooLong, Malformed, Reader, Writer, frame_length, split_frame};
pub use length::{ONCE_OVERHEAD_BYTES, request_length};
pub use reply::{Incoming, ReplyShape, decode_incoming, encode_event, encode_reply};
pub use request::{RequestError, decode_request, encode_request};

/// The xid of a watch event.
pub const EVENT_XID: i32 = -1;
/// The xid of a ping and its reply.
pub const PING_XID: i32 = -2;
/// The xid of an auth request and its reply.
pub const AUTH_XID: i32 = -4;
/// The xid that clients use for setWatches.
pub const SET_WATCHES_XID: i32 = -8;

//! Replies and watch events: what a server encodes and a client decodes.

use bytes::Bytes;
use zabra_types::{Code, EventKind, MultiFailure, OpResult, Reply, Request, Response, WatchEvent};

use crate::opcode::*;
use crate::request::opcode_of;
use crate::{AUTH_XID, EVENT_XID, Malformed, PING_XID, Reader, Writer};

/// The connection state that every event from a server carries.
const SYNC_CONNECTED: i32 = 3;

/// Appends a reply's frame to `output`.
pub fn encode_reply(reply: &Reply, output: &mut Vec<u8>) {
    Writer::frame(output, |w| {
        w.int(reply.xid).long(reply.zxid);
        match &reply.result {
            Ok(failure @ Response::SaslFailed(code)) => encode_response(failure, w.int(code.number())),
            Ok(response) => encode_response(response, w.int(0)),
            Err(code) => _ = w.int(code.number()),
        }
    });
}

fn encode_response(response: &Response, w: &mut Writer<'_>) {
    match response {
        Response::Empty => {}
        Response::Written(result) => encode_result(result, w),
        Response::Multi(Ok(results)) => {
            for result in results {
                let opcode = match result {
                    OpResult::Created { stat: None, .. } => CREATE,
                    OpResult::Created { .. } => CREATE2,
                    OpResult::Deleted => DELETE,
                    OpResult::Updated(_) => SET_DATA,
                    OpResult::Checked => CHECK,
                };
                encode_result(result, w.part(opcode, 0));
            }
            w.end_parts();
        }
        Response::Multi(Err(failure)) => {
            for index in 0..failure.parts {
                let error = match index.cmp(&failure.index) {
                    std::cmp::Ordering::Less => 0,
                    std::cmp::Ordering::Equal => failure.code.number(),
                    std::cmp::Ordering::Greater => Code::RuntimeInconsistency.number(),
                };
                w.part(ERROR, error).int(error);
            }
            w.end_parts();
        }
        Response::MultiRead(results) => {
            for result in results {
                match result {
                    Ok(data @ Response::Data { .. }) => encode_response(data, w.part(GET_DATA, 0)),
                    Ok(children) => encode_response(children, w.part(GET_CHILDREN, 0)),
                    Err(code) => _ = w.part(ERROR, code.number()).int(code.number()),
                }
            }
            w.end_parts();
        }
        Response::Stat(stat) => _ = w.stat(stat),
        Response::Data { data, stat } => _ = w.buffer(data.as_deref()).stat(stat),
        Response::Children { names, stat: Some(stat) } => _ = w.strings(names).stat(stat),
        Response::Children { names, stat: None } | Response::Paths(names) => _ = w.strings(names),
        Response::Acl { acl, stat } => _ = w.acl(acl).stat(stat),
        Response::Count(count) => _ = w.int(*count),
        Response::Synced { path } => _ = w.string(path),
        // An error code, always zero. The Java client disconnects without it.
        Response::WatchAdded => _ = w.int(0),
        Response::Identities(identities) => _ = w.list(identities, |w, identity| _ = w.identity(identity)),
        Response::SaslToken(token) => _ = w.buffer(token.as_deref()),
        Response::SaslFailed(_) => _ = w.buffer(None),
        Response::Page(page) => w.page(page),
        Response::Changes(changes) => w.changes(changes),
    }
}

fn encode_result(result: &OpResult, w: &mut Writer<'_>) {
    match result {
        OpResult::Created { path, stat: Some(stat) } => _ = w.string(path).stat(stat),
        OpResult::Created { path, stat: None } => _ = w.string(path),
        OpResult::Updated(stat) => _ = w.stat(stat),
        OpResult::Deleted | OpResult::Checked => {}
    }
}

/// Appends a watch event's frame to `output`.
pub fn encode_event(event: &WatchEvent, output: &mut Vec<u8>) {
    let kind = match event.kind {
        EventKind::Created => 1,
        EventKind::Deleted => 2,
        EventKind::DataChanged => 3,
        EventKind::ChildrenChanged => 4,
    };
    Writer::frame(output, |w| {
        w.int(EVENT_XID).long(event.zxid).int(0).int(kind).int(SYNC_CONNECTED).string(&event.path);
    });
}

/// What a client must remember about a request in order to read its reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReplyShape(i32);

impl ReplyShape {
    /// The shape of the reply to `request`.
    pub fn of(request: &Request) -> Self {
        Self(opcode_of(if let Request::Once { request, .. } = request { request } else { request }))
    }
}

/// A frame from a server.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Incoming {
    /// The answer to a request.
    Reply(Reply),
    /// A watch fired.
    Event(WatchEvent),
}

/// Reads a frame from a server. `shape_of` is asked about the reply's xid, unless it answers a ping or an
/// auth request; a reply that it does not expect is malformed.
pub fn decode_incoming(
    frame: Bytes,
    shape_of: impl FnOnce(i32) -> Option<ReplyShape>,
) -> Result<Incoming, Malformed> {
    let r = &mut Reader::new(frame);
    let (xid, zxid, error) = (r.int()?, r.long()?, r.int()?);
    let opcode = match xid {
        EVENT_XID => {
            let kind = match r.int()? {
                1 => EventKind::Created,
                2 => EventKind::Deleted,
                3 => EventKind::DataChanged,
                4 => EventKind::ChildrenChanged,
                _ => return Err(Malformed),
            };
            r.int()?;
            return Ok(Incoming::Event(WatchEvent { kind, path: r.string()?, zxid }));
        }
        PING_XID => PING,
        AUTH_XID => AUTH,
        _ => shape_of(xid).ok_or(Malformed)?.0,
    };
    let result = if error == 0 { Ok(decode_response(opcode, r)?) } else { Err(Code::from_number(error)) };
    Ok(Incoming::Reply(Reply { xid, zxid, result }))
}

fn decode_response(opcode: i32, r: &mut Reader) -> Result<Response, Malformed> {
    Ok(match opcode {
        CREATE | CREATE2 | CREATE_CONTAINER | CREATE_TTL | DELETE | SET_DATA | SET_ACL => {
            Response::Written(decode_result(opcode, r)?)
        }
        CREATE_ALL => decode_response(CREATE2, r)?,
        DELETE_TREE => decode_response(DELETE, r)?,
        PAGE | WALK => Response::Page(r.page()?),
        CHANGES => Response::Changes(r.changes()?),
        MULTI => Response::Multi(decode_multi(r)?),
        MULTI_READ => {
            let mut results = Vec::new();
            while let Some(opcode) = r.part()? {
                results.push(match opcode {
                    GET_DATA | GET_CHILDREN => Ok(decode_response(opcode, r)?),
                    ERROR => Err(Code::from_number(r.int()?)),
                    _ => return Err(Malformed),
                });
            }
            Response::MultiRead(results)
        }
        EXISTS => Response::Stat(r.stat()?),
        GET_DATA | RECONFIG => Response::Data { data: r.buffer()?, stat: r.stat()? },
        GET_CHILDREN => Response::Children { names: r.strings()?, stat: None },
        GET_CHILDREN2 => Response::Children { names: r.strings()?, stat: Some(r.stat()?) },
        GET_ACL => Response::Acl { acl: r.acl()?, stat: r.stat()? },
        GET_ALL_CHILDREN_NUMBER => Response::Count(r.int()?),
        GET_EPHEMERALS => Response::Paths(r.strings()?),
        SYNC => Response::Synced { path: r.string()? },
        ADD_WATCH => r.int().map(|_| Response::WatchAdded)?,
        WHO_AM_I => Response::Identities(r.list(Reader::identity)?.unwrap_or_default()),
        SASL => Response::SaslToken(r.buffer()?),
        _ => Response::Empty,
    })
}

fn decode_result(opcode: i32, r: &mut Reader) -> Result<OpResult, Malformed> {
    match opcode {
        CREATE => Ok(OpResult::Created { path: r.string()?, stat: None }),
        CREATE2 | CREATE_CONTAINER | CREATE_TTL => {
            Ok(OpResult::Created { path: r.string()?, stat: Some(r.stat()?) })
        }
        DELETE => Ok(OpResult::Deleted),
        SET_DATA | SET_ACL => Ok(OpResult::Updated(r.stat()?)),
        CHECK => Ok(OpResult::Checked),
        _ => Err(Malformed),
    }
}

fn decode_multi(r: &mut Reader) -> Result<Result<Vec<OpResult>, MultiFailure>, Malformed> {
    let (mut results, mut errors) = (Vec::new(), Vec::new());
    while let Some(opcode) = r.part()? {
        match opcode {
            ERROR => errors.push(r.int()?),
            _ => results.push(decode_result(opcode, r)?),
        }
    }
    if errors.is_empty() {
        return Ok(Ok(results));
    }
    let index = errors.iter().position(|&error| error != 0).ok_or(Malformed)?;
    Ok(Err(MultiFailure { index, code: Code::from_number(errors[index]), parts: errors.len() }))
}

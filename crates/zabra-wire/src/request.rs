//! Requests: what a client encodes and a server decodes.

use bytes::Bytes;
use zabra_types::{Code, Create, NodeKind, Op, Read, Reconfig, Request, WatchKind, WatchMode, WatchSet};

use crate::opcode::*;
use crate::{Malformed, Reader, Writer};

/// Why a frame with a readable header is not a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RequestError {
    /// The body cannot be read. The connection can go on.
    #[error("malformed request")]
    Malformed,
    /// The opcode is not one that a client may send.
    #[error("unknown opcode {0}")]
    UnknownOpcode(i32),
}

impl From<Malformed> for RequestError {
    fn from(_: Malformed) -> Self {
        Self::Malformed
    }
}

/// Numbered from 1 on the wire.
const WATCH_KINDS: [WatchKind; 5] =
    [WatchKind::Children, WatchKind::Data, WatchKind::Any, WatchKind::Persistent, WatchKind::Recursive];

/// Reads a request and its xid. The outer error means that even the header is missing.
pub fn decode_request(frame: Bytes) -> Result<(i32, Result<Request, RequestError>), Malformed> {
    let mut r = Reader::new(frame);
    let (xid, opcode) = (r.int()?, r.int()?);
    Ok((xid, decode_body(opcode, &mut r)))
}

fn decode_body(opcode: i32, r: &mut Reader) -> Result<Request, RequestError> {
    Ok(match opcode {
        CREATE | CREATE2 | CREATE_CONTAINER | CREATE_TTL => Request::Write(decode_create(opcode, r, false)?),
        DELETE | SET_DATA | CREATE_ALL | DELETE_TREE => Request::Write(decode_part(opcode, r)?),
        SET_ACL => Request::Write(Op::SetAcl { path: validated_path(r)?, acl: r.acl()?, version: r.int()? }),
        MULTI => Request::Multi(decode_parts(r, decode_part)?),
        MULTI_READ => Request::MultiRead(decode_parts(r, decode_read_part)?),
        GET_DATA | GET_CHILDREN => Request::Read(decode_read_part(opcode, r)?),
        GET_CHILDREN2 => {
            Request::Read(Read::Children { path: r.string()?, watch: r.bool()?, with_stat: true })
        }
        EXISTS => Request::Read(Read::Exists { path: r.string()?, watch: r.bool()? }),
        GET_ACL => Request::Read(Read::Acl { path: r.string()? }),
        GET_ALL_CHILDREN_NUMBER => Request::Read(Read::DescendantCount { path: r.string()? }),
        GET_EPHEMERALS => {
            Request::Read(Read::Ephemerals { prefix: r.optional_string()?.unwrap_or_default() })
        }
        SYNC => Request::Sync { path: r.optional_string()?.unwrap_or_default() },
        ADD_WATCH => Request::AddWatch { path: r.string()?, mode: decode_watch_mode(r)? },
        CHECK_WATCHES => Request::CheckWatches { path: r.string()?, kind: decode_watch_kind(r)? },
        REMOVE_WATCHES => Request::RemoveWatches { path: r.string()?, kind: decode_watch_kind(r)? },
        SET_WATCHES | SET_WATCHES2 => Request::SetWatches(Box::new(WatchSet {
            relative_zxid: r.long()?,
            data: r.strings()?,
            exist: r.strings()?,
            children: r.strings()?,
            persistent: if opcode == SET_WATCHES2 { r.strings()? } else { Vec::new() },
            recursive: if opcode == SET_WATCHES2 { r.strings()? } else { Vec::new() },
        })),
        AUTH => {
            r.int()?;
            let scheme = r.optional_string()?.unwrap_or_default();
            Request::Auth { scheme, credential: r.buffer()?.unwrap_or_default() }
        }
        SASL => Request::Sasl { token: r.buffer()?.unwrap_or_default() },
        RECONFIG => Request::Reconfig(Box::new(Reconfig {
            joining: r.optional_string()?,
            leaving: r.optional_string()?,
            members: r.optional_string()?,
            version: r.long()?,
        })),
        ONCE => {
            let (sequence, confirmed, opcode) = (r.long()?, r.long()?, r.int()?);
            match (opcode != ONCE && sequence > 0 && confirmed >= 0).then(|| decode_body(opcode, r)) {
                Some(Ok(request @ (Request::Write(_) | Request::Multi(_)))) => Request::Once {
                    sequence: sequence as u64,
                    confirmed: confirmed as u64,
                    request: Box::new(request),
                },
                _ => return Err(RequestError::Malformed),
            }
        }
        CHANGES => Request::Changes(r.change_query()?),
        PAGE => Request::Read(Read::Page {
            path: r.string()?,
            after: r.string()?,
            limit: r.int()?,
            detail: r.detail()?,
        }),
        WALK => Request::Read(Read::Walk { path: r.string()?, after: r.string()? }),
        WHO_AM_I => Request::WhoAmI,
        PING => Request::Ping,
        CLOSE_SESSION => Request::CloseSession,
        _ => return Err(RequestError::UnknownOpcode(opcode)),
    })
}

/// For the operations that check their path first: to them null is a bad path, not a bad frame.
fn validated_path(r: &mut Reader) -> Result<String, Malformed> {
    Ok(r.optional_string()?.unwrap_or_default())
}

fn decode_watch_mode(r: &mut Reader) -> Result<WatchMode, Malformed> {
    match r.int()? {
        0 => Ok(WatchMode::Persistent),
        1 => Ok(WatchMode::Recursive),
        _ => Err(Malformed),
    }
}

fn decode_watch_kind(r: &mut Reader) -> Result<WatchKind, Malformed> {
    let number = r.int()?;
    (1..).zip(WATCH_KINDS).find_map(|(n, kind)| (n == number).then_some(kind)).ok_or(Malformed)
}

fn decode_parts<T>(
    r: &mut Reader,
    decode: fn(i32, &mut Reader) -> Result<T, Malformed>,
) -> Result<Vec<T>, Malformed> {
    let mut parts = Vec::new();
    while let Some(opcode) = r.part()? {
        parts.push(decode(opcode, r)?);
    }
    Ok(parts)
}

fn decode_part(opcode: i32, r: &mut Reader) -> Result<Op, Malformed> {
    match opcode {
        CREATE | CREATE2 | CREATE_CONTAINER | CREATE_TTL | CREATE_ALL => decode_create(opcode, r, true),
        DELETE_TREE => Ok(Op::DeleteTree { path: r.string()?, version: r.int()? }),
        CHECK_ABSENT => Ok(Op::CheckAbsent { path: r.string()? }),
        DELETE => Ok(Op::Delete { path: r.string()?, version: r.int()? }),
        SET_DATA => Ok(Op::SetData { path: validated_path(r)?, data: r.buffer()?, version: r.int()? }),
        CHECK => Ok(Op::Check { path: validated_path(r)?, version: r.int()? }),
        _ => Err(Malformed),
    }
}

fn decode_read_part(opcode: i32, r: &mut Reader) -> Result<Read, Malformed> {
    match opcode {
        GET_DATA => Ok(Read::Data { path: r.string()?, watch: r.bool()? }),
        GET_CHILDREN => Ok(Read::Children { path: r.string()?, watch: r.bool()?, with_stat: false }),
        _ => Err(Malformed),
    }
}

/// The opcode and the flags both say what kind of znode is meant, and need not agree.
fn decode_create(opcode: i32, r: &mut Reader, in_multi: bool) -> Result<Op, Malformed> {
    let (path, data, acl, flags) = (r.string()?, r.buffer()?, r.acl()?, r.int()?);
    let ttl_ms = if matches!(opcode, CREATE_TTL | CREATE_ALL) { r.long()? } else { -1 };
    let kind = match (flags, opcode) {
        (5 | 6, _) => NodeKind::Ttl(ttl_ms),
        (..=-1 | 7.., _) if in_multi => return Err(Malformed),
        (..=-1 | 7.., _) | (_, CREATE_TTL) => return Ok(Op::Refused(Code::BadArguments)),
        (4, _) if in_multi || opcode == CREATE_ALL => NodeKind::Container,
        (_, CREATE_CONTAINER) if !in_multi => NodeKind::Container,
        (1 | 3, _) => NodeKind::Ephemeral,
        _ => NodeKind::Persistent,
    };
    let sequential = matches!(flags, 2 | 3 | 6);
    let create = Create { path, data, acl, kind, sequential, with_stat: opcode != CREATE };
    Ok(if opcode == CREATE_ALL { Op::CreateAll(create) } else { Op::Create(create) })
}

/// Appends a request's frame to `output`.
pub fn encode_request(xid: i32, request: &Request, output: &mut Vec<u8>) {
    Writer::frame(output, |w| encode_body(request, w.int(xid)));
}

fn encode_body(request: &Request, w: &mut Writer<'_>) {
    w.int(opcode_of(request));
    match request {
        Request::Write(op) => encode_op(op, w),
        Request::Read(read) => encode_read(read, w),
        Request::Multi(ops) => {
            ops.iter().for_each(|op| encode_op(op, w.part(opcode_of_op(op), -1)));
            w.end_parts();
        }
        Request::MultiRead(reads) => {
            reads.iter().for_each(|read| encode_read(read, w.part(opcode_of_read(read), -1)));
            w.end_parts();
        }
        Request::Sync { path } => _ = w.string(path),
        Request::AddWatch { path, mode } => _ = w.string(path).int((*mode == WatchMode::Recursive).into()),
        Request::CheckWatches { path, kind } | Request::RemoveWatches { path, kind } => {
            w.string(path).int(1 + WATCH_KINDS.iter().take_while(|known| *known != kind).count() as i32);
        }
        Request::SetWatches(set) => {
            w.long(set.relative_zxid).strings(&set.data).strings(&set.exist).strings(&set.children);
            if opcode_of(request) == SET_WATCHES2 {
                w.strings(&set.persistent).strings(&set.recursive);
            }
        }
        Request::Auth { scheme, credential } => _ = w.int(0).string(scheme).buffer(Some(credential)),
        Request::Sasl { token } => _ = w.buffer(Some(token)),
        Request::Once { sequence, confirmed, request } => {
            encode_body(request, w.long(*sequence as i64).long(*confirmed as i64))
        }
        Request::Changes(query) => w.change_query(query),
        Request::Reconfig(reconfig) => {
            for list in [&reconfig.joining, &reconfig.leaving, &reconfig.members] {
                w.buffer(list.as_deref().map(str::as_bytes));
            }
            w.long(reconfig.version);
        }
        Request::WhoAmI | Request::Ping | Request::CloseSession => {}
    }
}

fn encode_op(op: &Op, w: &mut Writer<'_>) {
    match op {
        Op::Create(create) | Op::CreateAll(create) => {
            let flags = match (create.kind, create.sequential) {
                (NodeKind::Persistent, false) => 0,
                (NodeKind::Ephemeral, false) => 1,
                (NodeKind::Persistent | NodeKind::Container, true) => 2,
                (NodeKind::Ephemeral, true) => 3,
                (NodeKind::Container, false) => 4,
                (NodeKind::Ttl(_), false) => 5,
                (NodeKind::Ttl(_), true) => 6,
            };
            w.string(&create.path).buffer(create.data.as_deref()).acl(&create.acl).int(flags);
            match (create.kind, op) {
                (NodeKind::Ttl(ttl_ms), _) => _ = w.long(ttl_ms),
                (_, Op::CreateAll(_)) => _ = w.long(0),
                _ => {}
            }
        }
        Op::CheckAbsent { path } => _ = w.string(path),
        Op::Delete { path, version } | Op::DeleteTree { path, version } | Op::Check { path, version } => {
            _ = w.string(path).int(*version)
        }
        Op::SetData { path, data, version } => _ = w.string(path).buffer(data.as_deref()).int(*version),
        Op::SetAcl { path, acl, version } => _ = w.string(path).acl(acl).int(*version),
        Op::Refused(_) => {}
    }
}

fn encode_read(read: &Read, w: &mut Writer<'_>) {
    match read {
        Read::Exists { path, watch } | Read::Data { path, watch } | Read::Children { path, watch, .. } => {
            w.string(path).bool(*watch)
        }
        Read::Page { path, after, limit, detail } => {
            w.string(path).string(after).int(*limit).int(*detail as i32)
        }
        Read::Walk { path, after } => w.string(path).string(after),
        Read::Acl { path } | Read::DescendantCount { path } | Read::Ephemerals { prefix: path } => {
            w.string(path)
        }
    };
}

pub(crate) fn opcode_of(request: &Request) -> i32 {
    match request {
        Request::Write(op) => opcode_of_op(op),
        Request::Read(read) => opcode_of_read(read),
        Request::Multi(_) => MULTI,
        Request::MultiRead(_) => MULTI_READ,
        Request::Sync { .. } => SYNC,
        Request::AddWatch { .. } => ADD_WATCH,
        Request::CheckWatches { .. } => CHECK_WATCHES,
        Request::RemoveWatches { .. } => REMOVE_WATCHES,
        Request::SetWatches(set) if set.persistent.is_empty() && set.recursive.is_empty() => SET_WATCHES,
        Request::SetWatches(_) => SET_WATCHES2,
        Request::Auth { .. } => AUTH,
        Request::Sasl { .. } => SASL,
        Request::WhoAmI => WHO_AM_I,
        Request::Reconfig(_) => RECONFIG,
        Request::Once { .. } => ONCE,
        Request::Changes(_) => CHANGES,
        Request::Ping => PING,
        Request::CloseSession => CLOSE_SESSION,
    }
}

fn opcode_of_op(op: &Op) -> i32 {
    match op {
        Op::Create(Create { kind: NodeKind::Container, .. }) => CREATE_CONTAINER,
        Op::Create(Create { kind: NodeKind::Ttl(_), .. }) => CREATE_TTL,
        Op::Create(Create { with_stat: true, .. }) => CREATE2,
        Op::Create(_) => CREATE,
        Op::Delete { .. } => DELETE,
        Op::SetData { .. } => SET_DATA,
        Op::SetAcl { .. } => SET_ACL,
        Op::Check { .. } => CHECK,
        Op::CreateAll(_) => CREATE_ALL,
        Op::DeleteTree { .. } => DELETE_TREE,
        Op::CheckAbsent { .. } => CHECK_ABSENT,
        Op::Refused(_) => ERROR,
    }
}

fn opcode_of_read(read: &Read) -> i32 {
    match read {
        Read::Exists { .. } => EXISTS,
        Read::Data { .. } => GET_DATA,
        Read::Children { with_stat: false, .. } => GET_CHILDREN,
        Read::Children { with_stat: true, .. } => GET_CHILDREN2,
        Read::Acl { .. } => GET_ACL,
        Read::DescendantCount { .. } => GET_ALL_CHILDREN_NUMBER,
        Read::Ephemerals { .. } => GET_EPHEMERALS,
        Read::Page { .. } => PAGE,
        Read::Walk { .. } => WALK,
    }
}

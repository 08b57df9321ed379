//! Transaction logs. A record is a checksum, a length, that many bytes, and the letter B.

use std::path::Path;

use zabra_tree::Meta;
use zabra_types::{SessionId, Zxid};

use crate::draft::{CONTAINER_OWNER, Draft, DraftNode, TTL_OWNER};
use crate::input::{Fault, Input};

const FILE_HEADER_BYTES: usize = 16;
const END_OF_RECORD: u8 = b'B';

const CREATE: i32 = 1;
const DELETE: i32 = 2;
const SET_DATA: i32 = 5;
const SET_ACL: i32 = 7;
const CHECK: i32 = 13;
const MULTI: i32 = 14;
const CREATE2: i32 = 15;
const RECONFIG: i32 = 16;
const CREATE_CONTAINER: i32 = 19;
const DELETE_CONTAINER: i32 = 20;
const CREATE_TTL: i32 = 21;
const CREATE_SESSION: i32 = -10;
const CLOSE_SESSION: i32 = -11;
const ERROR: i32 = -1;

#[derive(Clone, Copy)]
struct Header {
    session: SessionId,
    zxid: Zxid,
    time_ms: i64,
}

/// The whole record that `bytes` begin with: whether its checksum holds, its payload, and what follows.
fn split_record(bytes: &[u8]) -> Option<(impl FnOnce() -> bool, &[u8], &[u8])> {
    let (checksum, rest) = bytes.split_first_chunk()?;
    let (length, rest) = rest.split_first_chunk()?;
    let (payload, rest) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
    let checksum = u32::try_from(u64::from_be_bytes(*checksum)).ok();
    let is_intact = move || checksum.is_some_and(|checksum| checksum == adler2::adler32_slice(payload));
    Some((is_intact, payload, rest.strip_prefix(&[END_OF_RECORD]).filter(|_| !payload.is_empty())?))
}

/// Applies the records that come after `draft`, which must follow on from it with no gap.
pub(crate) fn replay(path: &Path, draft: &mut Draft) -> Result<(), Fault> {
    let contents = zabra_host::fs::read(path)?;
    // The file is filled with zeros ahead of use.
    let contents = &contents[..contents.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)];
    let Some(mut unread) = contents.get(FILE_HEADER_BYTES..) else { return Ok(()) };
    Input::new(contents).header(b"ZKLG")?;
    let damaged = |unread: &[u8]| {
        Fault::Other(format!("the record at byte {} is damaged", contents.len() - unread.len()))
    };
    while let Some((is_intact, payload, rest)) = split_record(unread) {
        if !is_intact() {
            return Err(damaged(unread));
        }
        apply_record(payload, draft)?;
        unread = rest;
    }
    // What is left is a write that a kill cut short, unless a whole record lies beyond it.
    if (1..unread.len()).any(|at| split_record(&unread[at..]).is_some_and(|(is_intact, ..)| is_intact())) {
        return Err(damaged(unread));
    }
    Ok(())
}

fn apply_record(payload: &[u8], draft: &mut Draft) -> Result<(), Fault> {
    let mut input = Input::new(payload);
    let (session, _xid, zxid, time_ms) = (input.long()?, input.int()?, input.long()?, input.long()?);
    if zxid <= draft.zxid {
        return Ok(());
    }
    let opens_an_epoch = zxid >> 32 > draft.zxid >> 32 && zxid as u32 <= 1;
    if zxid != draft.zxid + 1 && !opens_an_epoch {
        return Err(Fault::Other(format!("there is a gap: after zxid {:#x} comes {zxid:#x}", draft.zxid)));
    }
    (draft.zxid, draft.time_ms) = (zxid, time_ms);
    apply(input.int()?, &mut input, Header { session, zxid, time_ms }, draft)
}

fn apply(kind: i32, input: &mut Input<&[u8]>, header: Header, draft: &mut Draft) -> Result<(), Fault> {
    let Header { session, zxid, time_ms } = header;
    match kind {
        CREATE | CREATE2 | CREATE_CONTAINER | CREATE_TTL => {
            let (path, data, acl) = (input.string()?, input.buffer()?, input.acl()?);
            let is_ephemeral = matches!(kind, CREATE | CREATE2) && input.bool()?;
            let parent_creates = input.int().ok().filter(|&creates| creates != -1);
            let owner = match kind {
                CREATE_CONTAINER => CONTAINER_OWNER,
                CREATE_TTL => TTL_OWNER | input.long()?,
                _ if is_ephemeral => session,
                _ => 0,
            };
            let meta = Meta {
                czxid: zxid,
                mzxid: zxid,
                pzxid: zxid,
                ctime: time_ms,
                mtime: time_ms,
                ..Meta::default()
            };
            let acl = Some(draft.share(acl));
            draft.create(path, DraftNode { data, acl, meta, owner }, parent_creates);
        }
        DELETE | DELETE_CONTAINER => draft.delete(&input.string()?),
        SET_DATA | RECONFIG => {
            let (path, data, version) = (input.string()?, input.buffer()?, input.int()?);
            if let Some(node) = draft.nodes.get_mut(&path) {
                (node.data, node.meta.version, node.meta.mzxid, node.meta.mtime) =
                    (data, version, zxid, time_ms);
            }
        }
        SET_ACL => {
            let (path, acl, aversion) = (input.string()?, draft.share(input.acl()?), input.int()?);
            if let Some(node) = draft.nodes.get_mut(&path) {
                (node.acl, node.meta.aversion) = (Some(acl), aversion);
            }
        }
        MULTI => {
            let parts = input.list(|input| Ok((input.int()?, input.buffer()?.unwrap_or_default())))?;
            if parts.iter().all(|(kind, _)| ![ERROR, MULTI].contains(kind)) {
                parts
                    .iter()
                    .try_for_each(|(kind, body)| apply(*kind, &mut Input::new(&body[..]), header, draft))?;
            }
        }
        CREATE_SESSION => _ = draft.sessions.insert(session, input.int()?),
        // Before 3.6, or with the list switched off, the record ends here or goes on with a digest.
        CLOSE_SESSION => draft.close_session(session, input.list(Input::string).unwrap_or_default()),
        CHECK | ERROR => {}
        _ => return Err(Fault::Other(format!("zxid {zxid:#x} is of the unknown type {kind}"))),
    }
    Ok(())
}

//! The length of a request's frame, without encoding it.

use zabra_types::{Acl, NodeKind, Op, Read, Request};

const INT: usize = 4;
const LONG: usize = 8;

/// What opens each part of a multi, and ends the list.
const PART_HEADER: usize = INT + 1 + INT;

/// What [`Request::Once`] adds to the request inside it.
pub const ONCE_OVERHEAD_BYTES: usize = 2 * LONG + INT;

/// How long the frame of `request` is, as `jute.maxbuffer` counts.
pub fn request_length(request: &Request) -> usize {
    let body = match request {
        Request::Write(op) => op_length(op),
        Request::Multi(ops) => ops.iter().map(|op| PART_HEADER + op_length(op)).sum::<usize>() + PART_HEADER,
        Request::Read(read) => read_length(read),
        Request::MultiRead(reads) => {
            reads.iter().map(|read| PART_HEADER + read_length(read)).sum::<usize>() + PART_HEADER
        }
        // The rest are rare enough to be measured the slow way.
        _ => {
            let mut frame = Vec::new();
            crate::encode_request(0, request, &mut frame);
            return frame.len() - INT;
        }
    };
    INT + INT + body
}

fn acl_length(acl: &[Acl]) -> usize {
    INT + acl
        .iter()
        .map(|entry| 3 * INT + entry.identity.scheme.len() + entry.identity.id.len())
        .sum::<usize>()
}

fn op_length(op: &Op) -> usize {
    let data_length = |data: &Option<bytes::Bytes>| INT + data.as_ref().map_or(0, |data| data.len());
    match op {
        Op::Create(create) | Op::CreateAll(create) => {
            let has_ttl = matches!(create.kind, NodeKind::Ttl(_)) || matches!(op, Op::CreateAll(_));
            INT + create.path.len()
                + data_length(&create.data)
                + acl_length(&create.acl)
                + INT
                + LONG * usize::from(has_ttl)
        }
        Op::CheckAbsent { path } => INT + path.len(),
        Op::Delete { path, .. } | Op::DeleteTree { path, .. } | Op::Check { path, .. } => {
            INT + path.len() + INT
        }
        Op::SetData { path, data, .. } => INT + path.len() + data_length(data) + INT,
        Op::SetAcl { path, acl, .. } => INT + path.len() + acl_length(acl) + INT,
        Op::Refused(_) => 0,
    }
}

fn read_length(read: &Read) -> usize {
    match read {
        Read::Exists { path, .. } | Read::Data { path, .. } | Read::Children { path, .. } => {
            INT + path.len() + 1
        }
        Read::Page { path, after, .. } => 4 * INT + path.len() + after.len(),
        Read::Walk { path, after } => 2 * INT + path.len() + after.len(),
        Read::Acl { path } | Read::DescendantCount { path } | Read::Ephemerals { prefix: path } => {
            INT + path.len()
        }
    }
}

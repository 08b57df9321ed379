//! Writes files as ZooKeeper 3.4 does: no digests, no config node, and no list of a session's ephemerals.

#![allow(missing_docs, reason = "each is named for the record or the field that it writes")]

use zabra_types::{Acl, Permissions};
use zabra_wire::Writer;

pub const SESSION: i64 = 0x0100_0000_0000_0007;

fn encode(body: impl FnOnce(&mut Writer<'_>)) -> Vec<u8> {
    let mut frame = Vec::new();
    Writer::frame(&mut frame, body);
    frame.split_off(4)
}

fn header(magic: &[u8; 4]) -> Vec<u8> {
    encode(|out| _ = out.int(i32::from_be_bytes(*magic)).int(2).long(0))
}

/// A znode in a snapshot.
#[derive(Clone, Copy, Default)]
pub struct Znode {
    pub path: &'static str,
    pub data: &'static str,
    /// A key that the table lacks, or 0 for the open ACL.
    pub acl: i64,
    pub czxid: i64,
    pub pzxid: i64,
    pub creates: i32,
    pub owner: i64,
}

/// A snapshot with [`SESSION`], up to its checksum.
pub fn unsealed_snapshot(znodes: &[Znode]) -> Vec<u8> {
    let body = encode(|out| {
        out.int(1).long(SESSION).int(30_000).int(0);
        for &Znode { path, data, acl, czxid, pzxid, creates, owner } in znodes {
            out.string(path).string(data).long(if acl == 0 { -1 } else { acl });
            out.long(czxid).long(czxid).long(5).long(5).int(0).int(creates).int(0).long(owner).long(pzxid);
        }
        out.string("/");
    });
    [header(b"ZKSN"), body].concat()
}

pub fn seal(contents: &[u8]) -> Vec<u8> {
    [contents, &encode(|out| _ = out.long(adler2::adler32_slice(contents).into()).string("/"))].concat()
}

fn transaction(zxid: i64, kind: i32, body: impl FnOnce(&mut Writer<'_>)) -> Vec<u8> {
    encode(|out| body(out.long(SESSION).int(1).long(zxid).long(1000).int(kind)))
}

pub fn create(zxid: i64, path: &str, parent_creates: i32) -> Vec<u8> {
    let acl = [Acl::anyone(Permissions::READ)];
    transaction(zxid, 1, |out| _ = out.string(path).string("new").acl(&acl).bool(false).int(parent_creates))
}

pub fn delete(zxid: i64, path: &str) -> Vec<u8> {
    transaction(zxid, 2, |out| _ = out.string(path))
}

pub fn set_data(zxid: i64, path: &str, data: &str, version: i32) -> Vec<u8> {
    transaction(zxid, 5, |out| _ = out.string(path).string(data).int(version))
}

pub fn close_session(zxid: i64) -> Vec<u8> {
    transaction(zxid, -11, |_| {})
}

pub fn log(transactions: &[Vec<u8>]) -> Vec<u8> {
    let mut file = header(b"ZKLG");
    for payload in transactions {
        file.extend(encode(|out| _ = out.long(adler2::adler32_slice(payload).into()).buffer(Some(payload))));
        file.push(b'B');
    }
    file
}

//! Short ways to write the common requests.

use bytes::Bytes;
use zabra_types::{ANY_VERSION, Acl, Create, NodeKind, Op, Permissions, Read, Request, WatchMode};

fn bytes_of(data: impl AsRef<[u8]>) -> Option<Bytes> {
    Some(Bytes::copy_from_slice(data.as_ref()))
}

/// A persistent znode that is open to everyone. Change the rest with `Create { .., ..node(path, data) }`.
pub fn node(path: &str, data: impl AsRef<[u8]>) -> Create {
    Create {
        path: path.to_owned(),
        data: bytes_of(data),
        acl: vec![Acl::anyone(Permissions::ALL)],
        kind: NodeKind::Persistent,
        sequential: false,
        with_stat: false,
    }
}

/// Like [`node`], but ephemeral and empty.
pub fn ephemeral(path: &str) -> Create {
    Create { kind: NodeKind::Ephemeral, ..node(path, "") }
}

/// Like [`node`], with the parent's counter appended to `prefix`.
pub fn sequential(prefix: &str, data: impl AsRef<[u8]>) -> Create {
    Create { sequential: true, ..node(prefix, data) }
}

/// Creates `node`.
pub fn create(node: Create) -> Request {
    Request::Write(Op::Create(node))
}

/// Sets a znode's data at any version.
pub fn set_data(path: &str, data: impl AsRef<[u8]>) -> Request {
    Request::Write(Op::SetData { path: path.to_owned(), data: bytes_of(data), version: ANY_VERSION })
}

/// Sets a znode's ACL at any version.
pub fn set_acl(path: &str, acl: Vec<Acl>) -> Request {
    Request::Write(Op::SetAcl { path: path.to_owned(), acl, version: ANY_VERSION })
}

/// Deletes a znode at any version.
pub fn delete(path: &str) -> Request {
    Request::Write(Op::Delete { path: path.to_owned(), version: ANY_VERSION })
}

/// Reads a znode's data.
pub fn get_data(path: &str) -> Request {
    Request::Read(Read::Data { path: path.to_owned(), watch: false })
}

/// Reads a znode's data and watches it once.
pub fn watch_data(path: &str) -> Request {
    Request::Read(Read::Data { path: path.to_owned(), watch: true })
}

/// Lists a znode's children.
pub fn get_children(path: &str) -> Request {
    Request::Read(Read::Children { path: path.to_owned(), watch: false, with_stat: false })
}

/// Lists a znode's children and watches the list once.
pub fn watch_children(path: &str) -> Request {
    Request::Read(Read::Children { path: path.to_owned(), watch: true, with_stat: false })
}

/// Asks for a znode's `Stat`.
pub fn exists(path: &str) -> Request {
    Request::Read(Read::Exists { path: path.to_owned(), watch: false })
}

/// Asks for a znode's `Stat` and watches it once, whether or not it exists.
pub fn watch_exists(path: &str) -> Request {
    Request::Read(Read::Exists { path: path.to_owned(), watch: true })
}

/// Reads a znode's ACL.
pub fn get_acl(path: &str) -> Request {
    Request::Read(Read::Acl { path: path.to_owned() })
}

/// Sets a watch that stays after it fires.
pub fn add_watch(path: &str, mode: WatchMode) -> Request {
    Request::AddWatch { path: path.to_owned(), mode }
}

/// Brings the member up to date.
pub fn sync() -> Request {
    Request::Sync { path: "/".to_owned() }
}

/// Authenticates with `user:password`.
pub fn digest_auth(credential: &str) -> Request {
    Request::Auth { scheme: "digest".to_owned(), credential: Bytes::copy_from_slice(credential.as_bytes()) }
}

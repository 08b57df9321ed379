//! The tree as checkpoints and snapshots hold it.

use std::sync::Arc;

use bytes::Bytes;
use prost::Message;
use zabra_proto as proto;
use zabra_tree::{
    AclList, Extent, Frozen, LARGE_ZNODE_PAGES_VERSION, Lifetime, Meta, Node, PAGE_SLOTS, Session, Tree,
    TreeBuilder, Version,
};

use super::replies::{decode_replies, encode_replies};
use super::{RecordError, decode_acl, encode_acl, invalid, known_kind, require_known};
use crate::{Page, PageReader, Pages};

/// Added to the number of a page of sessions to give its key.
const SESSION_PAGES: u64 = 1 << 32;

/// Added to the slot of a large znode to give the key of its page.
const LARGE_ZNODE_PAGES: u64 = 2 << 32;

/// A znode whose name and data are this long has a page to itself, so that no page of znodes is much longer than
/// 512 KiB or than one value.
const LARGE_ZNODE_BYTES: u64 = 8 << 10;

/// A frozen tree's head and pages. Each page is encoded, and let go of, when it is asked for.
pub fn encode_tree(frozen: Frozen) -> (Bytes, Pages<'static>) {
    let Frozen { extent, zxid, version, keeps_epoch, digest, nodes, sessions } = frozen;
    let head = proto::TreeHead { version, keeps_epoch, zxid, digest };
    let nodes = nodes.into_iter().flat_map(move |(number, page)| split_nodes(number, page, version));
    let sessions = sessions
        .into_iter()
        .map(|(number, page)| (SESSION_PAGES + u64::from(number), encode_sessions(&page)));
    let pages = nodes.chain(sessions).map(|(key, page)| Page { key, bytes: page.encode_to_vec().into() });
    // Among changes, an empty page says that whatever was stored under its key is gone.
    let pages = pages.filter(move |page| extent == Extent::Changed || !page.bytes.is_empty());
    (head.encode_to_vec().into(), Box::new(pages.map(Ok)))
}

/// The page of the small znodes, and then one for each slot, which is empty unless it holds a large znode.
fn split_nodes(
    number: u32,
    page: Arc<zabra_tree::Page<Node>>,
    version: Version,
) -> impl Iterator<Item = (u64, proto::Page)> {
    let sets_apart = version >= LARGE_ZNODE_PAGES_VERSION;
    let is_large = move |node: &Node| sets_apart && node.size() >= LARGE_ZNODE_BYTES;
    let small = encode_nodes(occupied(&page).filter(|(_, node)| !is_large(node)));
    let first_key = LARGE_ZNODE_PAGES + u64::from(number) * PAGE_SLOTS as u64;
    let large = (0..PAGE_SLOTS).filter(move |_| sets_apart).map(move |slot| {
        let node = page[slot].iter().filter(|node| is_large(node));
        (first_key + slot as u64, encode_nodes(node.map(|node| (0, node))))
    });
    std::iter::once((number.into(), small)).chain(large)
}

/// Builds the tree that `head` and `pages` hold, and checks it against the digest it was stored with.
pub fn decode_tree(head: Bytes, pages: PageReader<'_>) -> Result<Tree, RecordError> {
    let head = proto::TreeHead::decode(head).map_err(invalid)?;
    require_known(head.version)?;
    let mut builder = TreeBuilder::default();
    for page in pages {
        let Page { key, bytes } = page?;
        decode_page(key, proto::Page::decode(bytes).map_err(invalid)?, &mut builder)?;
    }
    let mut tree = builder.finish(head.zxid).map_err(invalid)?;
    tree.raise_version(head.version);
    if head.keeps_epoch {
        tree.keep_epoch();
    }
    if tree.digest() != head.digest {
        return Err(invalid("the tree does not have the digest it was stored with"));
    }
    Ok(tree)
}

/// The ensemble version of the tree that has this head.
pub fn version_of_tree(head: Bytes) -> Result<Version, RecordError> {
    Ok(proto::TreeHead::decode(head).map_err(invalid)?.version)
}

/// The head of the same tree, with its zxids moved on to `epoch`.
pub fn move_tree_to_epoch(head: Bytes, epoch: i64) -> Result<Bytes, RecordError> {
    let head = proto::TreeHead::decode(head).map_err(invalid)?;
    Ok(proto::TreeHead { zxid: head.zxid.max(epoch << 32), ..head }.encode_to_vec().into())
}

fn occupied<T>(page: &zabra_tree::Page<T>) -> impl Iterator<Item = (u32, &T)> {
    (0..).zip(page).filter_map(|(slot, value)| Some((slot, value.as_ref()?)))
}

fn encode_nodes<'a>(slots: impl Iterator<Item = (u32, &'a Node)>) -> proto::Page {
    let mut acls: Vec<&Arc<AclList>> = Vec::new();
    let mut nodes = Vec::new();
    for (slot, node) in slots {
        let acl = acls.iter().position(|known| Arc::ptr_eq(known, &node.acl)).unwrap_or_else(|| {
            acls.push(&node.acl);
            acls.len() - 1
        });
        let (lifetime, owner) = match node.lifetime() {
            Lifetime::Persistent => (proto::Lifetime::Persistent, 0),
            Lifetime::Ephemeral(session) => (proto::Lifetime::Ephemeral, session),
            Lifetime::Container => (proto::Lifetime::Container, 0),
            Lifetime::Ttl(ttl_ms) => (proto::Lifetime::Ttl, ttl_ms),
        };
        let Meta { czxid, mzxid, pzxid, ctime, mtime, version, aversion, creates } = node.meta;
        nodes.push(proto::Node {
            slot,
            parent: node.parent,
            name: Bytes::copy_from_slice(node.name().as_bytes()),
            data: node.shared_data(),
            acl: acl as u32,
            lifetime: lifetime.into(),
            owner,
            czxid,
            mzxid: mzxid.wrapping_sub(czxid),
            pzxid: pzxid.wrapping_sub(czxid),
            ctime,
            mtime: mtime.wrapping_sub(ctime),
            version,
            aversion,
            creates,
        });
    }
    let acls = acls.iter().map(|list| proto::AclList { entries: encode_acl(list.entries().iter().cloned()) });
    proto::Page { acls: acls.collect(), nodes, sessions: Vec::new() }
}

fn encode_sessions(page: &zabra_tree::Page<Session>) -> proto::Page {
    let sessions = occupied(page).map(|(slot, session)| proto::Session {
        slot,
        id: session.id,
        timeout_ms: session.timeout_ms,
        earlier_timeout_ms: session.earlier_timeout_ms,
        password: Bytes::copy_from_slice(&session.password),
        connection: session.connection,
        is_ending: session.is_ending,
        replies: encode_replies(&session.replies),
    });
    proto::Page { sessions: sessions.collect(), ..proto::Page::default() }
}

fn decode_page(key: u64, page: proto::Page, builder: &mut TreeBuilder) -> Result<(), RecordError> {
    let slot_of = |slot: u32| {
        let (first, slots) = match key.checked_sub(LARGE_ZNODE_PAGES) {
            Some(only) => (only, 1),
            None => ((key % SESSION_PAGES) * PAGE_SLOTS as u64, PAGE_SLOTS),
        };
        let whole = u32::try_from(first + u64::from(slot)).ok().filter(|_| (slot as usize) < slots);
        whole.ok_or_else(|| invalid("a slot lies outside its page"))
    };
    let acls: Vec<Arc<AclList>> =
        page.acls.into_iter().map(|list| builder.acl(decode_acl(list.entries))).collect();
    for node in page.nodes {
        let proto::Node { czxid, ctime, version, aversion, creates, .. } = node;
        let (mzxid, pzxid) = (czxid.wrapping_add(node.mzxid), czxid.wrapping_add(node.pzxid));
        let meta = Meta {
            czxid,
            mzxid,
            pzxid,
            ctime,
            mtime: ctime.wrapping_add(node.mtime),
            version,
            aversion,
            creates,
        };
        let lifetime = match known_kind(node.lifetime, "a znode")? {
            proto::Lifetime::Persistent => Lifetime::Persistent,
            proto::Lifetime::Ephemeral => Lifetime::Ephemeral(node.owner),
            proto::Lifetime::Container => Lifetime::Container,
            proto::Lifetime::Ttl => Lifetime::Ttl(node.owner),
        };
        let acl = acls.get(node.acl as usize).ok_or_else(|| invalid("a znode's ACL is not in its page"))?;
        let name = str::from_utf8(&node.name).map_err(invalid)?;
        builder.node(
            slot_of(node.slot)?,
            Node::new(node.parent, name, node.data.as_deref(), acl.clone(), lifetime, meta),
        );
    }
    for session in page.sessions {
        let proto::Session {
            slot,
            id,
            timeout_ms,
            earlier_timeout_ms,
            password,
            connection,
            is_ending,
            replies,
        } = session;
        let password = password[..].try_into().map_err(invalid)?;
        let replies = decode_replies(replies)?;
        builder.session(
            slot_of(slot)?,
            Session { id, timeout_ms, earlier_timeout_ms, password, connection, is_ending, replies },
        );
    }
    Ok(())
}

//! The operations that change znodes. Each makes its checks in ZooKeeper's order, and only then writes.

use std::fmt::Write as _;

use bytes::Bytes;
use zabra_types::{
    ANY_VERSION, Acl, Code, Create, EventKind, MultiFailure, NodeKind, Op, OpResult, Permissions, path,
};

use crate::tree::BUILT_IN_PATHS;
use crate::{Caller, Change, Lifetime, Meta, Node, NodeId, Tree};

/// One transaction in progress.
pub(crate) struct Edit<'a> {
    pub(crate) tree: &'a mut Tree,
    caller: &'a Caller,
    time_ms: i64,
    changes: &'a mut Vec<Change>,
    /// How to take back what has been done. Only a multi can fail after it has written, so only it keeps one.
    undo: Option<Vec<Undo>>,
}

enum Undo {
    Remove(NodeId),
    Insert(NodeId, Node),
    Restore(NodeId, Node),
}

fn require_version(actual: i32, expected: i32) -> Result<(), Code> {
    if expected == ANY_VERSION || expected == actual { Ok(()) } else { Err(Code::BadVersion) }
}

fn require_valid(path: &str) -> Result<(), Code> {
    path::validate(path).map_err(|_| Code::BadArguments)
}

/// Create and delete look at the parent before they look closely at the path.
fn split_loosely(path: &str) -> Result<(&str, &str), Code> {
    path::split(path).filter(|_| !path.contains('\0')).ok_or(Code::BadArguments)
}

/// The member that takes a request replaces an invalid list by an empty one.
fn require_entries(acl: &[Acl]) -> Result<(), Code> {
    if acl.is_empty() { Err(Code::InvalidAcl) } else { Ok(()) }
}

/// Versions wrap, but never become the one that means "any".
fn next_version(version: i32) -> i32 {
    match version.wrapping_add(1) {
        ANY_VERSION => 0,
        next => next,
    }
}

impl<'a> Edit<'a> {
    pub(crate) fn new(
        tree: &'a mut Tree,
        caller: &'a Caller,
        time_ms: i64,
        changes: &'a mut Vec<Change>,
    ) -> Self {
        Self { tree, caller, time_ms, changes, undo: None }
    }

    pub(crate) fn single(&mut self, op: Op) -> Result<OpResult, Code> {
        match op {
            Op::Create(create) => self.create(create),
            Op::Delete { path, version } => self.delete(path, version),
            Op::SetData { path, data, version } => self.set_data(path, data, version),
            Op::SetAcl { path, acl, version } => self.set_acl(&path, acl, version),
            Op::Check { path, version } => {
                require_valid(&path)?;
                let id = self.tree.find_permitted(self.caller, &path, Permissions::READ)?;
                require_version(self.tree.nodes[id].meta.version, version).map(|()| OpResult::Checked)
            }
            Op::Refused(code) => Err(code),
        }
    }

    pub(crate) fn atomically(&mut self, ops: Vec<Op>) -> Result<Vec<OpResult>, MultiFailure> {
        let (parts, changes_before) = (ops.len(), self.changes.len());
        self.undo = Some(Vec::new());
        let results: Result<Vec<OpResult>, MultiFailure> = (ops.into_iter().enumerate())
            .map(|(index, op)| self.single(op).map_err(|code| MultiFailure { index, code, parts }))
            .collect();
        if results.is_err() {
            self.changes.truncate(changes_before);
            for step in self.undo.take().into_iter().flatten().rev() {
                match step {
                    Undo::Remove(id) => self.tree.remove(id),
                    Undo::Insert(id, node) => self.tree.insert_at(id, node),
                    Undo::Restore(id, old) => self.tree.update(id, |node| *node = old),
                }
            }
        }
        results
    }

    fn create(&mut self, create: Create) -> Result<OpResult, Code> {
        let Create { mut path, data, acl, kind, sequential, with_stat } = create;
        let lifetime = match kind {
            NodeKind::Persistent => Lifetime::Persistent,
            NodeKind::Ephemeral => Lifetime::Ephemeral(self.caller.session),
            NodeKind::Container => Lifetime::Container,
            NodeKind::Ttl(ttl_ms @ 1..=NodeKind::MAX_TTL_MS) => Lifetime::Ttl(ttl_ms),
            NodeKind::Ttl(_) => return Err(Code::BadArguments),
        };
        let (parent_path, name) = split_loosely(&path)?;
        let name_start = path.len() - name.len();
        require_entries(&acl)?;
        let parent = self.tree.find_permitted(self.caller, parent_path, Permissions::CREATE)?;
        if sequential {
            _ = write!(path, "{:010}", { self.tree.nodes[parent].meta.creates });
        }
        require_valid(&path)?;
        let name = &path[name_start..];
        if path == "/" || self.tree.child(parent, name.as_bytes()).is_some() {
            return Err(Code::NodeExists);
        }
        if let Lifetime::Ephemeral(_) = self.tree.nodes[parent].lifetime() {
            return Err(Code::NoChildrenForEphemerals);
        }

        let (zxid, now) = (self.tree.zxid, self.time_ms);
        let meta = Meta { czxid: zxid, mzxid: zxid, pzxid: zxid, ctime: now, mtime: now, ..Meta::default() };
        let node = Node::new(parent, name, data.as_deref(), self.tree.acls.intern(acl), lifetime, meta);
        let id = self.tree.nodes.vacant_slot();
        self.tree.insert_at(id, node);
        self.remember(|_| Undo::Remove(id));
        self.update(parent, |node| {
            (node.meta.creates, node.meta.pzxid) = (node.meta.creates.wrapping_add(1), zxid);
        });
        self.announce(EventKind::Created, id, path.clone());
        Ok(OpResult::Created { path, stat: with_stat.then(|| self.tree.stat(id)) })
    }

    fn delete(&mut self, path: String, version: i32) -> Result<OpResult, Code> {
        let (parent_path, name) = split_loosely(&path)?;
        if BUILT_IN_PATHS.contains(&path.as_str()) {
            return Err(Code::BadArguments);
        }
        let parent = self.tree.find_permitted(self.caller, parent_path, Permissions::DELETE)?;
        // `//a` has the root as its parent and yet is not `/a`.
        let id = self.tree.child(parent, name.as_bytes()).filter(|_| !path.starts_with("//"));
        let id = id.ok_or(Code::NoNode)?;
        require_version(self.tree.nodes[id].meta.version, version)?;
        if self.tree.child_count(id) > 0 {
            return Err(Code::NotEmpty);
        }
        self.remove(id, path);
        Ok(OpResult::Deleted)
    }

    /// Deletes a childless znode, with no checks.
    pub(crate) fn remove(&mut self, id: NodeId, path: String) {
        self.announce(EventKind::Deleted, id, path);
        let zxid = self.tree.zxid;
        self.update(self.tree.nodes[id].parent, |parent| parent.meta.pzxid = zxid);
        self.remember(|tree| Undo::Insert(id, tree.nodes[id].clone()));
        self.tree.remove(id);
    }

    fn set_data(&mut self, path: String, data: Option<Bytes>, version: i32) -> Result<OpResult, Code> {
        require_valid(&path)?;
        let id = self.tree.find_permitted(self.caller, &path, Permissions::WRITE)?;
        require_version(self.tree.nodes[id].meta.version, version)?;
        let (zxid, now) = (self.tree.zxid, self.time_ms);
        self.update(id, |node| {
            node.set_data(data.as_deref());
            (node.meta.version, node.meta.mzxid, node.meta.mtime) =
                (next_version(node.meta.version), zxid, now);
        });
        self.announce(EventKind::DataChanged, id, path);
        Ok(OpResult::Updated(self.tree.stat(id)))
    }

    fn set_acl(&mut self, path: &str, acl: Vec<Acl>, version: i32) -> Result<OpResult, Code> {
        require_valid(path)?;
        require_entries(&acl)?;
        let id = self.tree.find_permitted(self.caller, path, Permissions::ADMIN)?;
        require_version(self.tree.nodes[id].meta.aversion, version)?;
        let acl = self.tree.acls.intern(acl);
        self.update(id, |node| (node.acl, node.meta.aversion) = (acl, next_version(node.meta.aversion)));
        Ok(OpResult::Updated(self.tree.stat(id)))
    }

    fn update(&mut self, id: NodeId, change: impl FnOnce(&mut Node)) {
        self.remember(|tree| Undo::Restore(id, tree.nodes[id].clone()));
        self.tree.update(id, change);
    }

    fn remember(&mut self, step: impl FnOnce(&Tree) -> Undo) {
        if let Some(undo) = &mut self.undo {
            undo.push(step(self.tree));
        }
    }

    fn announce(&mut self, kind: EventKind, id: NodeId, path: String) {
        let node = &self.tree.nodes[id];
        let parent_acl = (kind != EventKind::DataChanged).then(|| self.tree.nodes[node.parent].acl.clone());
        self.changes.push(Change { kind, path, acl: node.acl.clone(), parent_acl });
    }
}

//! The operations that change znodes. Each makes its checks in ZooKeeper's order, and only then writes.

use std::fmt::Write as _;
use std::sync::Arc;

use bytes::Bytes;
use zabra_types::{ANY_VERSION, Acl, Code, Create, MultiFailure, NodeKind, Op, OpResult, Permissions, path};

use crate::allowance::Allowance;
use crate::history::{Deed, Fences, Parent};
use crate::quota::Quota;
use crate::tree::BUILT_IN_PATHS;
use crate::usage::Usage;
use crate::{AclList, Caller, Change, Lifetime, Meta, Node, NodeId, Tree};

/// One transaction in progress.
pub(crate) struct Edit<'a> {
    pub(crate) tree: &'a mut Tree,
    pub(crate) caller: &'a Caller,
    pub(crate) allowance: Allowance,
    time_ms: i64,
    changes: &'a mut Vec<Change>,
    /// How to take back what has been done. It is kept only for what can fail after it has written.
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

fn length_of(data: Option<&[u8]>) -> i64 {
    data.map_or(0, |data| data.len() as i64)
}

pub(crate) fn require_valid(path: &str) -> Result<(), Code> {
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
        Self { tree, caller, allowance: Allowance::default(), time_ms, changes, undo: None }
    }

    /// Applies an operation that is a transaction by itself.
    pub(crate) fn alone(&mut self, op: Op) -> Result<OpResult, Code> {
        match op {
            Op::CreateAll(_) => {
                self.atomically(vec![op]).map(|mut results| results.remove(0)).map_err(|failure| failure.code)
            }
            _ => self.single(op),
        }
    }

    fn single(&mut self, op: Op) -> Result<OpResult, Code> {
        match op {
            Op::Create(mut create) => {
                let acl = self.tree.acls.intern(std::mem::take(&mut create.acl));
                self.create(create, acl)
            }
            Op::Delete { path, version } => self.delete(path, version),
            Op::SetData { path, data, version } => self.set_data(path, data, version),
            Op::SetAcl { path, acl, version } => self.set_acl(&path, acl, version),
            Op::Check { path, version } => {
                require_valid(&path)?;
                let id = self.tree.find_permitted(self.caller, &path, Permissions::READ)?;
                require_version(self.tree.nodes[id].meta.version, version).map(|()| OpResult::Checked)
            }
            Op::CreateAll(create) => self.create_all(create),
            Op::DeleteTree { path, version } => self.delete_tree(path, version),
            Op::CheckAbsent { path } => {
                require_valid(&path)?;
                match self.tree.find_permitted(self.caller, &path, Permissions::READ) {
                    Err(Code::NoNode) => Ok(OpResult::Checked),
                    found => found.and(Err(Code::NodeExists)),
                }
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
                    Undo::Restore(id, old) => self.tree.replace(id, old),
                }
            }
        }
        results
    }

    /// `acl` stands in for the list in `create`.
    pub(crate) fn create(&mut self, create: Create, acl: Arc<AclList>) -> Result<OpResult, Code> {
        let Create { mut path, mut data, acl: _, kind, sequential, with_stat } = create;
        let lifetime = match kind {
            NodeKind::Persistent => Lifetime::Persistent,
            NodeKind::Ephemeral => Lifetime::Ephemeral(self.caller.session),
            NodeKind::Container => Lifetime::Container,
            NodeKind::Ttl(ttl_ms @ 1..=NodeKind::MAX_TTL_MS) => Lifetime::Ttl(ttl_ms),
            NodeKind::Ttl(_) => return Err(Code::BadArguments),
        };
        let (parent_path, name) = split_loosely(&path)?;
        let name_start = path.len() - name.len();
        require_entries(acl.entries())?;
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
        self.charge(&path, Usage { count: 1, bytes: length_of(data.as_deref()) })?;
        if let Some(usage) = self.tree.count_usage_for(&path) {
            data = Some(usage.text().into());
        }

        let (zxid, now) = (self.tree.zxid, self.time_ms);
        let meta = Meta { czxid: zxid, mzxid: zxid, pzxid: zxid, ctime: now, mtime: now, ..Meta::default() };
        let node = Node::new(parent, name, data.as_deref(), acl, lifetime, meta);
        let id = self.tree.nodes.vacant_slot();
        self.tree.insert_at(id, node);
        self.remember(|_| Undo::Remove(id));
        self.update(parent, |node| {
            (node.meta.creates, node.meta.pzxid) = (node.meta.creates.wrapping_add(1), zxid);
        });
        self.changes.push(self.tree.change(id, path.clone(), Deed::Created(self.as_parent(parent))));
        Ok(OpResult::Created { path, stat: with_stat.then(|| self.tree.stat(id)) })
    }

    /// Makes every check of a delete but that for children.
    pub(crate) fn find_deletable(&self, path: &str, version: i32) -> Result<NodeId, Code> {
        let (parent_path, name) = split_loosely(path)?;
        if BUILT_IN_PATHS.contains(&path) {
            return Err(Code::BadArguments);
        }
        let parent = self.tree.find_permitted(self.caller, parent_path, Permissions::DELETE)?;
        // `//a` has the root as its parent and yet is not `/a`.
        let id = self.tree.child(parent, name.as_bytes()).filter(|_| !path.starts_with("//"));
        let id = id.ok_or(Code::NoNode)?;
        require_version(self.tree.nodes[id].meta.version, version).map(|()| id)
    }

    fn delete(&mut self, path: String, version: i32) -> Result<OpResult, Code> {
        let id = self.find_deletable(&path, version)?;
        if self.tree.child_count(id) > 0 {
            return Err(Code::NotEmpty);
        }
        self.remove(id, path);
        Ok(OpResult::Deleted)
    }

    /// Deletes a childless znode, with no checks.
    pub(crate) fn remove(&mut self, id: NodeId, path: String) {
        let (node, zxid) = (self.tree.nodes[id].clone(), self.tree.zxid);
        if let Some(quota) = self.tree.quota_over(&path) {
            self.book(quota, Usage::of(&node).negated());
        }
        self.update(node.parent, |parent| parent.meta.pzxid = zxid);
        self.remember(|tree| Undo::Insert(id, tree.nodes[id].clone()));
        self.tree.remove(id);
        let deed = Deed::Deleted(self.as_parent(node.parent));
        let kept_acl_bytes = node.acl.unused_bytes() as u32;
        let fences = Fences::above(self.tree, node.parent, &path);
        self.changes.push(Change { zxid, path, node, children: 0, kept_acl_bytes, deed, fences });
    }

    fn set_data(&mut self, path: String, data: Option<Bytes>, version: i32) -> Result<OpResult, Code> {
        require_valid(&path)?;
        let id = self.tree.find_permitted(self.caller, &path, Permissions::WRITE)?;
        let growth =
            Usage { count: 0, bytes: length_of(data.as_deref()) - length_of(self.tree.nodes[id].data()) };
        let quota = self.quota_with_room(&path, growth)?;
        require_version(self.tree.nodes[id].meta.version, version)?;
        quota.into_iter().for_each(|quota| self.book(quota, growth));
        let (zxid, now) = (self.tree.zxid, self.time_ms);
        self.update(id, |node| {
            node.set_data(data.as_deref());
            (node.meta.version, node.meta.mzxid, node.meta.mtime) =
                (next_version(node.meta.version), zxid, now);
        });
        self.changes.push(self.tree.change(id, path, Deed::DataChanged));
        Ok(OpResult::Updated(self.tree.stat(id)))
    }

    fn set_acl(&mut self, path: &str, acl: Vec<Acl>, version: i32) -> Result<OpResult, Code> {
        require_valid(path)?;
        require_entries(&acl)?;
        let id = self.tree.find_permitted(self.caller, path, Permissions::ADMIN)?;
        require_version(self.tree.nodes[id].meta.aversion, version)?;
        let mut node = self.tree.nodes[id].clone();
        let old = std::mem::replace(&mut node.acl, self.tree.acls.intern(acl));
        node.meta.aversion = next_version(node.meta.aversion);
        self.remember(|tree| Undo::Restore(id, tree.nodes[id].clone()));
        self.tree.replace(id, node);
        self.changes.push(self.tree.change(id, path.to_owned(), Deed::AclChanged { old }));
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

    fn as_parent(&self, id: NodeId) -> Box<Parent> {
        Box::new(Parent { acl: self.tree.nodes[id].acl.clone(), stat: self.tree.stat(id) })
    }

    /// The quota over `path`, unless it has no room for `more`.
    fn quota_with_room(&self, path: &str, more: Usage) -> Result<Option<Quota>, Code> {
        match self.tree.quota_over(path) {
            Some(quota) if self.caller.enforces_quotas && self.tree.would_exceed(quota, more) => {
                Err(Code::QuotaExceeded)
            }
            quota => Ok(quota),
        }
    }

    fn charge(&mut self, path: &str, more: Usage) -> Result<(), Code> {
        self.quota_with_room(path, more)
            .map(|quota| quota.into_iter().for_each(|quota| self.book(quota, more)))
    }

    fn book(&mut self, quota: Quota, more: Usage) {
        let text = self.tree.usage_of(quota).plus(more).text();
        self.update(quota.usage, |node| node.set_data(Some(text.as_bytes())));
    }
}

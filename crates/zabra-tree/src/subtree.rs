//! The operations that create or delete many znodes as one.

use zabra_types::{Code, Create, NodeKind, OpResult, Permissions, path};

use crate::NodeId;
use crate::write::{Edit, require_valid};

impl Edit<'_> {
    /// The parents are persistent and empty, and take the new znode's ACL.
    pub(crate) fn create_all(&mut self, mut create: Create) -> Result<OpResult, Code> {
        require_valid(&if create.sequential { format!("{}0", create.path) } else { create.path.clone() })?;
        let acl = self.tree.acls.intern(std::mem::take(&mut create.acl));
        let (mut existing, mut start) = (Some(crate::tree::ROOT), 1);
        for (end, _) in create.path.match_indices('/').skip(1) {
            existing =
                existing.and_then(|parent| self.tree.child(parent, &create.path.as_bytes()[start..end]));
            if existing.is_none() {
                self.allowance.spend(end)?;
                let parent = Create {
                    path: create.path[..end].to_owned(),
                    data: Some(bytes::Bytes::new()),
                    acl: Vec::new(),
                    kind: NodeKind::Persistent,
                    sequential: false,
                    with_stat: false,
                };
                self.create(parent, acl.clone())?;
            }
            start = end + 1;
        }
        self.create(create, acl)
    }

    /// It takes what a client would need to do the same by hand: to list, and to delete from, each parent.
    pub(crate) fn delete_tree(&mut self, root: String, version: i32) -> Result<OpResult, Code> {
        let mut doomed: Vec<(NodeId, String)> = vec![(self.find_deletable(&root, version)?, root)];
        let mut listed = 0;
        self.allowance.spend(doomed[0].1.len())?;
        while let Some((id, parent_path)) = doomed.get(listed).cloned() {
            listed += 1;
            if self.tree.child_count(id) > 0 {
                self.tree.nodes[id].acl.require(self.caller, Permissions::READ)?;
                self.tree.nodes[id].acl.require(self.caller, Permissions::DELETE)?;
            }
            for child in self.tree.children(id) {
                let child_path = path::join(&parent_path, self.tree.nodes[child].name());
                self.allowance.spend(child_path.len())?;
                doomed.push((child, child_path));
            }
        }
        doomed.into_iter().rev().for_each(|(id, path)| self.remove(id, path));
        Ok(OpResult::Deleted)
    }
}

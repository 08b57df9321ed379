//! Answers to reads.

use zabra_types::{Acl, Code, Permissions, Read, Response};

use crate::{Caller, NodeId, Tree};

impl Tree {
    /// Answers `read` as `caller`. Setting its watch is the business of whoever holds the watch table.
    pub fn read(&self, caller: &Caller, read: &Read) -> Result<Response, Code> {
        let readable = |path| self.find_permitted(caller, path, Permissions::READ);
        match read {
            Read::Exists { path, .. } if path.contains('\0') => Err(Code::BadArguments),
            Read::Exists { path, .. } => Ok(Response::Stat(self.stat(readable(path)?))),
            Read::Data { path, .. } => {
                let id = readable(path)?;
                Ok(Response::Data { data: self.nodes[id].shared_data(), stat: self.stat(id) })
            }
            Read::Children { path, with_stat, .. } => {
                let id = readable(path)?;
                let names = self.children(id).map(|child| self.nodes[child].name().to_owned()).collect();
                Ok(Response::Children { names, stat: with_stat.then(|| self.stat(id)) })
            }
            Read::Acl { path } => {
                let id = self.find_permitted(caller, path, Permissions::READ | Permissions::ADMIN)?;
                let list = &self.nodes[id].acl;
                let mut acl = list.entries().to_vec();
                if !list.allows(caller, Permissions::ADMIN) {
                    acl.iter_mut().for_each(hide_password_hash);
                }
                Ok(Response::Acl { acl, stat: self.stat(id) })
            }
            Read::DescendantCount { path } => {
                Ok(Response::Count(self.subtree(readable(path)?).count() as i32 - 1))
            }
            Read::Page { path, after, limit, detail } => {
                self.list(caller, path, after, *limit, *detail).map(Response::Page)
            }
            Read::Walk { path, after } => self.walk(caller, path, after).map(Response::Page),
            Read::Ephemerals { prefix } => {
                let prefix = prefix.trim();
                Ok(Response::Paths(
                    self.ephemerals(caller.session).filter(|path| path.starts_with(prefix)).collect(),
                ))
            }
        }
    }

    pub(crate) fn find_permitted(
        &self,
        caller: &Caller,
        path: &str,
        wanted: Permissions,
    ) -> Result<NodeId, Code> {
        let id = self.find(path).ok_or(Code::NoNode)?;
        self.nodes[id].acl.require(caller, wanted)?;
        Ok(id)
    }
}

fn hide_password_hash(entry: &mut Acl) {
    if entry.identity.scheme == "digest"
        && let Some((user, _hash)) = entry.identity.id.split_once(':')
    {
        entry.identity.id = format!("{user}:x");
    }
}

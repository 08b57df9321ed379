//! Answers to reads.

use zabra_types::{Acl, Code, Permissions, Read, Response, Stat};

use crate::{Caller, Node, NodeId, Slots, Tree};

/// The answer to a read, with the names in it still to be looked up. That is the slow part of a long listing, and it can be
/// done on a clone of the [znodes](Tree::znodes) while the tree moves on.
pub struct Draft(Contents);

enum Contents {
    Finished(Response),
    Children { ids: Vec<NodeId>, stat: Option<Stat> },
    Ephemerals { ids: Vec<NodeId>, prefix: String },
}

/// What a name takes in a reply beside its own bytes.
const NAME_OVERHEAD_BYTES: usize = 4;

impl Draft {
    /// The length of its data or of its children's names. Without `znodes`, it is the least that this can be.
    pub fn bytes(&self, znodes: Option<&Slots<Node>>) -> usize {
        let name_bytes = |&id: &NodeId| znodes.map_or(1, |znodes| znodes[id].name_bytes().len());
        match &self.0 {
            Contents::Finished(Response::Data { stat, .. }) => stat.data_length as usize,
            Contents::Children { ids, .. } => ids.iter().map(|id| name_bytes(id) + NAME_OVERHEAD_BYTES).sum(),
            _ => 0,
        }
    }

    /// `znodes` must be as they were when it was drafted.
    pub fn finish(self, znodes: &Slots<Node>) -> Response {
        match self.0 {
            Contents::Finished(response) => response,
            Contents::Children { ids, stat } => {
                let names = ids.into_iter().map(|id| znodes[id].name().to_owned()).collect();
                Response::Children { names, stat }
            }
            Contents::Ephemerals { ids, prefix } => {
                let paths = ids.into_iter().map(|id| znodes.path_of(id));
                Response::Paths(paths.filter(|path| path.starts_with(&prefix)).collect())
            }
        }
    }
}

impl Tree {
    /// Answers `read` as `caller`. Setting its watch is the business of whoever holds the watch table.
    pub fn read(&self, caller: &Caller, read: &Read) -> Result<Response, Code> {
        self.draft(caller, read).map(|draft| draft.finish(self.znodes()))
    }

    /// The first half of [`Self::read`].
    pub fn draft(&self, caller: &Caller, read: &Read) -> Result<Draft, Code> {
        let readable = |path| self.find_permitted(caller, path, Permissions::READ);
        let response = match read {
            Read::Children { path, with_stat, .. } => {
                let id = readable(path)?;
                let stat = with_stat.then(|| self.stat(id));
                return Ok(Draft(Contents::Children { ids: self.child_ids(id), stat }));
            }
            Read::Ephemerals { prefix } => {
                let ids = self.sessions.ephemerals(caller.session, 0).collect();
                return Ok(Draft(Contents::Ephemerals { ids, prefix: prefix.trim().to_owned() }));
            }
            Read::Exists { path, .. } if path.contains('\0') => return Err(Code::BadArguments),
            Read::Exists { path, .. } => Response::Stat(self.stat(readable(path)?)),
            Read::Data { path, .. } => {
                let id = readable(path)?;
                Response::Data { data: self.nodes[id].shared_data(), stat: self.stat(id) }
            }
            Read::Acl { path } => {
                let id = self.find_permitted(caller, path, Permissions::READ | Permissions::ADMIN)?;
                let list = &self.nodes[id].acl;
                let mut acl = list.entries().to_vec();
                if !list.allows(caller, Permissions::ADMIN) {
                    acl.iter_mut().for_each(hide_password_hash);
                }
                Response::Acl { acl, stat: self.stat(id) }
            }
            Read::DescendantCount { path } => {
                Response::Count(self.subtree_usage(readable(path)?).count as i32 - 1)
            }
            Read::Page { path, after, limit, detail } => {
                Response::Page(self.list(caller, path, after, *limit, *detail)?)
            }
            Read::Walk { path, after } => Response::Page(self.walk(caller, path, after)?),
        };
        Ok(Draft(Contents::Finished(response)))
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

//! Listings in pages, so that no answer is long and none holds the tree for long.

use zabra_types::{Code, Detail, Entry, Page, Permissions, path};

use crate::{Caller, NodeId, Tree};

/// A page ends at this many znodes, or with the one that takes it past this many bytes.
const MAX_ENTRIES: usize = 10_000;
const MAX_BYTES: usize = 1 << 20;

/// Roughly what an entry takes beside its name and data.
const ENTRY_OVERHEAD_BYTES: usize = 80;

impl Tree {
    fn is_readable(&self, caller: &Caller, id: NodeId) -> bool {
        self.nodes[id].acl.allows(caller, Permissions::READ)
    }

    /// Takes entries from `named` until the page is full.
    fn fill_page(
        &self,
        caller: &Caller,
        detail: Detail,
        limit: i32,
        named: impl Iterator<Item = (String, NodeId)>,
    ) -> Page {
        let limit = usize::try_from(limit)
            .ok()
            .filter(|&limit| limit > 0)
            .map_or(MAX_ENTRIES, |limit| limit.min(MAX_ENTRIES));
        let (mut page, mut bytes) = (Page { zxid: self.zxid, entries: Vec::new(), next: None }, 0);
        for (name, id) in named {
            if page.entries.len() == limit || bytes >= MAX_BYTES {
                page.next = page.entries.last().map(|last| last.name.clone());
                break;
            }
            let detail =
                if detail > Detail::Name && self.is_readable(caller, id) { detail } else { Detail::Name };
            let data = (detail == Detail::Data).then(|| self.nodes[id].shared_data().unwrap_or_default());
            bytes += name.len() + data.as_ref().map_or(0, |data| data.len()) + ENTRY_OVERHEAD_BYTES;
            page.entries.push(Entry { name, stat: (detail > Detail::Name).then(|| self.stat(id)), data });
        }
        page
    }

    /// The children of `path` whose names sort after `after`.
    pub(crate) fn list(
        &self,
        caller: &Caller,
        path: &str,
        after: &str,
        limit: i32,
        detail: Detail,
    ) -> Result<Page, Code> {
        let children = self.children_after(self.find_permitted(caller, path, Permissions::READ)?, after);
        Ok(self.fill_page(caller, detail, limit, children.map(|id| (self.nodes[id].name().to_owned(), id))))
    }

    /// The znodes at and below `root`, by path, each before its children and they in order of name. It
    /// begins after the path `after`, which need no longer exist, and does not go below an unreadable znode.
    pub(crate) fn walk(&self, caller: &Caller, root: &str, after: &str) -> Result<Page, Code> {
        path::validate(root)
            .ok()
            .filter(|()| after.is_empty() || path::is_within(after, root))
            .ok_or(Code::BadArguments)?;
        let root_id = self.find_permitted(caller, root, Permissions::READ)?;
        // For each open level: the length of its path in `current`, and the children still to come.
        let (mut current, mut levels) = (root.trim_end_matches('/').to_owned(), Vec::new());
        let mut names =
            after.get(current.len()..).unwrap_or_default().split('/').filter(|name| !name.is_empty());
        let mut next_level = Some(root_id);
        while let Some(id) = next_level {
            let name = names.next().unwrap_or_default();
            levels.push((current.len(), self.children_after(id, name)));
            next_level = self.child(id, name.as_bytes()).filter(|&child| self.is_readable(caller, child));
            current.extend(["/", name]);
        }
        let below = std::iter::from_fn(|| {
            loop {
                let (length, children) = levels.last_mut()?;
                let Some(id) = children.next() else {
                    levels.pop();
                    continue;
                };
                current.truncate(*length);
                current.extend(["/", self.nodes[id].name()]);
                if self.is_readable(caller, id) {
                    levels.push((current.len(), self.children_after(id, "")));
                }
                return Some((current.clone(), id));
            }
        });
        let itself = after.is_empty().then(|| (root.to_owned(), root_id));
        Ok(self.fill_page(caller, Detail::Data, 0, itself.into_iter().chain(below)))
    }
}

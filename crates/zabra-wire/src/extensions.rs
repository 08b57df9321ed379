//! The bodies of zabra's own requests and replies that have no counterpart in ZooKeeper.

use zabra_types::{Change, ChangeKind, ChangeQuery, Changes, Detail, Entry, Page, Stat};

use crate::{Malformed, Reader, Writer};

/// Numbered from 0 on the wire.
const DETAILS: [Detail; 3] = [Detail::Name, Detail::Stat, Detail::Data];

/// Numbered as ZooKeeper's events are, where 4 is taken.
const CHANGE_KINDS: [(i32, ChangeKind); 4] = [
    (1, ChangeKind::Created),
    (2, ChangeKind::Deleted),
    (3, ChangeKind::DataChanged),
    (5, ChangeKind::AclChanged),
];

impl Reader {
    pub(crate) fn detail(&mut self) -> Result<Detail, Malformed> {
        DETAILS.get(self.int()? as usize).copied().ok_or(Malformed)
    }

    fn optional_stat(&mut self) -> Result<Option<Stat>, Malformed> {
        self.bool()?.then(|| self.stat()).transpose()
    }

    pub(crate) fn change_query(&mut self) -> Result<ChangeQuery, Malformed> {
        Ok(ChangeQuery {
            path: self.string()?,
            is_recursive: self.bool()?,
            after: self.long()?,
            watch: self.bool()?,
        })
    }

    pub(crate) fn page(&mut self) -> Result<Page, Malformed> {
        let entry =
            |r: &mut Self| Ok(Entry { name: r.string()?, stat: r.optional_stat()?, data: r.buffer()? });
        Ok(Page {
            zxid: self.long()?,
            entries: self.list(entry)?.ok_or(Malformed)?,
            next: self.optional_string()?,
        })
    }

    fn change(&mut self) -> Result<Change, Malformed> {
        let (zxid, number) = (self.long()?, self.int()?);
        let (_, kind) = CHANGE_KINDS.into_iter().find(|(known, _)| *known == number).ok_or(Malformed)?;
        let (path, data) = (self.string()?, self.buffer()?.unwrap_or_default());
        Ok(Change { zxid, kind, path, data, stat: self.stat()?, parent_stat: self.optional_stat()? })
    }

    pub(crate) fn changes(&mut self) -> Result<Changes, Malformed> {
        Ok(Changes {
            reached: self.long()?,
            is_current: self.bool()?,
            changes: self.list(Self::change)?.ok_or(Malformed)?,
        })
    }
}

impl Writer<'_> {
    fn optional_stat(&mut self, stat: Option<&Stat>) -> &mut Self {
        self.bool(stat.is_some());
        stat.into_iter().fold(self, Self::stat)
    }

    pub(crate) fn change_query(&mut self, query: &ChangeQuery) {
        self.string(&query.path).bool(query.is_recursive).long(query.after).bool(query.watch);
    }

    pub(crate) fn page(&mut self, Page { zxid, entries, next }: &Page) {
        self.long(*zxid).list(entries, |w, entry| {
            w.string(&entry.name).optional_stat(entry.stat.as_ref()).buffer(entry.data.as_deref());
        });
        self.buffer(next.as_deref().map(str::as_bytes));
    }

    pub(crate) fn changes(&mut self, Changes { reached, is_current, changes }: &Changes) {
        self.long(*reached).bool(*is_current).list(changes, |w, change| {
            let number =
                CHANGE_KINDS.iter().find(|(_, kind)| *kind == change.kind).map_or(0, |(number, _)| *number);
            w.long(change.zxid).int(number).string(&change.path).buffer(Some(&change.data));
            w.stat(&change.stat).optional_stat(change.parent_stat.as_ref());
        });
    }
}

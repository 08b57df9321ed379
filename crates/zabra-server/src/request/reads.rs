//! Reads of znodes, in two steps. A read is *drafted* while nothing is applied, which fixes its answer and sets its watch.
//! A short one is *finished* at once, and a long one off the async threads, while its connection's events are held back.

use zabra_tree::{Draft, Node, Slots, Tree};
use zabra_types::{Code, Read, Reply, Request, Response, WatchKind, Zxid};

use crate::request::context::Applied;
use crate::request::reply_sink::{Form, HeldEvents, ReadyReply};
use crate::request::responder::Responder;
use crate::statistics::Refusals;

/// Once the answer to a multiRead is this long, its remaining parts are refused.
const MAX_MULTI_READ_BYTES: usize = 16 << 20;

/// A long read that has been drafted, with the znodes as they were then.
pub(crate) struct LongRead {
    xid: i32,
    zxid: Zxid,
    drafts: Drafts,
    znodes: Slots<Node>,
    form: Form,
}

enum Drafts {
    One(Result<Draft, Code>),
    Many(Vec<Result<Draft, Code>>),
}

impl LongRead {
    /// This takes long.
    pub(crate) fn finish(self) -> ReadyReply {
        let Self { xid, zxid, drafts, znodes, form } = self;
        let result = match drafts {
            Drafts::One(draft) => draft.map(|draft| draft.finish(&znodes)),
            Drafts::Many(drafts) => Ok(finish_many(drafts, &znodes)),
        };
        form.prepare(Reply { xid, zxid, result })
    }
}

/// Takes the parts of a multiRead until they are too long together.
fn within_limit<T>(
    parts: impl IntoIterator<Item = T>,
    znodes: Option<&Slots<Node>>,
    draft: impl Fn(T) -> Result<Draft, Code>,
) -> impl Iterator<Item = Result<Draft, Code>> {
    let mut bytes = 0;
    parts.into_iter().map(move |part| match bytes {
        ..MAX_MULTI_READ_BYTES => draft(part).inspect(|draft| bytes += draft.bytes(znodes)),
        _ => Err(Code::QuotaExceeded),
    })
}

pub(super) fn finish_many(drafts: Vec<Result<Draft, Code>>, znodes: &Slots<Node>) -> Response {
    let taken = within_limit(drafts, Some(znodes), |draft| draft);
    Response::MultiRead(taken.map(|draft| Ok(draft?.finish(znodes))).collect())
}

impl Responder {
    /// Nothing is applied meanwhile, so no change can fall between the read and its watch.
    pub(super) fn draft_one(&self, read: &Read, applied: &Applied) -> Result<Draft, Code> {
        let result = applied.tree.draft(&self.caller, read);
        let (path, kind) = match (read, &result) {
            (Read::Exists { path, watch: true }, Ok(_) | Err(Code::NoNode))
            | (Read::Data { path, watch: true }, Ok(_)) => (path, WatchKind::Data),
            (Read::Children { path, watch: true, .. }, Ok(_)) => (path, WatchKind::Children),
            _ => return result,
        };
        applied.watches.lock().add(self.caller.connection, path, kind)?;
        result
    }

    pub(super) fn draft_many(&self, reads: &[Read], tree: &Tree) -> Vec<Result<Draft, Code>> {
        within_limit(reads, None, |read| tree.draft(&self.caller, read)).collect()
    }

    /// Drafts a long read, unless the connection has ended. Later events are held back, since they must follow the reply.
    pub(crate) fn begin_long_read(
        &mut self,
        xid: i32,
        request: &Request,
        applied: &Applied,
    ) -> Option<LongRead> {
        let tree = &applied.tree;
        let drafts = match request {
            Request::Read(read) if !self.is_closed => Drafts::One(self.draft_one(read, applied)),
            Request::MultiRead(reads) if !self.is_closed => Drafts::Many(self.draft_many(reads, tree)),
            _ => return None,
        };
        let form = self.reply_sink.form();
        self.held_events = Some(HeldEvents::new(form));
        Some(LongRead { xid, zxid: tree.zxid(), drafts, znodes: tree.znodes().clone(), form })
    }

    pub(super) fn finish_long_read(&mut self, reply: ReadyReply, refusals: &Refusals) {
        let Some(held) = self.held_events.take().filter(|_| !self.is_closed) else { return };
        self.reply_sink.push(reply);
        held.iter().for_each(|events| self.notify(events, refusals));
    }
}

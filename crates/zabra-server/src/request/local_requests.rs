//! The requests that a member answers by itself, from what it has applied.

use zabra_types::{
    CHANGES_WATCH_PREFIX, ChangeQuery, Code, EventKind, Request, Response, WatchEvent, WatchKind, WatchSet,
};
use zabra_wire::{PING_XID, RequestError};

use crate::auth;
use crate::request::call::Call;
use crate::request::context::{Applied, Context};
use crate::request::reads::finish_many;
use crate::request::responder::Responder;

impl Responder {
    /// Answers a request that does not go through the log.
    pub(super) fn answer(&mut self, Call { mut xid, request }: Call, context: Context<'_>) {
        let Context { applied, settings, refusals, .. } = context;
        let connection = self.caller.connection;
        let mut zxid = applied.tree.zxid();
        let found = |is_there: bool| if is_there { Ok(Response::Empty) } else { Err(Code::NoWatcher) };
        let security = &settings.security;
        let mut is_last = false;
        let result = match request {
            Ok(Request::Read(read)) => {
                self.draft_one(&read, applied).map(|draft| draft.finish(applied.tree.znodes()))
            }
            Ok(Request::MultiRead(reads)) => {
                Ok(finish_many(self.draft_many(&reads, &applied.tree), applied.tree.znodes()))
            }
            Ok(Request::Ping) => {
                xid = PING_XID;
                Ok(Response::Empty)
            }
            Ok(Request::AddWatch { path, mode }) => {
                applied.watches.lock().add(connection, &path, mode.into()).map(|()| Response::WatchAdded)
            }
            Ok(Request::CheckWatches { path, kind }) => {
                found(applied.watches.lock().contains(connection, &path, kind))
            }
            Ok(Request::RemoveWatches { path, kind }) => {
                let followed = path.strip_prefix(CHANGES_WATCH_PREFIX);
                let was_following = followed.is_some_and(|path| {
                    applied.stream_watches.lock().remove(connection, path, WatchKind::Any)
                });
                found(applied.watches.lock().remove(connection, &path, kind) || was_following)
            }
            Ok(Request::Changes(query)) => self.read_changes(&query, applied),
            Ok(Request::SetWatches(set)) => {
                let restored = self.restore_watches(*set, context);
                // No client looks at this reply, so one that has lost watches must not be left to carry on.
                is_last = restored.is_err();
                restored.map(|()| Response::Empty)
            }
            Ok(Request::WhoAmI) => Ok(Response::Identities(auth::public_identities(&self.caller, security))),
            Ok(Request::Auth { scheme, credential }) => {
                let result = auth::authenticate(&mut self.caller, &scheme, &credential, security);
                zxid = 0;
                is_last = result.is_err();
                result.map(|()| Response::Empty)
            }
            Ok(Request::Sasl { token }) => {
                let response = auth::continue_sasl(&mut self.caller, &mut self.sasl_nonce, &token, security);
                zxid = 0;
                is_last = matches!(response, Response::SaslFailed(_));
                Ok(response)
            }
            Ok(Request::Reconfig(_)) if !self.is_read_only => Err(Code::ReconfigDisabled),
            // The rest come here only in a read-only session.
            Ok(Request::CloseSession) => {
                is_last = true;
                Ok(Response::Empty)
            }
            Ok(
                Request::Write(_)
                | Request::Multi(_)
                | Request::Once { .. }
                | Request::Sync { .. }
                | Request::Reconfig(_),
            ) => Err(Code::NotReadOnly),
            Err(RequestError::Malformed) => Err(Code::MarshallingError),
            Err(RequestError::UnknownOpcode(_)) => {
                zxid = -1;
                is_last = true;
                Err(Code::Unimplemented)
            }
        };
        self.reply(xid, zxid, result, refusals);
        self.is_closed |= is_last;
    }

    fn read_changes(&self, query: &ChangeQuery, applied: &Applied) -> Result<Response, Code> {
        let changes = applied.history.read(&applied.tree, &self.caller, query)?;
        if query.watch && changes.is_current {
            let kind = if query.is_recursive { WatchKind::Recursive } else { WatchKind::Persistent };
            applied.stream_watches.lock().add(self.caller.connection, &query.path, kind)?;
        }
        Ok(Response::Changes(changes))
    }

    /// Fires the one-shot watches whose znode changed while the client was away, and sets the rest.
    fn restore_watches(&mut self, set: WatchSet, context: Context<'_>) -> Result<(), Code> {
        let Context { applied, refusals, .. } = context;
        type Missed = fn(Option<zabra_tree::Meta>, i64) -> Option<EventKind>;
        let data: Missed = |node, seen| match node {
            Some(node) => (node.mzxid > seen).then_some(EventKind::DataChanged),
            None => Some(EventKind::Deleted),
        };
        let children: Missed = |node, seen| match node {
            Some(node) => (node.pzxid > seen).then_some(EventKind::ChildrenChanged),
            None => Some(EventKind::Deleted),
        };
        let lists: [(Vec<String>, WatchKind, Missed); 5] = [
            (set.data, WatchKind::Data, data),
            (set.exist, WatchKind::Data, |node, _| node.map(|_| EventKind::Created)),
            (set.children, WatchKind::Children, children),
            (set.persistent, WatchKind::Persistent, |_, _| None),
            (set.recursive, WatchKind::Recursive, |_, _| None),
        ];
        for (paths, watch_kind, missed) in lists {
            for path in paths {
                match missed(applied.tree.node(&path).map(|node| node.meta), set.relative_zxid) {
                    Some(kind) => self.notify_of(WatchEvent { kind, path, zxid: -1 }, refusals),
                    None => applied.watches.lock().add(self.caller.connection, &path, watch_kind)?,
                }
            }
        }
        Ok(())
    }
}

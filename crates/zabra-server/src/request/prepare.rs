//! Settles, before a write enters the log, all that depends on this member's configuration. What is left
//! comes out the same on every member.

use hashbrown::HashSet;
use zabra_tree::{Caller, parse_ip_range};
use zabra_types::{Acl, Code, Identity, NodeKind, Op, Request};

use crate::Security;
use crate::request::context::{Applied, Context};
use crate::request::cost::OVERHEAD_BYTES;

/// The deepest that a znode may lie.
pub(crate) const MAX_PATH_DEPTH: usize = 16_384;

/// The most bytes of ephemeral paths that a session may own. One request can list them all.
const MAX_EPHEMERAL_PATH_BYTES: usize = 128 << 20;

/// Settles the parts of one write.
pub(crate) fn prepare(request: &mut Request, caller: &Caller, context: Context<'_>) {
    match request {
        Request::Write(op) => prepare_ops(std::slice::from_mut(op), caller, context),
        Request::Multi(ops) => prepare_ops(ops, caller, context),
        Request::Once { request, .. } => prepare(request, caller, context),
        _ => {}
    }
}

fn prepare_ops(ops: &mut [Op], caller: &Caller, context: Context<'_>) {
    let Context { applied: Applied { tree, .. }, settings, data_limit, .. } = context;
    let is_full = tree.totals().footprint() >= data_limit;
    let data_length = |data: Option<&[u8]>| data.map_or(0, <[u8]>::len);
    // One short `auth` entry stands for all the caller's identities, so a list can come out longer.
    let mut acl_budget = 2 * settings.max_request_bytes;
    let mut settle_list = |acl: &mut Vec<Acl>| {
        *acl =
            settle_acl(std::mem::take(acl), caller, &settings.security, &mut acl_budget).unwrap_or_default();
    };
    for op in ops {
        match op {
            Op::Create(create) | Op::CreateAll(create)
                if matches!(create.kind, NodeKind::Ttl(_)) && !settings.ttl_nodes =>
            {
                *op = Op::Refused(Code::Unimplemented);
            }
            Op::Create(create) | Op::CreateAll(create) if is_too_deep(&create.path) => {
                *op = Op::Refused(Code::BadArguments)
            }
            Op::Create(create) | Op::CreateAll(create)
                if create.kind == NodeKind::Ephemeral
                    && tree.ephemeral_path_bytes(caller.session) >= MAX_EPHEMERAL_PATH_BYTES =>
            {
                *op = Op::Refused(Code::QuotaExceeded);
            }
            // Deleting and overwriting stay possible, since they are the way back under the limit.
            Op::Create(_) | Op::CreateAll(_) if is_full => *op = Op::Refused(Code::QuotaExceeded),
            Op::SetData { path, data, .. }
                if is_full
                    && tree
                        .node(path)
                        .is_some_and(|node| data_length(node.data()) < data_length(data.as_deref())) =>
            {
                *op = Op::Refused(Code::QuotaExceeded);
            }
            Op::Create(create) | Op::CreateAll(create) => settle_list(&mut create.acl),
            Op::SetAcl { path, acl, .. } => {
                settle_list(acl);
                // A list that some znode already has takes no more room.
                if is_full && !acl.is_empty() && tree.node(path).is_some() && !tree.has_acl(acl) {
                    *op = Op::Refused(Code::QuotaExceeded);
                }
            }
            _ => {}
        }
    }
}

fn is_too_deep(path: &str) -> bool {
    path.len() > MAX_PATH_DEPTH && path.matches('/').count() > MAX_PATH_DEPTH
}

/// The list as it is to be stored, or `None` if it is invalid.
fn settle_acl(
    mut acl: Vec<Acl>,
    caller: &Caller,
    security: &Security,
    budget: &mut usize,
) -> Option<Vec<Acl>> {
    if acl.len() > 1 {
        let mut seen = HashSet::new();
        acl.retain(|entry| seen.insert(entry.clone()));
    }
    let mut prepared = Vec::with_capacity(acl.len());
    let mut keep = |entry: Acl| {
        *budget = budget.checked_sub(entry.identity.id.len() + OVERHEAD_BYTES)?;
        prepared.push(entry);
        Some(())
    };
    for entry in acl {
        if entry.identity.scheme == "auth" {
            let mut proven = caller.identities.iter().filter(|held| held.scheme != "ip").peekable();
            proven.peek()?;
            proven
                .try_for_each(|held| keep(Acl { permissions: entry.permissions, identity: held.clone() }))?;
        } else {
            keep(is_valid(&entry.identity, security).then_some(entry)?)?;
        }
    }
    Some(prepared)
}

fn is_valid(Identity { scheme, id }: &Identity, security: &Security) -> bool {
    match scheme.as_str() {
        "world" => id == "anyone",
        // Java's `split` drops empty parts at the end.
        "digest" => id.trim_end_matches(':').split(':').count() == 2,
        "ip" => parse_ip_range(id).is_some(),
        "x509" if !id.contains('=') => false,
        _ => !id.is_empty() && security.extra_schemes.contains(scheme),
    }
}

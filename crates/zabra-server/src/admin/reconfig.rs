//! ZooKeeper's `reconfig`: changes of members that come through the client protocol, one at a time.

use std::sync::Arc;

use zabra_consensus::{AdminRequest, CallError, Member, MemberChange};
use zabra_tree::{CONFIG_PATH, Caller};
use zabra_types::{Code, Permissions, Reconfig};

use crate::{Server, ServerLine};

pub(crate) async fn run(server: Arc<Server>) {
    loop {
        let job = server.replica.reconfigs.next().await;
        let outcome = reconfigure(&server, &job.caller, job.request.clone()).await;
        server.replica.finish_reconfig(job, outcome);
    }
}

async fn reconfigure(server: &Server, caller: &Caller, request: Reconfig) -> Result<(), Code> {
    if server.config.members.is_empty() {
        return Err(Code::Unimplemented);
    }
    server.consensus.read_barrier().await.map_err(|_| Code::ConnectionLoss)?;
    let config = server.replica.tree().node(CONFIG_PATH).cloned().ok_or(Code::NoNode)?;
    // The leader checks the version again, at the change's place in the log. This check keeps ZooKeeper's order of errors.
    if request.version != -1 && request.version != config.meta.mzxid {
        return Err(Code::BadVersion);
    }
    let change =
        change_for(request, &server.consensus.view().borrow().members()).ok_or(Code::BadArguments)?;
    if !config.acl.allows(caller, Permissions::WRITE) {
        return Err(Code::NoAuth);
    }
    server.consensus.execute(change).await.map_err(|error| {
        tracing::warn!("a reconfig failed: {error}");
        match error {
            CallError::Invalid(_) => Code::BadArguments,
            CallError::NoQuorum(_) => Code::NewConfigNoQuorum,
            CallError::WrongVersion(_) => Code::BadVersion,
            _ => Code::ConnectionLoss,
        }
    })?;
    // So that the reply shows the change.
    server.consensus.read_barrier().await.map_err(|_| Code::ConnectionLoss)
}

fn items(list: &Option<String>) -> impl Iterator<Item = &str> {
    list.iter().flat_map(|list| list.split(',')).map(str::trim).filter(|item| !item.is_empty())
}

fn members_in(list: &Option<String>) -> Option<Vec<Member>> {
    let member = |item: &str| {
        let (id, line) = item.strip_prefix("server.")?.split_once('=')?;
        Some(line.parse::<ServerLine>().ok()?.to_member(id.trim().parse().ok()?))
    };
    items(list).map(member).collect()
}

/// A request names either those who join and leave, or all who are to be members.
fn change_for(request: Reconfig, current: &[Member]) -> Option<AdminRequest> {
    let (joining, everyone) = (members_in(&request.joining)?, members_in(&request.members)?);
    let leaving: Vec<u64> = items(&request.leaving).map(|id| id.parse().ok()).collect::<Option<_>>()?;
    let removes_others = !everyone.is_empty();
    let ids = current.iter().map(|member| member.id);
    let (set, remove): (Vec<Member>, Vec<u64>) =
        match (everyone.is_empty(), joining.is_empty() && leaving.is_empty()) {
            (true, false) => (joining, ids.filter(|id| leaving.contains(id)).collect()),
            (false, true) => {
                let remove = ids.filter(|&id| everyone.iter().all(|member| member.id != id)).collect();
                (everyone, remove)
            }
            _ => return None,
        };
    // ZooKeeper calls a list without voters a bad argument, and not a missing quorum.
    let untouched = current.iter().filter(|member| set.iter().all(|new| new.id != member.id));
    let has_voter = untouched.chain(&set).any(|member| !member.is_observer && !remove.contains(&member.id));
    let expected_version = (request.version != -1).then_some(request.version);
    has_voter.then_some(AdminRequest::Change(MemberChange { set, remove, removes_others, expected_version }))
}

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
    if server.is_standalone() {
        return Err(Code::Unimplemented);
    }
    server.consensus.read_barrier().await.map_err(|_| Code::ConnectionLoss)?;
    let config = server.replica.tree().node(CONFIG_PATH).cloned().ok_or(Code::NoNode)?;
    // The leader checks the version again, at the change's place in the log. This check keeps ZooKeeper's order of errors.
    if request.version != -1 && request.version != config.meta.mzxid {
        return Err(Code::BadVersion);
    }
    let members = server.consensus.view().borrow().members();
    let least_voters = if server.settings().allow_single_voter { 1 } else { 2 };
    let change = change_for(request, &members, least_voters).ok_or(Code::BadArguments)?;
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
    list.iter().flat_map(|list| list.split([',', '\n'])).map(str::trim).filter(|item| !item.is_empty())
}

fn members_in(list: &Option<String>) -> Option<Vec<Member>> {
    let member = |item: &str| {
        let (id, line) = item.strip_prefix("server.")?.split_once('=')?;
        Some(line.parse::<ServerLine>().ok()?.to_member(id.trim().parse().ok()?))
    };
    items(list).filter(|item| !item.starts_with("version=")).map(member).collect()
}

/// A request names all who are to be members, or else those who join and leave. One who does both stays.
fn change_for(request: Reconfig, current: &[Member], least_voters: usize) -> Option<AdminRequest> {
    let removes_others = request.members.is_some();
    let (set, leaving): (Vec<Member>, Vec<u64>) = match removes_others {
        true => (members_in(&request.members)?, current.iter().map(|member| member.id).collect()),
        false => (
            members_in(&request.joining)?,
            items(&request.leaving).map(|id| id.parse().ok()).collect::<Option<_>>()?,
        ),
    };
    let unnamed = current.iter().filter(|member| set.iter().all(|new| new.id != member.id));
    let (removed, untouched): (Vec<&Member>, Vec<&Member>) =
        unnamed.partition(|member| leaving.contains(&member.id));
    // ZooKeeper calls a list with too few voters a bad argument, and not a missing quorum.
    let voters = untouched.into_iter().chain(&set).filter(|member| !member.is_observer).count();
    let remove = removed.iter().map(|member| member.id).collect();
    let expected_version = (request.version != -1).then_some(request.version);
    (voters >= least_voters).then_some(AdminRequest::Reconfig(MemberChange {
        set,
        remove,
        removes_others,
        expected_version,
    }))
}

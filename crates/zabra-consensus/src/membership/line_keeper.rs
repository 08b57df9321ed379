//! The leader's care of the server lines: it collects the voters' edits, and carries out those that `edits.rs` finds agreed.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use zabra_host::time::{sleep, timeout};
use zabra_proto::admin_request::Kind;
use zabra_proto::{self as proto, AdminRequest, MemberChange, PeerInfo};

use crate::Role;
use crate::config::is_wildcard;
use crate::membership::changes::Changes;
use crate::membership::edits::{self, Files, best_spelling, line_of};
use crate::membership::own_lines::OwnLines;
use crate::membership::rules::{Records, records_of};

/// The pause between two collections.
const INTERVAL: Duration = Duration::from_millis(500);

pub(crate) async fn run(changes: Arc<Changes>, own_lines: Arc<OwnLines>) {
    let node = &changes.node;
    let mut last_refusal = None;
    loop {
        node.view_where(|view| view.role == Role::Leader).await;
        let is_reported = timeout(2 * INTERVAL, node.signals.edit_reported.notified()).await.is_ok();
        // Taken first, so that the change is refused if anything happens to the members while the lines are collected.
        let expected_version = Some(node.machine.config_version());
        let view = node.view();
        let records = records_of(view.membership.membership());
        if !is_reported && unreachable(&records).next().is_none() {
            continue;
        }
        let members: Vec<proto::Member> = records.values().map(|(_, record)| record.clone()).collect();
        let mut peer_infos = changes.peers.greet_all(&members).await.peer_infos;
        peer_infos.retain(|it| records.get(&it.member_id).is_some_and(|(raft_id, _)| *raft_id == it.raft_id));
        peer_infos.push(PeerInfo {
            member_id: node.identity.member_id,
            lines: own_lines.get(),
            ..PeerInfo::default()
        });

        let voters: BTreeSet<u64> =
            view.membership.voter_ids().filter_map(|it| Some(view.membership.get_node(&it)?.id)).collect();
        let of_voters = peer_infos.iter().filter(|peer_info| voters.contains(&peer_info.member_id));
        let files: Files = of_voters.filter_map(|it| Some((it.member_id, it.lines.clone()?))).collect();
        let mut change = edits::tally(&records, &voters, &files);
        if change == MemberChange::default() {
            change.set = unreachable(&records).filter_map(|record| respelled(record, &peer_infos)).collect();
        }
        if change != MemberChange::default() {
            let kind = Some(Kind::Change(MemberChange { expected_version, ..change }));
            let refusal = changes.execute(AdminRequest { kind, relayed: false }).await.err();
            match &refusal {
                None => tracing::info!("the edited server lines have taken effect"),
                Some(cause) if refusal != last_refusal => {
                    tracing::warn!("the edited server lines cannot take effect yet: {cause}")
                }
                Some(_) => {}
            }
            last_refusal = refusal;
        }
        sleep(INTERVAL).await;
    }
}

/// The members whose recorded address is of no use to the others, as that of a lone founder may be.
fn unreachable(records: &Records) -> impl Iterator<Item = &proto::Member> {
    let members = records.values().map(|(_, record)| record);
    members.filter(|record| {
        records.len() > 1 && !record.leaving && (record.address.is_empty() || is_wildcard(&record.address))
    })
}

/// The record with the address by which the others know its member, if any does.
fn respelled(record: &proto::Member, peer_infos: &[PeerInfo]) -> Option<proto::Member> {
    let lines =
        peer_infos.iter().filter_map(|peer_info| line_of(&peer_info.lines.as_ref()?.current, record.id));
    let line = best_spelling(lines).filter(|line| !is_wildcard(&line.address))?;
    Some(proto::Member { address: line.address.clone(), details: line.details.clone(), ..record.clone() })
}

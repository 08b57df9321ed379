//! How every member is doing, as one of them finds by asking the others.

use std::sync::Arc;

use futures_util::future::join_all;
use zabra_proto::{self as proto, ClusterStatus, MemberStatus, Report};

use crate::Role;
use crate::health::read_barrier::ReadBarrier;
use crate::raft::digests::agreement;
use crate::raft::node::RaftNode;
use crate::raft::types::RaftId;
use crate::transport::peers::Peers;

pub(crate) struct Reporter {
    pub(crate) node: Arc<RaftNode>,
    pub(crate) peers: Arc<Peers>,
    pub(crate) barrier: Arc<ReadBarrier>,
}

impl Reporter {
    /// What this member says of itself.
    pub(crate) fn report(&self) -> Report {
        let node = &self.node;
        let summary = node.machine.summary();
        Report {
            member_id: node.identity.member_id,
            raft_id: node.identity.raft_id,
            leads: node.view().role == Role::Leader,
            in_touch: self.barrier.is_in_touch() && node.signals.objection().is_none(),
            zxid: summary.zxid,
            applied_index: node.applied_end().saturating_sub(1),
            sessions: summary.local_sessions,
            digests: node.signals.digests.all(),
        }
    }

    pub(crate) async fn report_of(&self, record: &proto::Member) -> Result<Report, String> {
        if record.id == self.node.identity.member_id {
            return Ok(self.report());
        }
        let report = self.peers.describe(record).await.map_err(|error| error.to_string())?;
        if report.member_id == record.id {
            Ok(report)
        } else {
            Err(self.peers.found_other(record, report.member_id))
        }
    }

    /// Asks every member how it is doing.
    pub(crate) async fn cluster_status(&self) -> ClusterStatus {
        let members = self.node.known_members();
        let view = self.node.view();
        let reports = join_all(members.iter().map(|(_, record)| self.report_of(record))).await;
        let foremost = reports
            .iter()
            .flatten()
            .max_by_key(|report| (report.leads && report.in_touch, report.applied_index));
        let reference = foremost.map(|report| report.digests.clone()).unwrap_or_default();
        let status =
            |((raft_id, record), report): ((RaftId, proto::Member), Result<Report, String>)| MemberStatus {
                member: Some(record),
                votes: view.is_voter(raft_id),
                trouble: report.as_ref().err().cloned().unwrap_or_default(),
                agrees: report.as_ref().ok().and_then(|report| agreement(&reference, &report.digests)),
                report: report.ok().map(|report| Report { digests: Vec::new(), ..report }),
            };
        ClusterStatus { members: members.into_iter().zip(reports).map(status).collect() }
    }
}

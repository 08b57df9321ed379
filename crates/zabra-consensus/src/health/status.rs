//! How every member is doing, as one of them finds by asking the others.

use futures_util::future::join_all;
use zabra_proto::{self as proto, ClusterStatus, Report, Standing};

use crate::health::digests::agreement;
use crate::raft::{RaftId, current_members};
use crate::{Consensus, Member, Role};

impl Consensus {
    pub(crate) fn report(&self) -> Report {
        let summary = self.machine.summary();
        Report {
            member_id: self.identity.member_id,
            raft_id: self.identity.raft_id,
            leads: self.view().borrow().role == Role::Leader,
            in_touch: self.is_in_touch() && self.objection().is_none(),
            zxid: summary.zxid,
            applied_index: self.signals.applied_end.borrow().saturating_sub(1),
            sessions: summary.local_sessions,
            marks: self.signals.digests.all(),
        }
    }

    pub(crate) async fn report_of(&self, record: &proto::Member) -> Result<Report, String> {
        if record.id == self.identity.member_id {
            return Ok(self.report());
        }
        let report = self.peers.describe(record).await.map_err(|error| error.to_string())?;
        if report.member_id == record.id {
            Ok(report)
        } else {
            Err(self.peers.found_other(record, report.member_id))
        }
    }

    /// The records of the members, or before there are any, those that the configuration lists.
    pub(crate) fn known_members(&self) -> Vec<(RaftId, proto::Member)> {
        let membership = self.view().borrow().membership.clone();
        match current_members(membership.membership()) {
            none if none.is_empty() => {
                self.peers.configured.iter().map(|member| (0, Member::to_record(member))).collect()
            }
            members => members.into_iter().map(|(raft_id, record)| (raft_id, record.clone())).collect(),
        }
    }

    /// Asks every member how it is doing.
    pub async fn survey(&self) -> ClusterStatus {
        let (members, membership) = (self.known_members(), self.view().borrow().membership.clone());
        let reports = join_all(members.iter().map(|(_, record)| self.report_of(record))).await;
        let foremost = reports
            .iter()
            .flatten()
            .max_by_key(|report| (report.leads && report.in_touch, report.applied_index));
        let reference = foremost.map(|report| report.marks.clone()).unwrap_or_default();
        let standing =
            |((raft_id, record), report): ((RaftId, proto::Member), Result<Report, String>)| Standing {
                member: Some(record),
                votes: membership.voter_ids().any(|voter| voter == raft_id),
                trouble: report.as_ref().err().cloned().unwrap_or_default(),
                agrees: report.as_ref().ok().and_then(|report| agreement(&reference, &report.marks)),
                report: report.ok().map(|report| Report { marks: Vec::new(), ..report }),
            };
        ClusterStatus { members: members.into_iter().zip(reports).map(standing).collect() }
    }
}

//! Surveys of how every member is doing: what `zabra status` and the console show.

use std::time::Duration;

use prost::Message;
use tokio::sync::Mutex;
use zabra_consensus::Consensus;
use zabra_host::time::{Instant, sleep_until};
use zabra_proto::{self as proto, ClusterStatus};
use zabra_types::Zxid;

/// What `zabra status` sends on the client port. Like `srvr`, it is always answered, and tells of no znode.
pub const SURVEY_WORD: [u8; 4] = *b"zsts";

/// Anyone may ask, so the other members are asked at most this often.
const MIN_SURVEY_GAP: Duration = Duration::from_millis(20);

/// The last survey, and when it was begun.
#[derive(Default)]
pub(crate) struct Surveys(Mutex<Option<(Instant, ClusterStatus)>>);

/// A member's part in the ensemble.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MemberRole {
    /// It orders the writes.
    Leader,
    /// It votes.
    Follower,
    /// It serves, and is meant never to vote.
    Observer,
    /// It will vote once it has caught up.
    Joining,
}

impl std::fmt::Display for MemberRole {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Leader => "leader",
            Self::Follower => "follower",
            Self::Observer => "observer",
            Self::Joining => "joining",
        })
    }
}

/// One member, as another finds it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemberStatus {
    /// Its id.
    pub id: u64,
    /// Its peer address. A single node has none.
    pub address: String,
    /// The zone that it names, or nothing.
    pub zone: String,
    /// Its part.
    pub role: MemberRole,
    /// What it says of itself, or why it does not answer.
    pub health: Result<MemberHealth, String>,
}

/// What a member says of itself.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemberHealth {
    /// Whether it is in touch with a quorum.
    pub is_ready: bool,
    /// The last write that it has applied.
    pub zxid: Zxid,
    /// How many log entries it is behind the most advanced member.
    pub lag: u64,
    /// How many sessions are connected to it.
    pub sessions: u64,
    /// Whether its tree was the leader's at the last point of the log that both have a digest for.
    pub digest_agrees: Option<bool>,
}

fn statuses(survey: ClusterStatus) -> Vec<MemberStatus> {
    let foremost =
        survey.members.iter().filter_map(|member| Some(member.report.as_ref()?.applied_index)).max();
    let status = |proto::MemberStatus { member, votes, report, trouble, agrees }| {
        let member = member.unwrap_or_default();
        let role = match &report {
            Some(report) if report.leads && report.in_touch => MemberRole::Leader,
            _ if votes => MemberRole::Follower,
            _ if member.observer => MemberRole::Observer,
            _ => MemberRole::Joining,
        };
        let health = report.ok_or(trouble).map(|report| MemberHealth {
            is_ready: report.in_touch,
            zxid: report.zxid,
            lag: foremost.unwrap_or(0) - report.applied_index,
            sessions: report.sessions,
            digest_agrees: agrees,
        });
        MemberStatus { id: member.id, address: member.address, zone: member.zone, role, health }
    };
    survey.members.into_iter().map(status).collect()
}

/// Reads a member's answer to [`SURVEY_WORD`].
pub fn decode_survey(answer: &[u8]) -> Option<Vec<MemberStatus>> {
    ClusterStatus::decode_length_delimited(answer).ok().map(statuses)
}

impl Surveys {
    /// A survey begun after this call. Those who ask at the same time share one.
    async fn next(&self, consensus: &Consensus) -> ClusterStatus {
        let asked_at = Instant::now();
        let mut last = self.0.lock().await;
        match &*last {
            Some((begun_at, survey)) if *begun_at >= asked_at => return survey.clone(),
            Some((begun_at, _)) => sleep_until(*begun_at + MIN_SURVEY_GAP).await,
            None => {}
        }
        last.insert((Instant::now(), consensus.cluster_status().await)).1.clone()
    }

    /// The answer to [`SURVEY_WORD`].
    pub(crate) async fn encoded(&self, consensus: &Consensus) -> Vec<u8> {
        self.next(consensus).await.encode_length_delimited_to_vec()
    }

    pub(crate) async fn members(&self, consensus: &Consensus) -> Vec<MemberStatus> {
        statuses(self.next(consensus).await)
    }
}

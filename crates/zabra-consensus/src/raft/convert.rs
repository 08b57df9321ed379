//! Between openraft's types and their stored or sent forms.

use openraft::EntryPayload;
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, ConflictHint, VoteRequest, VoteResponse,
};
use prost::Message;
use zabra_proto::append_response::Result as Appended;
use zabra_proto::entry::Payload;
use zabra_proto::{self as proto};
use zabra_store::records::{RecordError, decode_entry};

use crate::raft::types::{Entry, LogId, Membership, Types, Vote};

/// A type with a protobuf form. A missing field reads as its default, as protobuf has it.
pub(crate) trait Convert: Sized {
    type Proto;
    fn into_proto(self) -> Self::Proto;
    fn from_proto(proto: Self::Proto) -> Self;
}

impl<T: Convert> Convert for Option<T> {
    type Proto = Option<T::Proto>;

    fn into_proto(self) -> Self::Proto {
        self.map(T::into_proto)
    }

    fn from_proto(proto: Self::Proto) -> Self {
        proto.map(T::from_proto)
    }
}

impl<T: Convert> Convert for Vec<T> {
    type Proto = Vec<T::Proto>;

    fn into_proto(self) -> Self::Proto {
        self.into_iter().map(T::into_proto).collect()
    }

    fn from_proto(proto: Self::Proto) -> Self {
        proto.into_iter().map(T::from_proto).collect()
    }
}

pub(crate) fn or_default<T: Convert<Proto: Default>>(proto: Option<T::Proto>) -> T {
    T::from_proto(proto.unwrap_or_default())
}

impl Convert for LogId {
    type Proto = proto::LogId;

    fn into_proto(self) -> proto::LogId {
        proto::LogId { term: self.leader_id.term, index: self.index }
    }

    fn from_proto(id: proto::LogId) -> Self {
        Self::new_term_index(id.term, id.index)
    }
}

impl Convert for Vote {
    type Proto = proto::Vote;

    fn into_proto(self) -> proto::Vote {
        proto::Vote {
            term: self.leader_id.term,
            candidate: self.leader_id.voted_for,
            committed: self.committed,
        }
    }

    fn from_proto(vote: proto::Vote) -> Self {
        Self { committed: vote.committed, ..Self::new(vote.term, vote.candidate) }
    }
}

impl Convert for Membership {
    type Proto = proto::Membership;

    fn into_proto(self) -> proto::Membership {
        let voters = self.get_joint_config().iter();
        proto::Membership {
            voters: voters.map(|set| proto::Voters { raft_ids: set.iter().copied().collect() }).collect(),
            members: self.nodes().map(|(&raft_id, member)| (raft_id, member.clone())).collect(),
        }
    }

    fn from_proto(proto::Membership { voters, mut members }: proto::Membership) -> Self {
        for &voter in voters.iter().flat_map(|set| &set.raft_ids) {
            members.entry(voter).or_default();
        }
        let voters = voters.into_iter().map(|set| set.raft_ids.into_iter().collect()).collect();
        Self::new(voters, members).expect("every voter has just been given a record")
    }
}

impl Convert for Entry {
    type Proto = proto::Entry;

    fn into_proto(self) -> proto::Entry {
        let payload = match self.payload {
            EntryPayload::Blank => None,
            EntryPayload::Normal(batch) => Some(Payload::Batch(batch)),
            EntryPayload::Membership(membership) => Some(Payload::Membership(membership.into_proto())),
        };
        proto::Entry { id: Some(self.log_id.into_proto()), payload }
    }

    fn from_proto(entry: proto::Entry) -> Self {
        let payload = match entry.payload {
            None => EntryPayload::Blank,
            Some(Payload::Batch(batch)) => EntryPayload::Normal(batch),
            Some(Payload::Membership(membership)) => {
                EntryPayload::Membership(Membership::from_proto(membership))
            }
        };
        Self { log_id: or_default(entry.id), payload }
    }
}

pub(crate) fn encode_append(request: AppendEntriesRequest<Types>) -> proto::AppendRequest {
    let entries = request.entries.into_iter().map(|entry| entry.into_proto().encode_to_vec().into());
    proto::AppendRequest {
        vote: Some(request.vote.into_proto()),
        previous: request.prev_log_id.into_proto(),
        entries: entries.collect(),
        committed: request.leader_commit.into_proto(),
        acknowledged: None,
    }
}

/// Fails on an entry that this release could not store as it was sent.
pub(crate) fn decode_append(
    request: proto::AppendRequest,
) -> Result<AppendEntriesRequest<Types>, RecordError> {
    let entries = request.entries.into_iter().map(|encoded| decode_entry(encoded).map(Entry::from_proto));
    let entries = entries.collect::<Result<Vec<Entry>, RecordError>>()?;
    Ok(AppendEntriesRequest {
        vote: or_default(request.vote),
        prev_log_id: Convert::from_proto(request.previous),
        entries,
        leader_commit: Convert::from_proto(request.committed),
    })
}

impl Convert for AppendResult<Types> {
    type Proto = proto::AppendResponse;

    fn into_proto(self) -> proto::AppendResponse {
        let result = match self {
            Ok(matched) => matched.into_proto().map(Appended::Matched),
            Err(AppendError::HigherVote(vote)) => Some(Appended::HigherVote(vote.into_proto())),
            Err(AppendError::Conflict { log_id, hint }) => Some(Appended::Conflict(proto::Conflict {
                rejected: Some(log_id.into_proto()),
                hint: hint.map(|hint| hint.log_ids.into_proto()).unwrap_or_default(),
            })),
        };
        proto::AppendResponse { result }
    }

    fn from_proto(response: proto::AppendResponse) -> Self {
        match response.result {
            None => Ok(None),
            Some(Appended::Matched(id)) => Ok(Some(LogId::from_proto(id))),
            Some(Appended::HigherVote(vote)) => Err(AppendError::HigherVote(Vote::from_proto(vote))),
            Some(Appended::Conflict(proto::Conflict { rejected, hint })) => Err(AppendError::Conflict {
                log_id: or_default(rejected),
                hint: (!hint.is_empty()).then(|| ConflictHint::new(Convert::from_proto(hint))),
            }),
        }
    }
}

impl Convert for VoteRequest<Types> {
    type Proto = proto::VoteRequest;

    fn into_proto(self) -> proto::VoteRequest {
        proto::VoteRequest {
            vote: Some(self.vote.into_proto()),
            last_log_id: self.last_log_id.into_proto(),
            transfer_from: self.leadership_transfer_from.into_proto(),
            pre_vote: false,
        }
    }

    fn from_proto(request: proto::VoteRequest) -> Self {
        Self {
            vote: or_default(request.vote),
            last_log_id: Convert::from_proto(request.last_log_id),
            leadership_transfer_from: Convert::from_proto(request.transfer_from),
        }
    }
}

impl Convert for VoteResponse<Types> {
    type Proto = proto::VoteResponse;

    fn into_proto(self) -> proto::VoteResponse {
        let (vote, last_log_id) = (Some(self.vote.into_proto()), self.last_log_id.into_proto());
        proto::VoteResponse { vote, last_log_id, granted: self.vote_granted }
    }

    fn from_proto(response: proto::VoteResponse) -> Self {
        Self::new(
            or_default::<Vote>(response.vote),
            Convert::from_proto(response.last_log_id),
            response.granted,
        )
    }
}

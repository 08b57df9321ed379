//! What an operator can ask of an ensemble.

use zabra_proto::admin_request::Kind;
use zabra_proto::{self as proto, Transfer};

use crate::Member;

/// What an operator wants done.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AdminRequest {
    /// Makes room for a new member. It votes, unless it is an observer, once it has caught up.
    Add(Member),
    /// Lets an observer vote.
    Promote(u64),
    /// Adds or changes some members and removes others.
    Change(MemberChange),
    /// As `Change`, by ZooKeeper's rules for a `reconfig`.
    Reconfig(MemberChange),
    /// Hands the leadership to this member, or to any other voter that is up.
    Transfer(Option<u64>),
}

/// A change of several members at once.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MemberChange {
    /// The members to add, or to change to match.
    pub set: Vec<Member>,
    /// The ids of the members to remove.
    pub remove: Vec<u64>,
    /// Whether to remove every member that is not in `set`, as they are at the change's place in the log.
    pub removes_others: bool,
    /// The [version](crate::Machine::config_version) that the members must have at that place.
    pub expected_version: Option<i64>,
}

impl MemberChange {
    fn into_proto(self) -> proto::MemberChange {
        let Self { set, remove, removes_others, expected_version } = self;
        let set = set.iter().map(Member::to_record).collect();
        proto::MemberChange {
            set,
            remove,
            removes_others,
            expected_version,
            ..proto::MemberChange::default()
        }
    }
}

impl AdminRequest {
    pub(crate) fn into_proto(self) -> proto::AdminRequest {
        let nothing = proto::MemberChange::default();
        let kind = match self {
            Self::Add(member) => {
                Kind::Change(proto::MemberChange { add: vec![member.to_record()], ..nothing })
            }
            Self::Promote(id) => Kind::Change(proto::MemberChange { promote: vec![id], ..nothing }),
            Self::Change(change) => Kind::Change(change.into_proto()),
            Self::Reconfig(change) => {
                Kind::Change(proto::MemberChange { is_reconfig: true, ..change.into_proto() })
            }
            Self::Transfer(to) => Kind::Transfer(Transfer { to }),
        };
        proto::AdminRequest { kind: Some(kind), relayed: false }
    }
}

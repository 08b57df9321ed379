//! The outcomes that a session keeps for writes that may be sent again.

use zabra_proto::op_result::Kind;
use zabra_proto::{self as proto};
use zabra_tree::{Outcome, Replies};
use zabra_types::{Code, MultiFailure, OpResult, Stat};

use super::{RecordError, invalid, known_kind};

pub(super) fn encode_replies(replies: &Replies) -> Vec<proto::KeptReply> {
    let encode = |(sequence, outcome): &(u64, Result<Outcome, Code>)| {
        let base = proto::KeptReply { sequence: *sequence, ..proto::KeptReply::default() };
        match outcome {
            Ok(Outcome::Written(result)) => proto::KeptReply { results: vec![encode_result(result)], ..base },
            Ok(Outcome::Multi(Ok(results))) => proto::KeptReply {
                is_multi: true,
                results: results.iter().map(encode_result).collect(),
                ..base
            },
            Ok(Outcome::Multi(Err(MultiFailure { index, code, parts }))) => proto::KeptReply {
                is_multi: true,
                code: code.number(),
                failed_part: *index as u32,
                parts: *parts as u32,
                ..base
            },
            Ok(_) => proto::KeptReply { code: Code::SystemError.number(), ..base },
            Err(code) => proto::KeptReply { code: code.number(), ..base },
        }
    };
    replies.iter().map(encode).collect()
}

pub(super) fn decode_replies(kept: Vec<proto::KeptReply>) -> Result<Replies, RecordError> {
    let mut replies = Replies::default();
    for proto::KeptReply { sequence, is_multi, code, results, failed_part, parts } in kept {
        let mut results: Vec<OpResult> = results.into_iter().map(decode_result).collect::<Result<_, _>>()?;
        let outcome = match ((code != 0).then(|| Code::from_number(code)), is_multi) {
            (None, false) => {
                Ok(Outcome::Written(results.pop().ok_or_else(|| invalid("a kept reply is empty"))?))
            }
            (None, true) => Ok(Outcome::Multi(Ok(results))),
            (Some(code), true) => Ok(Outcome::Multi(Err(MultiFailure {
                index: failed_part as usize,
                code,
                parts: parts as usize,
            }))),
            (Some(code), false) => Err(code),
        };
        replies.record(sequence, outcome, 0);
    }
    Ok(replies)
}

fn encode_result(result: &OpResult) -> proto::OpResult {
    let (kind, path, stat) = match result {
        OpResult::Created { path, stat } => (Kind::Created, path.clone(), *stat),
        OpResult::Deleted => (Kind::Deleted, String::new(), None),
        OpResult::Updated(stat) => (Kind::Updated, String::new(), Some(*stat)),
        OpResult::Checked => (Kind::Checked, String::new(), None),
    };
    let numbers = |s: Stat| {
        let counts = [s.version, s.cversion, s.aversion, s.data_length, s.num_children].map(i64::from);
        [s.czxid, s.mzxid, s.pzxid, s.ctime, s.mtime, s.ephemeral_owner].into_iter().chain(counts).collect()
    };
    proto::OpResult { kind: kind.into(), path, stat: stat.map(numbers).unwrap_or_default() }
}

fn decode_result(result: proto::OpResult) -> Result<OpResult, RecordError> {
    let stat = match result.stat[..] {
        [czxid, mzxid, pzxid, ctime, mtime, ephemeral_owner, a, b, c, d, e] => {
            let [version, cversion, aversion, data_length, num_children] =
                [a, b, c, d, e].map(|count| count as i32);
            Some(Stat {
                czxid,
                mzxid,
                ctime,
                mtime,
                version,
                cversion,
                aversion,
                ephemeral_owner,
                data_length,
                num_children,
                pzxid,
            })
        }
        _ => None,
    };
    Ok(match known_kind(result.kind, "a kept result")? {
        Kind::Created => OpResult::Created { path: result.path, stat },
        Kind::Deleted => OpResult::Deleted,
        Kind::Updated => OpResult::Updated(stat.ok_or_else(|| invalid("a kept result has no Stat"))?),
        Kind::Checked => OpResult::Checked,
    })
}

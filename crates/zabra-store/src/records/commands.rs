//! Transactions as the log holds them.

use bytes::Bytes;
use prost::Message;
use zabra_proto::op::Kind;
use zabra_proto::txn::Kind as TxnKind;
use zabra_proto::{self as proto, Lifetime};
use zabra_tree::{Caller, EARLIER_TIMEOUT_VERSION, Txn, Version};
use zabra_types::{Code, Create, Identity, NodeKind, Op};

use super::{RecordError, decode_acl, encode_acl, invalid, known_kind, require_known};

/// Consecutive transactions of one caller.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Command {
    /// The ensemble version that its sender had applied. Applying a higher one than the tree's raises the tree's.
    pub version: Version,
    /// Who asked.
    pub caller: Caller,
    /// What for, in order.
    pub txns: Vec<Txn>,
}

/// Appends a command to the payload of a log entry.
pub fn encode_command(Command { version, caller, txns }: Command, payload: &mut Vec<u8>) {
    let identity = |Identity { scheme, id }| proto::Identity { scheme, id };
    let command = proto::Command {
        version,
        session: caller.session,
        connection: caller.connection,
        identities: caller.identities.into_iter().map(identity).collect(),
        is_super: caller.is_super,
        enforces_quotas: caller.enforces_quotas,
        txns: txns.into_iter().map(encode_txn).collect(),
    };
    proto::Commands { commands: vec![command] }.encode(payload).expect("a Vec grows as needed");
}

/// Reads the payload of a log entry.
pub fn decode_commands(payload: Bytes) -> Result<Vec<Command>, RecordError> {
    let decode = |command: proto::Command| {
        require_known(command.version)?;
        let caller = Caller {
            session: command.session,
            connection: command.connection,
            identities: command
                .identities
                .into_iter()
                .map(|held| Identity::new(held.scheme, held.id))
                .collect(),
            is_super: command.is_super,
            enforces_quotas: command.enforces_quotas,
        };
        let txns = command.txns.into_iter().map(|txn| decode_txn(txn, command.version));
        let txns = txns.collect::<Result<Vec<Txn>, RecordError>>()?;
        Ok(Command { version: command.version, caller, txns })
    };
    proto::Commands::decode(payload).map_err(invalid)?.commands.into_iter().map(decode).collect()
}

fn encode_txn(txn: Txn) -> proto::Txn {
    let attach = |timeout_ms, password: &[u8], holder| proto::Attach {
        timeout_ms,
        password: password.to_vec().into(),
        holder,
    };
    let kind = match txn {
        Txn::Write(op) => TxnKind::Write(encode_op(op)),
        Txn::Multi(ops) => TxnKind::Multi(proto::Multi { ops: ops.into_iter().map(encode_op).collect() }),
        Txn::Once { sequence, confirmed, txn } => {
            return proto::Txn { sequence, confirmed, ..encode_txn(*txn) };
        }
        Txn::Sync => TxnKind::Sync(proto::Nothing {}),
        Txn::OpenSession { timeout_ms, password } => TxnKind::OpenSession(attach(timeout_ms, &password, 0)),
        Txn::ResumeSession { timeout_ms, password, holder } => {
            TxnKind::ResumeSession(attach(timeout_ms, &password, holder))
        }
        Txn::ForgetEarlierTimeout => TxnKind::ForgetEarlierTimeout(proto::Nothing {}),
        Txn::CloseSession => TxnKind::CloseSession(proto::Nothing {}),
        Txn::Reap { path } => TxnKind::Reap(path),
    };
    proto::Txn { kind: Some(kind), sequence: 0, confirmed: 0 }
}

fn decode_txn(txn: proto::Txn, version: Version) -> Result<Txn, RecordError> {
    if let proto::Txn { sequence: sequence @ 1.., confirmed, .. } = txn {
        return Ok(Txn::Once {
            sequence,
            confirmed,
            txn: Box::new(decode_txn(proto::Txn { sequence: 0, ..txn }, version)?),
        });
    }
    Ok(match txn.kind.ok_or(RecordError::UnknownKind("a transaction"))? {
        TxnKind::Write(op) => Txn::Write(decode_op(op)?),
        TxnKind::Multi(multi) => Txn::Multi(multi.ops.into_iter().map(decode_op).collect::<Result<_, _>>()?),
        TxnKind::Sync(_) => Txn::Sync,
        TxnKind::OpenSession(proto::Attach { timeout_ms, password, .. }) => {
            Txn::OpenSession { timeout_ms, password: password[..].try_into().map_err(invalid)? }
        }
        TxnKind::ResumeSession(proto::Attach { timeout_ms, password, holder }) => {
            Txn::ResumeSession { timeout_ms, password: password.to_vec(), holder }
        }
        TxnKind::ForgetEarlierTimeout(_) if version < EARLIER_TIMEOUT_VERSION => {
            return Err(invalid(format!("a transaction is newer than its command's version, {version}")));
        }
        TxnKind::ForgetEarlierTimeout(_) => Txn::ForgetEarlierTimeout,
        TxnKind::CloseSession(_) => Txn::CloseSession,
        TxnKind::Reap(path) => Txn::Reap { path },
    })
}

fn encode_op(op: Op) -> proto::Op {
    let base =
        |kind: Kind, path, version| proto::Op { kind: kind.into(), path, version, ..Default::default() };
    match op {
        Op::Create(Create { path, data, acl, kind, sequential, with_stat }) => {
            let (lifetime, ttl_ms) = match kind {
                NodeKind::Persistent => (Lifetime::Persistent, 0),
                NodeKind::Ephemeral => (Lifetime::Ephemeral, 0),
                NodeKind::Container => (Lifetime::Container, 0),
                NodeKind::Ttl(ttl_ms) => (Lifetime::Ttl, ttl_ms),
            };
            let (acl, lifetime) = (encode_acl(acl), lifetime.into());
            proto::Op { data, acl, lifetime, ttl_ms, sequential, with_stat, ..base(Kind::Create, path, 0) }
        }
        Op::CreateAll(create) => proto::Op { kind: Kind::CreateAll.into(), ..encode_op(Op::Create(create)) },
        Op::Delete { path, version } => base(Kind::Delete, path, version),
        Op::DeleteTree { path, version } => base(Kind::DeleteTree, path, version),
        Op::CheckAbsent { path } => base(Kind::CheckAbsent, path, 0),
        Op::SetData { path, data, version } => proto::Op { data, ..base(Kind::SetData, path, version) },
        Op::SetAcl { path, acl, version } => {
            proto::Op { acl: encode_acl(acl), ..base(Kind::SetAcl, path, version) }
        }
        Op::Check { path, version } => base(Kind::Check, path, version),
        Op::Refused(code) => proto::Op { code: code.number(), ..base(Kind::Refused, String::new(), 0) },
    }
}

fn decode_op(op: proto::Op) -> Result<Op, RecordError> {
    let proto::Op { kind, path, data, version, acl, lifetime, ttl_ms, sequential, with_stat, code } = op;
    Ok(match known_kind(kind, "an operation")? {
        which @ (Kind::Create | Kind::CreateAll) => {
            let kind = match known_kind(lifetime, "a znode")? {
                Lifetime::Persistent => NodeKind::Persistent,
                Lifetime::Ephemeral => NodeKind::Ephemeral,
                Lifetime::Container => NodeKind::Container,
                Lifetime::Ttl => NodeKind::Ttl(ttl_ms),
            };
            let create = Create { path, data, acl: decode_acl(acl), kind, sequential, with_stat };
            if which == Kind::Create { Op::Create(create) } else { Op::CreateAll(create) }
        }
        Kind::DeleteTree => Op::DeleteTree { path, version },
        Kind::CheckAbsent => Op::CheckAbsent { path },
        Kind::Delete => Op::Delete { path, version },
        Kind::SetData => Op::SetData { path, data, version },
        Kind::SetAcl => Op::SetAcl { path, acl: decode_acl(acl), version },
        Kind::Check => Op::Check { path, version },
        // Kept as an outcome, that would be stored as a success with no result.
        Kind::Refused if code == 0 => return Err(invalid("a refusal has no code")),
        Kind::Refused => Op::Refused(Code::from_number(code)),
    })
}

//! Looking after a running ensemble from outside it.

use std::io::Write;
use std::path::Path;
use std::time::Duration;

use futures_util::StreamExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use zabra_consensus::{AdminRequest, CallError, MemberChange, Operator, Secret};
use zabra_host::fs::{self, Access, File, Kind, TemporaryPath, disk};
use zabra_host::net;
use zabra_host::task::blocking;
use zabra_host::time::timeout;
use zabra_server::{MemberStatus, SURVEY_WORD, decode_survey};
use zabra_store::snapshot;

use crate::{Member, Zxid};

/// How long one member has to describe the ensemble.
const STATUS_TIMEOUT: Duration = Duration::from_secs(6);

const MAX_STATUS_BYTES: u64 = 1 << 20;

/// Why an operator's request was not carried out.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum AdminError {
    /// It makes no sense, or would cost the quorum. Nothing changed.
    #[error("{0}")]
    Refused(String),
    /// No member with a quorum could be reached, or none accepted the secret. Nothing changed.
    #[error("{0}")]
    Unreachable(String),
    /// No answer came. It may have been carried out.
    #[error("{0}")]
    OutcomeUnknown(String),
    /// The backup could not be written, or arrived damaged. No file was left.
    #[error("{0}")]
    Backup(String),
}

fn from_call_error(error: CallError) -> AdminError {
    match error {
        CallError::Invalid(reason) | CallError::NoQuorum(reason) | CallError::WrongVersion(reason) => {
            AdminError::Refused(reason)
        }
        other => AdminError::OutcomeUnknown(other.to_string()),
    }
}

/// An operator's handle on an ensemble, through its client ports. Unlike the rest of this crate, its
/// futures need a tokio runtime. Cancelling one leaves open whether it is carried out.
#[derive(Clone, Debug)]
pub struct Admin {
    hosts: Vec<String>,
    secret: Option<Secret>,
}

impl Admin {
    /// For the members in a connect string, which are tried in order.
    pub fn new(hosts: &str) -> Result<Self, AdminError> {
        let hosts = zabra_client::transport::parse_hosts(hosts)
            .map_err(|error| AdminError::Refused(error.to_string()))?;
        Ok(Self { hosts, secret: None })
    }

    /// Gives the ensemble's secret, which everything but [`status`](Self::status) needs.
    pub fn secret(self, secret: impl AsRef<[u8]>) -> Result<Self, AdminError> {
        let secret = Secret::new(secret.as_ref()).map_err(|error| AdminError::Refused(error.to_string()))?;
        Ok(Self { secret: Some(secret), ..self })
    }

    /// Every member, as the first one that answers finds them.
    pub async fn status(&self) -> Result<Vec<MemberStatus>, AdminError> {
        let ask = async |host: &str| {
            let mut socket = net::connect(host).await?;
            socket.write_all(&SURVEY_WORD).await?;
            let mut answer = Vec::new();
            _ = socket.take(MAX_STATUS_BYTES).read_to_end(&mut answer).await;
            decode_survey(&answer)
                .ok_or_else(|| std::io::Error::other("it is not zabra, or has too many connections"))
        };
        let mut causes = Vec::new();
        for host in &self.hosts {
            match timeout(STATUS_TIMEOUT, ask(host)).await.unwrap_or_else(|late| Err(late.into())) {
                Ok(members) => return Ok(members),
                Err(error) => causes.push(format!("{host}: {error}")),
            }
        }
        Err(AdminError::Unreachable(causes.join("; ")))
    }

    async fn connect(&self) -> Result<Operator, AdminError> {
        let secret = self
            .secret
            .as_ref()
            .ok_or_else(|| AdminError::Refused("this needs the ensemble's secret".to_owned()))?;
        let mut causes = Vec::new();
        for host in &self.hosts {
            let mut operator = Operator::new(host.clone(), secret)
                .map_err(|error| AdminError::Refused(error.to_string()))?;
            match operator.is_in_touch().await {
                Ok(true) => return Ok(operator),
                Ok(false) => causes.push(format!("{host}: it is not in touch with a quorum")),
                Err(error) => causes.push(format!("{host}: {error}")),
            }
        }
        Err(AdminError::Unreachable(causes.join("; ")))
    }

    async fn execute(&self, request: AdminRequest) -> Result<(), AdminError> {
        self.connect().await?.execute(request).await.map_err(from_call_error)
    }

    /// Makes room for a member, which may be started before or after. Unless it is an observer, it votes
    /// once it has caught up, so this never costs the quorum.
    pub async fn add_member(&self, member: impl Into<Member>) -> Result<(), AdminError> {
        let member = member.into();
        member.check_address().map_err(AdminError::Refused)?;
        self.execute(AdminRequest::Add(member.to_consensus())).await
    }

    /// Lets an observer vote. It must be up.
    pub async fn promote_member(&self, id: u64) -> Result<(), AdminError> {
        self.execute(AdminRequest::Promote(id)).await
    }

    /// Removes a member, unless too few working voters would be left. A leader hands over first.
    pub async fn remove_member(&self, id: u64) -> Result<(), AdminError> {
        self.execute(AdminRequest::Change(MemberChange { remove: vec![id], ..MemberChange::default() })).await
    }

    /// Hands the leadership to a voter, or with `None` to any other that is up.
    pub async fn transfer_leader(&self, to: Option<u64>) -> Result<(), AdminError> {
        self.execute(AdminRequest::Transfer(to)).await
    }

    /// Saves the whole tree as of one zxid, which it returns, while the ensemble goes on. The file holds
    /// every write acknowledged before the call, is for its owner only, and appears, in place of any other,
    /// only once it is checked and synced. `progress` is told the bytes so far and an estimate of all.
    pub async fn backup(
        &self,
        file: impl AsRef<Path>,
        mut progress: impl FnMut(u64, u64),
    ) -> Result<Zxid, AdminError> {
        let file = file.as_ref().to_owned();
        let name = file.display().to_string();
        let failed =
            |cause: &dyn std::fmt::Display| AdminError::Backup(format!("cannot write {name}: {cause}"));
        // The file is put in place by renaming, which would destroy a device or a link such as /dev/stdout.
        if disk().is_link(&file) || disk().kind(&file).is_ok_and(|kind| !matches!(kind, Kind::File(_))) {
            return Err(failed(&"it is not a regular file"));
        }
        let directory = file.parent().filter(|parent| !parent.as_os_str().is_empty());
        let directory = directory.unwrap_or(Path::new(".")).to_owned();
        let draft = TemporaryPath::inside(&directory);
        let mut output = File::open(&draft, Access::Replace).map_err(|error| failed(&error))?;
        let mut chunks = self.connect().await?.backup().await.map_err(|error| failed(&error))?;
        let mut written = 0;
        while let Some(chunk) = chunks.next().await {
            let (bytes, estimate) = chunk.map_err(|error| failed(&error))?;
            output.write_all(&bytes).map_err(|error| failed(&error))?;
            written += bytes.len() as u64;
            progress(written, estimate.max(written));
        }
        let finish = move || -> Result<Zxid, Box<dyn std::error::Error + Send + Sync>> {
            let head = snapshot::verify(&draft)?;
            output.sync_all()?;
            disk().rename(&draft, &file)?;
            fs::sync(&directory)?;
            Ok(head.zxid)
        };
        blocking(finish).await.map_err(|error| failed(&error))?.map_err(|error| failed(&error))
    }
}

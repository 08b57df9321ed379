//! Looking after a running ensemble, from outside it or through one of its nodes.

use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::mpsc;
use zabra_consensus::{AdminRequest, CallError, MemberChange, Operator, Secret};
use zabra_host::fs::{self, Access, File, Kind, TemporaryPath, disk};
use zabra_host::net;
use zabra_host::task::blocking;
use zabra_host::time::timeout;
use zabra_server::{MemberStatus, SURVEY_WORD, Server, decode_survey};
use zabra_store::snapshot;

use crate::handle::Handle;
use crate::{Bytes, Member, Zxid};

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

/// The pieces of a backup, each with an estimate of the whole length.
type Chunks = BoxStream<'static, Result<(Bytes, u64), CallError>>;

/// An operator's handle on an ensemble: through its client ports, or through a [node](crate::Node::admin) in this process.
///
/// Unlike the rest of this crate, the first kind needs a tokio runtime. Cancelling a call leaves open whether it is carried out.
#[derive(Clone, Debug)]
pub struct Admin(Way);

#[derive(Clone, Debug)]
enum Way {
    Ports(Ports),
    Node(Handle),
}

#[derive(Clone, Debug)]
struct Ports {
    hosts: Vec<String>,
    secret: Option<Secret>,
}

fn stopped() -> AdminError {
    AdminError::Unreachable("the node has stopped".to_owned())
}

async fn require_quorum(server: &Server) -> Result<(), AdminError> {
    let mut serving = server.serving();
    let is_serving = timeout(STATUS_TIMEOUT / 2, serving.wait_for(|&is_serving| is_serving)).await.is_ok();
    is_serving
        .then_some(())
        .ok_or_else(|| AdminError::Unreachable("the node is not in touch with a quorum".to_owned()))
}

/// Has a node make a backup on its own threads.
fn chunks_of(node: &Handle) -> Result<Chunks, AdminError> {
    let (sender, mut receiver) = mpsc::channel(4);
    let send = async move |server: Arc<Server>| {
        let (chunks, estimate) = match server.consensus().backup().await {
            Ok(backup) => backup,
            Err(error) => return drop(sender.send(Err(error)).await),
        };
        let mut chunks = std::pin::pin!(chunks);
        while let Some(bytes) = chunks.next().await
            && sender.send(Ok((bytes, estimate))).await.is_ok()
        {}
    };
    // It ends by itself once nobody takes the chunks.
    drop(node.spawn(send).ok_or_else(stopped)?.unowned());
    Ok(stream::poll_fn(move |context| receiver.poll_recv(context)).boxed())
}

impl Ports {
    async fn status(&self) -> Result<Vec<MemberStatus>, AdminError> {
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
}

impl Admin {
    /// For the members in a connect string, which are tried in order.
    pub fn new(hosts: &str) -> Result<Self, AdminError> {
        let hosts = zabra_client::transport::parse_hosts(hosts)
            .map_err(|error| AdminError::Refused(error.to_string()))?;
        Ok(Self(Way::Ports(Ports { hosts, secret: None })))
    }

    pub(crate) fn through(node: Handle) -> Self {
        Self(Way::Node(node))
    }

    /// Gives the ensemble's secret. Through the client ports, everything but [`status`](Self::status) needs it.
    pub fn secret(mut self, secret: impl AsRef<[u8]>) -> Result<Self, AdminError> {
        let secret = Secret::new(secret.as_ref()).map_err(|error| AdminError::Refused(error.to_string()))?;
        if let Way::Ports(ports) = &mut self.0 {
            ports.secret = Some(secret);
        }
        Ok(self)
    }

    /// Every member, as the first one that answers finds them.
    pub async fn status(&self) -> Result<Vec<MemberStatus>, AdminError> {
        match &self.0 {
            Way::Ports(ports) => ports.status().await,
            Way::Node(node) => {
                let survey = node.spawn(|server| async move { server.members().await });
                survey.ok_or_else(stopped)?.await.map_err(|_| stopped())
            }
        }
    }

    async fn execute(&self, request: AdminRequest) -> Result<(), AdminError> {
        let node = match &self.0 {
            Way::Ports(ports) => {
                return ports.connect().await?.execute(request).await.map_err(from_call_error);
            }
            Way::Node(node) => node,
        };
        let order = node.spawn(|server| async move {
            require_quorum(&server).await?;
            server.consensus().execute(request).await.map_err(from_call_error)
        });
        order.ok_or_else(stopped)?.await.map_err(|error| AdminError::OutcomeUnknown(error.to_string()))?
    }

    /// Makes room for a member, which may be started before or after. Unless it is an observer, it votes
    /// once it has caught up, so this never costs the quorum. Adding a member that is there already changes nothing.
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
        let mut chunks = match &self.0 {
            Way::Ports(ports) => {
                ports.connect().await?.backup().await.map_err(|error| failed(&error))?.boxed()
            }
            Way::Node(node) => chunks_of(node)?,
        };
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
        let finished = match &self.0 {
            Way::Ports(_) => blocking(finish).await,
            Way::Node(node) => node.spawner.spawn(async { blocking(finish).await }).await.flatten(),
        };
        finished.map_err(|error| failed(&error))?.map_err(|error| failed(&error))
    }
}

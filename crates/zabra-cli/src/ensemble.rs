//! The commands that show and change the members.

use anyhow::{Context, ensure};
use comfy_table::{Table, presets};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use zabra::{MemberRole, MemberStatus};

use crate::config::parse_member;
use crate::output::Output;
use crate::remote::Remote;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Show how each member is doing. Fails if there is no leader or digests differ
    Status,
    /// Succeed if the first of the servers takes clients: a health check
    Ready,
    /// List, add, promote and remove members
    #[command(subcommand)]
    Member(MemberCommand),
    /// Change the leader
    #[command(subcommand)]
    Leader(LeaderCommand),
}

#[derive(clap::Subcommand)]
pub(crate) enum MemberCommand {
    /// List the members
    List,
    /// Add a member. It votes once it has started and caught up
    Add {
        /// Its myid
        id: u64,
        /// Its server line, such as host:2888:3888
        address: String,
        /// Let it serve without voting
        #[arg(long)]
        observer: bool,
    },
    /// Let an observer vote
    Promote {
        /// Its myid
        id: u64,
    },
    /// Remove a member, unless that would lose the quorum
    Remove {
        /// Its myid
        id: u64,
    },
}

#[derive(clap::Subcommand)]
pub(crate) enum LeaderCommand {
    /// Hand the leadership to another voter
    Transfer {
        /// Which; by default any that is up
        id: Option<u64>,
    },
}

impl Command {
    pub(crate) async fn run(self, remote: &Remote, output: &mut Output) -> anyhow::Result<()> {
        let (text, value) = match self {
            Self::Status => return status(remote, output).await,
            Self::Ready => {
                ready(&remote.server).await.map(|()| ("ready".to_owned(), json!({ "ready": true })))?
            }
            Self::Member(MemberCommand::List) => {
                let members = remote.onlooker()?.status().await?;
                let rows = members.iter().map(identity_cells);
                (table(&["ID", "ADDRESS", "ROLE"], rows), members.iter().map(identity_json).collect())
            }
            Self::Member(MemberCommand::Add { id, address, observer }) => {
                let member =
                    parse_member(id, &address).with_context(|| format!("the address is {address:?}"))?;
                remote.operator()?.add_member(if observer { member.observer() } else { member }).await?;
                (
                    format!(
                        "Member {id} is added. Start it with a server line for itself and for each member."
                    ),
                    json!({ "added": id }),
                )
            }
            Self::Member(MemberCommand::Promote { id }) => {
                remote.operator()?.promote_member(id).await?;
                (format!("Member {id} votes."), json!({ "promoted": id }))
            }
            Self::Member(MemberCommand::Remove { id }) => {
                remote.operator()?.remove_member(id).await?;
                (format!("Member {id} is removed, and can be stopped."), json!({ "removed": id }))
            }
            Self::Leader(LeaderCommand::Transfer { id }) => {
                let operator = remote.operator()?;
                operator.transfer_leader(id).await?;
                let leader =
                    operator.status().await?.into_iter().find(|member| member.role == MemberRole::Leader);
                let leader = id.or(leader.map(|leader| leader.id));
                (
                    leader.map_or("Another member leads.".to_owned(), |id| format!("Member {id} leads.")),
                    json!({ "leader": leader }),
                )
            }
        };
        Ok(output.report(text, value)?)
    }
}

fn table(headings: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_header(headings).add_rows(rows);
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.to_string()
}

fn identity_cells(member: &MemberStatus) -> Vec<String> {
    let address = if member.address.is_empty() { "-" } else { &member.address };
    vec![member.id.to_string(), address.to_owned(), member.role.to_string()]
}

fn identity_json(member: &MemberStatus) -> Value {
    let mut value = json!({ "id": member.id, "address": member.address, "role": member.role.to_string() });
    if !member.zone.is_empty() {
        value["zone"] = member.zone.as_str().into();
    }
    value
}

fn status_cells(member: &MemberStatus) -> Vec<String> {
    let health = match &member.health {
        Ok(health) => [
            if health.is_ready { "ready" } else { "no quorum" }.to_owned(),
            format!("{:#x}", health.zxid),
            health.lag.to_string(),
            health.sessions.to_string(),
            health
                .digest_agrees
                .map_or("unknown", |agrees| if agrees { "agrees" } else { "DIFFERS" })
                .to_owned(),
        ],
        Err(_) => ["unreachable", "-", "-", "-", "-"].map(str::to_owned),
    };
    identity_cells(member).into_iter().chain(health).collect()
}

fn status_json(member: &MemberStatus) -> Value {
    let mut value = identity_json(member);
    value["ready"] = member.health.as_ref().is_ok_and(|health| health.is_ready).into();
    match &member.health {
        Ok(health) => {
            (value["zxid"], value["lag"]) = (health.zxid.into(), health.lag.into());
            (value["sessions"], value["digestAgrees"]) =
                (health.sessions.into(), health.digest_agrees.into());
        }
        Err(trouble) => value["error"] = trouble.as_str().into(),
    }
    value
}

async fn status(remote: &Remote, output: &mut Output) -> anyhow::Result<()> {
    let members = remote.onlooker()?.status().await?;
    let headings = ["ID", "ADDRESS", "ROLE", "STATE", "ZXID", "LAG", "SESSIONS", "DIGEST"];
    let mut text = table(&headings, members.iter().map(status_cells));
    text.extend(
        members
            .iter()
            .filter_map(|member| Some(format!("\nmember {}: {}", member.id, member.health.as_ref().err()?))),
    );
    output.report(text, members.iter().map(status_json).collect())?;
    output.flush()?;
    ensure!(members.iter().any(|member| member.role == MemberRole::Leader), "the ensemble has no leader");
    ensure!(
        members.iter().flat_map(|member| &member.health).all(|health| health.digest_agrees != Some(false)),
        "digests differ"
    );
    Ok(())
}

/// Asks the one member only, so that a slow peer cannot make it look unwell.
async fn ready(hosts: &str) -> anyhow::Result<()> {
    let host = hosts.split([',', '/']).next().unwrap_or_default().trim();
    let ask = async {
        let (mut socket, mut answer) = (tokio::net::TcpStream::connect(host).await?, String::new());
        socket.write_all(b"srvr").await?;
        socket.take(4096).read_to_string(&mut answer).await.map(|_| answer)
    };
    let answer = tokio::time::timeout(std::time::Duration::from_secs(3), ask)
        .await
        .unwrap_or_else(|late| Err(late.into()));
    ensure!(
        answer.with_context(|| host.to_owned())?.contains("Mode: "),
        "{host} is not in touch with a quorum"
    );
    Ok(())
}

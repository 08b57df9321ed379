//! The commands that read and change znodes, on the command line and in the shell.

mod acl;
mod listing;
mod watch;

use std::ffi::OsString;
use std::io::Read;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use serde_json::json;
use zabra::{Acl, Client, CreateMode, Stat};

use crate::output::{Output, stat_json, with_data};

/// More than this is never read from a file or a pipe: no server would take it.
const MAX_DATA_BYTES: u64 = zabra::Settings::REQUEST_BYTES_CEILING as u64 + 1;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List a znode's children, a name a line
    Ls {
        #[arg(default_value = "/")]
        path: String,
    },
    /// Show a znode and everything below it
    Tree {
        #[arg(default_value = "/")]
        path: String,
        /// Go at most this many levels down
        #[arg(long, short)]
        depth: Option<usize>,
    },
    /// Print a znode's data
    Get { path: String },
    /// Replace a znode's data
    #[command(mut_group("Data", |group| group.required(true)))]
    Set {
        path: String,
        #[command(flatten)]
        data: Data,
        /// Only if the znode's version is this
        #[arg(long, value_name = "VERSION", default_value_t = -1, hide_default_value = true)]
        if_version: i32,
    },
    /// Create a znode, and print its path
    Create(Create),
    /// Delete a znode
    Rm {
        path: String,
        /// With everything below it
        #[arg(long, short)]
        recursive: bool,
        /// Only if the znode's version is this
        #[arg(long, value_name = "VERSION", default_value_t = -1, hide_default_value = true, conflicts_with = "recursive")]
        if_version: i32,
    },
    /// Show a znode's metadata
    Stat { path: String },
    /// Show a znode's access control list, or replace it
    Acl {
        path: String,
        /// The new list, such as world:anyone:r auth::cdrwa
        #[arg(value_name = "SCHEME:ID:RIGHTS", value_parser = acl::parse)]
        entries: Vec<Acl>,
    },
    /// Print changes as they happen
    Watch(watch::Options),
}

#[derive(clap::Args)]
#[group(multiple = false)]
pub(crate) struct Data {
    /// The data
    #[arg(allow_negative_numbers = true)]
    data: Option<OsString>,
    /// Take the data from a file, or with - from standard input
    #[arg(long, short)]
    file: Option<PathBuf>,
}

#[derive(clap::Args)]
pub(crate) struct Create {
    path: String,
    #[command(flatten)]
    data: Data,
    /// Create missing parents too
    #[arg(long, short)]
    parents: bool,
    /// Add a sequence number to the name
    #[arg(long)]
    sequential: bool,
    /// Make it go with this session, which outside the shell ends at once
    #[arg(long, short, group = "kind")]
    ephemeral: bool,
    /// Make it go after its last child
    #[arg(long, group = "kind", conflicts_with = "sequential")]
    container: bool,
    /// Make it go after being childless and unchanged for so long
    #[arg(long, group = "kind", value_name = "MILLISECONDS")]
    ttl: Option<u64>,
    /// An entry of its access control list; by default it is open to all
    #[arg(long, value_name = "SCHEME:ID:RIGHTS", value_parser = acl::parse)]
    acl: Vec<Acl>,
}

impl Data {
    fn read(self) -> anyhow::Result<Vec<u8>> {
        let Some(path) = self.file else { return Ok(self.data.unwrap_or_default().into_vec()) };
        let mut data = Vec::new();
        let read = match path.to_str() {
            Some("-") => std::io::stdin().take(MAX_DATA_BYTES).read_to_end(&mut data),
            _ => std::fs::File::open(&path).and_then(|file| file.take(MAX_DATA_BYTES).read_to_end(&mut data)),
        };
        read.with_context(|| format!("cannot read {}", path.display())).map(|_| data)
    }
}

impl Create {
    async fn run(self, client: &Client, output: &mut Output) -> anyhow::Result<()> {
        let mode = match (self.ttl.map(Duration::from_millis), self.sequential) {
            (Some(ttl), false) => CreateMode::Ttl(ttl),
            (Some(ttl), true) => CreateMode::TtlSequential(ttl),
            (None, false) if self.ephemeral => CreateMode::Ephemeral,
            (None, true) if self.ephemeral => CreateMode::EphemeralSequential,
            (None, _) if self.container => CreateMode::Container,
            (None, false) => CreateMode::Persistent,
            (None, true) => CreateMode::PersistentSequential,
        };
        let client = if self.acl.is_empty() { client.clone() } else { client.with_acl(self.acl) };
        let created = match self.parents {
            true => client.create_all(&self.path, self.data.read()?, mode).await?,
            false => client.create(&self.path, self.data.read()?, mode).await?,
        };
        Ok(output.report(&created.path, json!({ "path": created.path, "stat": stat_json(&created.stat) }))?)
    }
}

impl Command {
    pub(crate) async fn run(self, client: &Client, output: &mut Output) -> anyhow::Result<()> {
        match self {
            Self::Ls { path } => listing::list(client, &path, output).await?,
            Self::Tree { path, depth } => {
                listing::tree(client, path, depth.unwrap_or(usize::MAX), output).await?
            }
            Self::Get { path } => match client.get(&path).await? {
                (data, stat) if output.is_json => {
                    output.line(with_data(json!({ "path": path, "stat": stat_json(&stat) }), &data))?
                }
                (data, _) => output.data(&data)?,
            },
            Self::Set { path, data, if_version } => {
                let stat = client.set_if(&path, data.read()?, if_version).await?;
                output.report("", json!({ "path": path, "stat": stat_json(&stat) }))?;
            }
            Self::Create(create) => create.run(client, output).await?,
            Self::Rm { path, recursive, if_version } => {
                if recursive {
                    client.delete_all(&path).await
                } else {
                    client.delete_if(&path, if_version).await
                }?;
                output.report("", json!({ "path": path }))?;
            }
            Self::Stat { path } => {
                let stat = client
                    .exists(&path)
                    .await?
                    .with_context(|| format!("{path}: {}", zabra::Code::NoNode))?;
                output.report(describe(&stat), stat_json(&stat))?;
            }
            Self::Acl { path, entries } => acl::run(client, &path, entries, output).await?,
            Self::Watch(options) => watch::run(client, options, output).await?,
        }
        Ok(())
    }
}

fn describe(stat: &Stat) -> String {
    let time =
        |ms| jiff::Timestamp::from_millisecond(ms).map_or_else(|_| ms.to_string(), |time| time.to_string());
    let Stat {
        czxid,
        mzxid,
        pzxid,
        version,
        cversion,
        aversion,
        ephemeral_owner,
        data_length,
        num_children,
        ..
    } = stat;
    format!(
        "czxid           {czxid:#x}\nmzxid           {mzxid:#x}\npzxid           {pzxid:#x}\n\
         ctime           {}\nmtime           {}\n\
         version         {version}\ncversion        {cversion}\naversion        {aversion}\n\
         ephemeralOwner  {ephemeral_owner:#x}\ndataLength      {data_length}\nnumChildren     {num_children}",
        time(stat.ctime),
        time(stat.mtime),
    )
}

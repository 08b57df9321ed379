//! `zabra watch`.

use anyhow::bail;
use serde_json::json;
use zabra::{Change, ChangeKind, Client, Error, EventKind, Notice, Scope, Start, Update, Zxid};

use crate::output::{Output, stat_json, with_data};

#[derive(clap::Args)]
pub(crate) struct Options {
    path: String,
    /// Everything below it too
    #[arg(long, short)]
    recursive: bool,
    /// Begin with the first change after this zxid, in decimal or 0x hex
    #[arg(long, value_name = "ZXID", value_parser = parse_zxid)]
    from: Option<Zxid>,
    /// Stop after this many changes
    #[arg(long, short = 'n')]
    count: Option<usize>,
}

fn parse_zxid(text: &str) -> Result<Zxid, String> {
    let hex = text.strip_prefix("0x").or_else(|| text.strip_prefix("0X"));
    let zxid = hex.map_or_else(|| text.parse(), |hex| Zxid::from_str_radix(hex, 16));
    zxid.ok()
        .filter(|&zxid| zxid >= 0)
        .ok_or_else(|| "expected a zxid, such as 4294967301 or 0x100000005".to_owned())
}

pub(super) async fn run(client: &Client, options: Options, output: &mut Output) -> anyhow::Result<()> {
    let scope = if options.recursive { Scope::Subtree } else { Scope::Znode };
    let mut stream =
        match client.changes(&options.path, scope, options.from.map_or(Start::Now, Start::After)).await {
            Err(Error::Unsupported(_)) if options.from.is_none() => {
                return plain_events(client, options, output).await;
            }
            opened => opened?,
        };
    eprintln!("zabra: watching");
    let mut left = options.count.unwrap_or(usize::MAX);
    while left > 0 {
        let Update::Changes(changes) = stream.next().await? else {
            bail!(
                "too far behind: the member no longer has the next change, or an ACL has altered what you may see"
            );
        };
        for Change { zxid, kind, path, data, stat, .. } in changes.into_iter().take(left) {
            let kind = match kind {
                ChangeKind::Created => "created",
                ChangeKind::Deleted => "deleted",
                ChangeKind::DataChanged => "changed",
                ChangeKind::AclChanged => "acl",
            };
            let value = with_data(
                json!({ "zxid": zxid, "type": kind, "path": path, "stat": stat_json(&stat) }),
                &data,
            );
            output.report(format_args!("{zxid:#x} {kind} {path}"), value)?;
            left -= 1;
        }
        output.flush()?;
    }
    Ok(())
}

/// All that ZooKeeper can tell: no data, and nothing of the time between two connections.
async fn plain_events(client: &Client, options: Options, output: &mut Output) -> anyhow::Result<()> {
    let Options { path, recursive, count, .. } = options;
    let mut notices =
        if recursive { client.watch_recursive(&path).await? } else { client.watch(&path).await? };
    eprintln!("zabra: watching; this server keeps no history, so changes carry no data and can be missed");
    let mut left = count.unwrap_or(usize::MAX);
    while left > 0 {
        let Notice::Event(zabra::WatchEvent { kind, path, zxid }) =
            notices.next().await.ok_or(Error::Closed)?
        else {
            eprintln!("zabra: reconnected; changes in between are not shown");
            continue;
        };
        let kind = match kind {
            EventKind::Created => "created",
            EventKind::Deleted => "deleted",
            EventKind::DataChanged => "changed",
            EventKind::ChildrenChanged => continue,
        };
        let place = if zxid < 0 { "-".to_owned() } else { format!("{zxid:#x}") };
        output.report(
            format_args!("{place} {kind} {path}"),
            json!({ "zxid": zxid, "type": kind, "path": path }),
        )?;
        output.flush()?;
        left -= 1;
    }
    Ok(())
}

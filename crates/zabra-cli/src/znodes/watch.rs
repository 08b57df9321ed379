//! `zabra watch`.

use serde_json::json;
use zabra::{Client, EventKind, Notice};

use crate::output::Output;

#[derive(clap::Args)]
pub(crate) struct Options {
    path: String,
    /// Everything below it too
    #[arg(long, short)]
    recursive: bool,
    /// Stop after this many changes
    #[arg(long, short = 'n')]
    count: Option<u64>,
}

fn name_of(kind: EventKind) -> &'static str {
    match kind {
        EventKind::Created => "created",
        EventKind::Deleted => "deleted",
        EventKind::DataChanged => "changed",
        EventKind::ChildrenChanged => "children",
    }
}

pub(super) async fn run(client: &Client, options: Options, output: &mut Output) -> anyhow::Result<()> {
    let Options { path, recursive, count } = options;
    let mut notices =
        if recursive { client.watch_recursive(&path).await? } else { client.watch(&path).await? };
    eprintln!("zabra: watching");
    let mut left = count.unwrap_or(u64::MAX);
    while left > 0 {
        match notices.next().await.ok_or(zabra::Error::Closed)? {
            Notice::Event(event) => {
                let (kind, zxid, path) = (name_of(event.kind), event.zxid, event.path);
                output.report(
                    format_args!("{zxid:#x} {kind} {path}"),
                    json!({ "zxid": zxid, "type": kind, "path": path }),
                )?;
                output.flush()?;
                left -= 1;
            }
            Notice::Missed => eprintln!("zabra: reconnected; changes in between are not shown"),
        }
    }
    Ok(())
}

//! `zabra backup`, `restore` and `recover`.

use std::path::Path;

use anyhow::bail;
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::{Value, json};
use zabra::Contents;

use crate::config::Source;
use crate::output::Output;
use crate::remote::Remote;

/// A bar on standard error, if that is a terminal.
pub(crate) fn progress_bar() -> anyhow::Result<ProgressBar> {
    Ok(ProgressBar::no_length()
        .with_style(ProgressStyle::with_template("{wide_bar} {bytes} of about {total_bytes}")?))
}

pub(crate) async fn save(file: &Path, remote: &Remote, output: &mut Output) -> anyhow::Result<()> {
    let bar = progress_bar()?;
    let show = |done, total| {
        bar.set_length(total);
        bar.set_position(done);
    };
    let saved = remote.operator()?.backup(file, show).await;
    // Finishing moves the bar to the end of the estimate.
    let bytes = bar.position();
    bar.finish_and_clear();
    let zxid = saved?;
    let text = format!(
        "Saved the tree as of zxid {zxid:#x} to {} ({}).",
        file.display(),
        indicatif::HumanBytes(bytes)
    );
    Ok(output.report(text, json!({ "file": file.display().to_string(), "zxid": zxid, "bytes": bytes }))?)
}

pub(crate) fn describe(Contents { zxid, znodes, sessions, log_position, .. }: Contents) -> (String, Value) {
    let mut text = format!("{znodes} znodes and {sessions} sessions, as of zxid {zxid:#x}");
    let mut value = json!({ "zxid": zxid, "znodes": znodes, "sessions": sessions });
    if let Some((term, index)) = log_position {
        text.push_str(&format!(" (log entry {index} of term {term})"));
        (value["term"], value["index"]) = (term.into(), index.into());
    }
    (text, value)
}

const NEXT_STEP: &str =
    "Start all members, with the others empty or prepared alike. They form a new ensemble.";

pub(crate) async fn restore(file: &Path, source: &Source, output: &mut Output) -> anyhow::Result<()> {
    let (contents, value) = describe(source.load()?.builder.restore(file).await?);
    Ok(output.report(format_args!("Prepared {contents}.\n{NEXT_STEP}"), value)?)
}

const WHAT_MAY_BE_LOST: &str = "\
Recovering makes it leave its ensemble for good, and start a new one from that.
  - Acknowledged writes that had not reached it are lost.
  - Writes that were never acknowledged may appear.
  - Every session ends, and with it its ephemerals and locks.
If the missing members can come back with their data, wait for them instead: that loses nothing.";

pub(crate) async fn recover(source: &Source, is_confirmed: bool, output: &mut Output) -> anyhow::Result<()> {
    let builder = source.load()?.builder;
    let (contents, value) =
        describe(if is_confirmed { builder.recover().await? } else { builder.inspect().await? });
    let next_step = if is_confirmed { NEXT_STEP } else { "" };
    output.report(format_args!("This member holds {contents}.\n{WHAT_MAY_BE_LOST}\n{next_step}"), value)?;
    output.flush()?;
    if !is_confirmed {
        bail!("nothing was changed; add --yes to recover");
    }
    Ok(())
}

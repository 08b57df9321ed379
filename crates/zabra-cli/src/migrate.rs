//! `zabra check` and `zabra import --check`: a look, before the swap, at what a ZooKeeper leaves behind.

use std::path::PathBuf;

use anyhow::ensure;
use serde_json::json;
use zabra::LeftOut;

use crate::backup::{describe, progress_bar};
use crate::config::{Source, Verdict};
use crate::output::{Output, escaped};

#[derive(clap::Args)]
pub(crate) struct ImportOptions {
    /// ZooKeeper's dataDir. It is only read: `zabra serve` does the importing
    #[arg(long, value_name = "DIR")]
    check: PathBuf,
    /// Its dataLogDir, if that is another
    #[arg(long, value_name = "DIR")]
    log_dir: Option<PathBuf>,
}

/// Values are never shown, since some are passwords.
pub(crate) fn check_config(source: &Source, output: &mut Output) -> anyhow::Result<()> {
    let config = source.examine()?;
    let rows = config.verdicts.iter().map(|(key, verdict)| match verdict {
        Verdict::Honoured => (key, "honoured", ""),
        Verdict::Unneeded(reason) => (key, "unneeded", *reason),
        Verdict::Dead(reason) => (key, "ignored", *reason),
        Verdict::Unsupported => (key, "unsupported", "it is ignored"),
        Verdict::Fatal(reason) => (key, "unsupported", *reason),
    });
    let width = config.verdicts.keys().map(String::len).max().unwrap_or(0);
    let line = |(key, word, reason): (&String, &str, &str)| {
        format!("{:width$}  {word:11}  {reason}\n", escaped(key.as_bytes(), &[]))
    };
    let entries =
        rows.clone().map(|(key, word, reason)| json!({ "key": key, "verdict": word, "reason": reason }));
    output.report(rows.map(line).collect::<String>(), entries.collect())?;
    output.flush()?;
    ensure!(config.obstacles.is_empty(), "a member would not start:\n{}", config.obstacles.join("\n"));
    Ok(config.builder.check()?)
}

pub(crate) fn check_import(options: ImportOptions, output: &mut Output) -> anyhow::Result<()> {
    // People point at version-2 itself as often as at the directory that holds it.
    let holder = |path: PathBuf| if path.ends_with("version-2") { path.with_file_name("") } else { path };
    let (data_dir, bar) = (holder(options.check), progress_bar()?);
    let report = zabra::check_import(
        &data_dir,
        &options.log_dir.map_or_else(|| data_dir.clone(), holder),
        |done, total| {
            bar.set_length(total);
            bar.set_position(done);
        },
    );
    bar.finish_and_clear();
    let report = report?;
    let (contents, mut value) = describe(report.contents);
    let files: Vec<String> = report.files.iter().map(|file| file.display().to_string()).collect();
    let verdict = match (report.is_stale, report.has_changed) {
        (false, _) => "They can be imported.",
        (true, false) => "They have been imported before, and will not be again.",
        (true, true) => {
            "They have changed since they were imported, so zabra will not start until its own data is moved away."
        }
    };
    let mut text = format!("{}\nThese files hold {contents}. {verdict}", files.join("\n"));
    for LeftOut { path, reason, .. } in &report.left_out {
        text.push_str(&format!("\n{} is left out: {reason}.", escaped(path.as_bytes(), &[])));
    }
    let left_out = report.left_out.iter().map(|znode| json!({ "path": znode.path, "reason": znode.reason }));
    value["files"] = files.into();
    value["stale"] = report.is_stale.into();
    value["changed"] = report.has_changed.into();
    value["leftOut"] = left_out.collect();
    Ok(output.report(text, value)?)
}

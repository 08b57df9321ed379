//! `zabra ls` and `zabra tree`.

use serde_json::Value;
use zabra::{Client, Code};

use crate::output::Output;

/// Prints strings as they come: a line each, or as one JSON array.
struct Items<'a> {
    output: &'a mut Output,
    count: usize,
}

impl Items<'_> {
    fn push(&mut self, text: impl std::fmt::Display, value: &str) -> std::io::Result<()> {
        self.count += 1;
        match self.output.is_json {
            true => self.output.text(format_args!(
                "{}{}",
                if self.count == 1 { '[' } else { ',' },
                Value::from(value)
            )),
            false => self.output.line(text),
        }
    }

    fn finish(self) -> std::io::Result<()> {
        if self.output.is_json { self.output.line(if self.count == 0 { "[]" } else { "]" }) } else { Ok(()) }
    }
}

pub(super) async fn list(client: &Client, path: &str, output: &mut Output) -> anyhow::Result<()> {
    let mut items = Items { output, count: 0 };
    let mut listing = client.list(path, zabra::Detail::Name);
    while let Some(child) = listing.next().await? {
        items.push(&child.name, &child.name)?;
    }
    Ok(items.finish()?)
}

/// Draws a subtree, or with `--json` lists its paths, parents first.
pub(super) async fn tree(
    client: &Client,
    root: String,
    max_depth: usize,
    output: &mut Output,
) -> anyhow::Result<()> {
    let top = client.children(&root).await?;
    let mut items = Items { output, count: 0 };
    items.push(&root, &root)?;
    // For each open level: its path, and the names still to be shown.
    let mut levels = vec![(root, top.into_iter())];
    levels.truncate(max_depth);
    while let Some((parent, names)) = levels.last_mut() {
        let Some(name) = names.next() else {
            levels.pop();
            continue;
        };
        let path = format!("{}/{name}", parent.trim_end_matches('/'));
        let (children, remark) =
            match if levels.len() < max_depth { client.children(&path).await } else { Ok(Vec::new()) } {
                Ok(children) => (children, ""),
                Err(error) if error.code() == Some(Code::NoAuth) => (Vec::new(), " (not readable)"),
                Err(error) if error.code() == Some(Code::NoNode) => (Vec::new(), " (just deleted)"),
                Err(error) => return Err(error.into()),
            };
        let branch = |(depth, (_, rest)): (usize, &(String, std::vec::IntoIter<String>))| match (
            depth == levels.len(),
            rest.len(),
        ) {
            (true, 0) => "└── ",
            (true, _) => "├── ",
            (false, 0) => "    ",
            (false, _) => "│   ",
        };
        items.push(
            format_args!("{}{name}{remark}", (1..).zip(&levels).map(branch).collect::<String>()),
            &path,
        )?;
        levels.push((path, children.into_iter()));
    }
    Ok(items.finish()?)
}

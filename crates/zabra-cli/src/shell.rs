//! `zabra shell`: the znode commands in one session, with history and completion.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context as _, ensure};
use clap::{CommandFactory, Parser};
use rustyline::completion::{Completer, Pair};
use rustyline::error::ReadlineError;
use rustyline::history::FileHistory;
use rustyline::{CompletionType, Config, Context, Editor};
use tokio::runtime::Handle;
use zabra::Client;

use crate::output::{self, Output};
use crate::remote::Remote;
use crate::znodes;

/// How long Tab waits for the ensemble.
const COMPLETION_TIMEOUT: Duration = Duration::from_secs(2);

/// Tab completes commands and paths. Ctrl-C stops a command, and Ctrl-D leaves.
#[derive(Parser)]
#[command(multicall = true)]
enum Line {
    #[command(flatten)]
    Znodes(znodes::Command),
    /// Authenticate with the digest scheme. This is left out of the history
    Auth {
        #[arg(value_name = "USER:PASSWORD")]
        credential: String,
    },
    /// Leave the shell
    #[command(alias = "quit")]
    Exit,
}

struct Completion {
    client: Client,
    runtime: Handle,
}

impl rustyline::Helper for Completion {}
impl rustyline::highlight::Highlighter for Completion {}
impl rustyline::validate::Validator for Completion {}
impl rustyline::hint::Hinter for Completion {
    type Hint = String;
}

impl Completer for Completion {
    type Candidate = Pair;

    fn complete(
        &self,
        line: &str,
        position: usize,
        _: &Context<'_>,
    ) -> rustyline::Result<(usize, Vec<Pair>)> {
        let (start, word) = rustyline::completion::extract_word(line, position, Some('\\'), |c| c == ' ');
        let word = rustyline::completion::unescape(word, Some('\\'));
        let (prefix, stem, names) = match word.rsplit_once('/') {
            Some((parent, stem)) => {
                let children = self.client.children(if parent.is_empty() { "/" } else { parent });
                let listed =
                    self.runtime.block_on(async { tokio::time::timeout(COMPLETION_TIMEOUT, children).await });
                (format!("{parent}/"), stem, listed.ok().and_then(Result::ok).unwrap_or_default())
            }
            None if line[..start].trim().is_empty() => (
                String::new(),
                &*word,
                Line::command().get_subcommands().map(|c| format!("{} ", c.get_name())).collect(),
            ),
            None => return Ok((start, Vec::new())),
        };
        let pair = |name: String| {
            let quoted = |c: char| " \\'\"#".contains(c).then_some('\\').into_iter().chain([c]);
            let whole = if prefix.is_empty() {
                name.clone()
            } else {
                prefix.chars().chain(name.chars()).flat_map(quoted).collect()
            };
            Pair { display: output::escaped(name.as_bytes(), &[]), replacement: whole }
        };
        Ok((start, names.into_iter().filter(|name| name.starts_with(stem)).map(pair).collect()))
    }
}

/// Lines that come from a pipe are a script: they leave no history, and the first error ends it.
pub(crate) async fn run(remote: &Remote, output: &mut Output) -> anyhow::Result<()> {
    let client = remote.connect().await?;
    let outcome = converse(&client, output).await;
    client.close().await;
    outcome
}

async fn converse(client: &Client, output: &mut Output) -> anyhow::Result<()> {
    let is_interactive = std::io::stdin().is_terminal();
    let history: Option<PathBuf> =
        std::env::home_dir().filter(|_| is_interactive).map(|home| home.join(".zabra_history"));
    let mut editor = Editor::<Completion, FileHistory>::with_config(
        Config::builder().completion_type(CompletionType::List).build(),
    )?;
    editor.set_helper(Some(Completion { client: client.clone(), runtime: Handle::current() }));
    _ = history.as_ref().map(|history| editor.load_history(history));
    loop {
        let typed;
        (typed, editor) = tokio::task::spawn_blocking(move || {
            (editor.readline(if is_interactive { "zabra> " } else { "" }), editor)
        })
        .await?;
        let text = match typed {
            Ok(text) => text,
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => return Ok(()),
            Err(error) => return Err(error.into()),
        };
        if let Some(history) = history.as_ref().filter(|_| !text.trim_start().starts_with("auth")) {
            editor.add_history_entry(&text)?;
            _ = editor.append_history(history);
        }
        let outcome = tokio::select! {
            outcome = execute(text.trim_start_matches('\u{feff}').trim(), client, output) => outcome,
            _ = tokio::signal::ctrl_c(), if is_interactive => Ok(true),
        };
        output.flush()?;
        match outcome {
            Ok(true) => {}
            Ok(false) => return Ok(()),
            Err(error) if is_interactive => output::complain(&error),
            Err(error) => return Err(error),
        }
    }
}

/// Says whether to go on.
async fn execute(text: &str, client: &Client, output: &mut Output) -> anyhow::Result<bool> {
    let words = shlex::split(text).context("a quote is not closed")?;
    match (!words.is_empty()).then(|| Line::try_parse_from(words)) {
        Some(Ok(Line::Znodes(command))) => command.run(client, output).await?,
        Some(Ok(Line::Auth { credential })) => client.add_auth("digest", credential).await?,
        Some(Ok(Line::Exit)) => return Ok(false),
        Some(Err(help_or_error)) => {
            ensure!(
                !help_or_error.use_stderr(),
                "{}",
                help_or_error.to_string().trim_start_matches("error: ").trim_end()
            );
            help_or_error.print()?;
        }
        None => {}
    }
    Ok(true)
}

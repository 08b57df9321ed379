//! Standard output: text or JSON, and never a user's control characters on a terminal.

use std::fmt::Display;
use std::io::{self, BufWriter, IsTerminal, Stdout, Write};

use base64::Engine;
use serde_json::{Value, json};
use zabra::Stat;

pub(crate) struct Output {
    pub(crate) is_json: bool,
    is_terminal: bool,
    stdout: BufWriter<Stdout>,
}

pub(crate) fn is_broken_pipe(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::BrokenPipe
}

/// Tells of an error on standard error.
pub(crate) fn complain(error: &anyhow::Error) {
    _ = writeln!(io::stderr(), "zabra: {}", escaped(format!("{error:#}").as_bytes(), &['\n']));
}

/// Whether a character could move the cursor, or reorder the text around it.
fn is_unruly(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// `bytes` as harmless text: unruly characters, other than those in `allowed`, and bad UTF-8 are spelled out.
pub(crate) fn escaped(bytes: &[u8], allowed: &[char]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            match is_unruly(character) && !allowed.contains(&character) {
                true => text.extend(character.escape_default()),
                false => text.push(character),
            }
        }
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    text
}

/// Adds data to a JSON object: as `data` if it is UTF-8, and otherwise as `dataBase64`.
pub(crate) fn with_data(mut object: Value, data: &[u8]) -> Value {
    match str::from_utf8(data) {
        Ok(text) => object["data"] = text.into(),
        Err(_) => object["dataBase64"] = base64::engine::general_purpose::STANDARD.encode(data).into(),
    }
    object
}

pub(crate) fn stat_json(stat: &Stat) -> Value {
    json!({
        "czxid": stat.czxid, "mzxid": stat.mzxid, "pzxid": stat.pzxid, "ctime": stat.ctime, "mtime": stat.mtime,
        "version": stat.version, "cversion": stat.cversion, "aversion": stat.aversion,
        "ephemeralOwner": stat.ephemeral_owner, "dataLength": stat.data_length, "numChildren": stat.num_children,
    })
}

impl Output {
    pub(crate) fn new(is_json: bool) -> Self {
        Self { is_json, is_terminal: io::stdout().is_terminal(), stdout: BufWriter::new(io::stdout()) }
    }

    /// Text that has no line break of its own.
    pub(crate) fn text(&mut self, text: impl Display) -> io::Result<()> {
        match self.is_terminal {
            true => self.stdout.write_all(escaped(text.to_string().as_bytes(), &[]).as_bytes()),
            false => write!(self.stdout, "{text}"),
        }
    }

    pub(crate) fn line(&mut self, text: impl Display) -> io::Result<()> {
        self.text(text)?;
        self.stdout.write_all(b"\n")
    }

    /// Lines of text, or with `--json` one value.
    pub(crate) fn report(&mut self, text: impl Display, value: Value) -> io::Result<()> {
        if self.is_json {
            return self.line(value);
        }
        text.to_string().lines().try_for_each(|line| self.line(line.trim_end()))
    }

    /// The exact bytes to a pipe or file, and something readable to a terminal.
    pub(crate) fn data(&mut self, data: &[u8]) -> io::Result<()> {
        if !self.is_terminal {
            return self.stdout.write_all(data);
        }
        let text = escaped(data, &['\n', '\t']);
        writeln!(self.stdout, "{}", text.strip_suffix('\n').unwrap_or(&text))
    }

    pub(crate) fn flush(&mut self) -> io::Result<()> {
        self.stdout.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_and_bad_bytes_are_spelled_out() {
        assert_eq!(escaped(b"a\x1b[2J\r\n\xff\xc3\xa9", &['\n']), "a\\u{1b}[2J\\r\n\\xffé");
        assert_eq!(escaped("x\u{202e}\u{9b}".as_bytes(), &[]), "x\\u{202e}\\u{9b}");
    }
}

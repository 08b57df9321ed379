//! Plain text in a configuration: its files, and its addresses.

use anyhow::Context;
use std::path::Path;

/// A text file's contents: UTF-8 or whatever its byte-order mark says, or else ISO 8859-1, as Java writes it.
pub(super) fn read_text(path: &Path) -> anyhow::Result<String> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    Ok(if is_malformed { encoding_rs::WINDOWS_1252.decode(&bytes).0 } else { text }.into_owned())
}

/// Joins them, with an IPv6 host in brackets.
pub(super) fn host_and_port(host: &str, port: u16) -> String {
    if host.contains(':') && !host.starts_with('[') {
        format!("[{host}]:{port}")
    } else {
        format!("{host}:{port}")
    }
}

//! A Java properties file whose keys are taken one by one, so that those left over are known.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::Path;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, anyhow};

use super::Verdict;

#[derive(Default)]
pub(super) struct Properties {
    /// The keys not taken yet, with their trimmed values.
    remaining: BTreeMap<String, String>,
    taken: Vec<String>,
}

/// A text file's contents: UTF-8 or whatever its byte-order mark says, or else ISO 8859-1, as Java writes it.
pub(super) fn read_text(path: &Path) -> anyhow::Result<String> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    Ok(if is_malformed { encoding_rs::WINDOWS_1252.decode(&bytes).0 } else { text }.into_owned())
}

impl Properties {
    pub(super) fn read(path: &Path) -> anyhow::Result<Self> {
        let (text, mut properties) = (read_text(path)?, Self::default());
        java_properties::PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8)
            .read_into(|key, value| properties.set(&key, &value))
            .with_context(|| format!("cannot parse {}", path.display()))?;
        Ok(properties)
    }

    /// ZooKeeper knows many keys as `zookeeper.<key>` too, and people write both.
    pub(super) fn set(&mut self, key: &str, value: &str) {
        let key = key.trim();
        self.remaining
            .insert(key.strip_prefix("zookeeper.").unwrap_or(key).to_owned(), value.trim().to_owned());
    }

    pub(super) fn overridden_by(mut self, other: Self) -> Self {
        self.remaining.extend(other.remaining);
        self
    }

    pub(super) fn keys_starting_with(&self, prefix: &str) -> Vec<String> {
        self.remaining.keys().filter(|key| key.starts_with(prefix)).cloned().collect()
    }

    /// What became of each key. `judge` decides on those that were never taken.
    pub(super) fn verdicts(&self, judge: fn(&str, &str) -> Verdict) -> BTreeMap<String, Verdict> {
        let taken = self.taken.iter().map(|key| (key.clone(), Verdict::Honoured));
        taken.chain(self.remaining.iter().map(|(key, value)| (key.clone(), judge(key, value)))).collect()
    }

    /// Takes a value and converts it. An empty value is the same as none.
    fn take_with<T, E: Display>(
        &mut self,
        key: &str,
        convert: impl Fn(&str) -> Result<T, E>,
    ) -> anyhow::Result<Option<T>> {
        let value = self
            .remaining
            .remove(key)
            .inspect(|_| self.taken.push(key.to_owned()))
            .filter(|value| !value.is_empty());
        value.map(|value| convert(&value).map_err(|error| anyhow!("{key} is {value:?}: {error}"))).transpose()
    }

    pub(super) fn take<T: FromStr<Err: Display>>(&mut self, key: &str) -> anyhow::Result<Option<T>> {
        self.take_with(key, str::parse)
    }

    pub(super) fn flag(&mut self, key: &str) -> anyhow::Result<Option<bool>> {
        self.take_with(key, |value| match value.to_ascii_lowercase().as_str() {
            "true" | "yes" => Ok(true),
            "false" | "no" => Ok(false),
            _ => Err("expected true or false"),
        })
    }

    /// A count, in decimal or, as `jute.maxbuffer` often is, in hexadecimal.
    pub(super) fn size(&mut self, key: &str) -> anyhow::Result<Option<usize>> {
        self.take_with(key, |value| {
            value.strip_prefix("0x").map_or_else(|| value.parse(), |hex| usize::from_str_radix(hex, 16))
        })
    }

    /// Milliseconds, where -1 asks for the default.
    pub(super) fn millis(&mut self, key: &str) -> anyhow::Result<Option<Duration>> {
        let millis =
            self.take_with(key, |value| (value != "-1").then(|| value.parse::<u32>()).transpose())?;
        Ok(millis.flatten().map(|millis| Duration::from_millis(millis.into())))
    }

    /// Values separated by commas.
    pub(super) fn list(&mut self, key: &str) -> anyhow::Result<Vec<String>> {
        let list: String = self.take(key)?.unwrap_or_default();
        Ok(list.split(',').map(str::trim).filter(|item| !item.is_empty()).map(str::to_owned).collect())
    }
}

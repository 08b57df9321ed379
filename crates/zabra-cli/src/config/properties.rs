//! A Java properties file whose keys are taken one by one, so that those left over are known.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::Path;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, anyhow};

use super::Verdict;
use super::jvm_flags::SystemProperties;
use super::text::read_text;

/// The keys of a file as they are spelled there, with their trimmed values.
pub(super) type Lines = BTreeMap<String, String>;

#[derive(Default)]
pub(super) struct Properties {
    /// The keys not taken yet, with their trimmed values.
    remaining: BTreeMap<String, String>,
    /// What has become of the others.
    verdicts: BTreeMap<String, Verdict>,
    /// Every system property that ZooKeeper's JVM would have been given, whether or not ZooKeeper reads it.
    pub(super) system: SystemProperties,
}

/// Reads a Java properties file.
pub(super) fn read_lines(path: &Path) -> anyhow::Result<Lines> {
    let text = read_text(path)?;
    let mut lines = Lines::new();
    java_properties::PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8)
        .read_into(|key, value| drop(lines.insert(key.trim().to_owned(), value.trim().to_owned())))
        .with_context(|| format!("cannot parse {}", path.display()))?;
    Ok(lines)
}

impl Properties {
    pub(super) fn get(&self, key: &str) -> Option<&str> {
        self.remaining.get(key).map(String::as_str)
    }

    pub(super) fn set(&mut self, key: &str, value: &str) {
        self.remaining.insert(key.to_owned(), value.to_owned());
    }

    pub(super) fn remove(&mut self, key: &str) {
        self.remaining.remove(key);
    }

    /// Records that the setting spelled `name` has no effect.
    pub(super) fn declare_dead(&mut self, name: &str, reason: &'static str) {
        self.verdicts.insert(name.to_owned(), Verdict::Dead(reason));
    }

    pub(super) fn keys_starting_with(&self, prefix: &str) -> Vec<String> {
        self.remaining.keys().filter(|key| key.starts_with(prefix)).cloned().collect()
    }

    /// What became of each key. `judge` decides on those that were never taken.
    pub(super) fn verdicts(&self, judge: fn(&str, &str) -> Verdict) -> BTreeMap<String, Verdict> {
        let left_over = self.remaining.iter().map(|(key, value)| (key.clone(), judge(key, value)));
        self.verdicts.clone().into_iter().chain(left_over).collect()
    }

    /// Takes a value and converts it. An empty value is the same as none.
    fn take_with<T, E: Display>(
        &mut self,
        key: &str,
        convert: impl Fn(&str) -> Result<T, E>,
    ) -> anyhow::Result<Option<T>> {
        let Some(value) = self.remaining.remove(key) else { return Ok(None) };
        self.verdicts.insert(key.to_owned(), Verdict::Honoured);
        let value = Some(value).filter(|value| !value.is_empty());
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

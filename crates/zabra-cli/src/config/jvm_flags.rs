//! Settings given to ZooKeeper as `-D` flags of its JVM, where its security settings often are.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};

use super::scripts::{self, Variables};

/// The variables whose flags reach the JVM under Apache's `zkServer.sh`. The later wins. The JVM itself reads those
/// that end in `_OPTIONS`.
const VARIABLES: [&str; 5] =
    ["JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS", "SERVER_JVMFLAGS", "JVMFLAGS", "_JAVA_OPTIONS"];

/// The scripts beside `zoo.cfg` that `zkServer.sh` evaluates.
const SCRIPTS: [&str; 2] = ["zookeeper-env.sh", "java.env"];

/// The variables that only Debian's and Kafka's launchers read.
const OTHER_LAUNCHERS_VARIABLES: [&str; 3] = ["JAVA_OPTS", "KAFKA_OPTS", "EXTRA_ARGS"];

/// The script beside `zoo.cfg` that Debian's launchers evaluate instead.
const DEBIAN_SCRIPT: &str = "environment";

/// Java system properties, under their full names.
pub(super) type SystemProperties = BTreeMap<String, String>;

/// The flags, by whether they reached ZooKeeper.
#[derive(Default)]
pub(super) struct Flags {
    /// These did.
    pub(super) certain: SystemProperties,
    /// These were meant to, but a CRLF or a byte-order mark spoilt them.
    pub(super) spoilt: SystemProperties,
    /// These did under some of ZooKeeper's launchers and not under others.
    pub(super) uncertain: SystemProperties,
}

/// The flags in the environment, and in the scripts that go with `config_file`.
pub(super) fn read(config_file: &Path) -> anyhow::Result<Flags> {
    let names = [OTHER_LAUNCHERS_VARIABLES.as_slice(), &VARIABLES].concat();
    let beside = config_file.with_file_name("");
    let directory = std::env::var_os("ZOOCFGDIR").map_or_else(|| beside.clone(), PathBuf::from);
    let mut flags = Flags::default();
    let is_debians = is_debians_script(&directory.join(DEBIAN_SCRIPT), &names)?;
    let mut uncertain: Vec<(&Path, &[&str])> = Vec::new();
    if beside.join(".").canonicalize().ok() != directory.join(".").canonicalize().ok() {
        uncertain.push((&beside, &SCRIPTS));
    }
    if is_debians {
        uncertain.extend([(directory.as_path(), SCRIPTS.as_slice()), (&directory, &[DEBIAN_SCRIPT])]);
    }
    for (directory, scripts) in uncertain {
        let evaluated = scripts::evaluate(config_file, directory, scripts, &names)?;
        flags.uncertain.extend(properties_in_all(&evaluated.as_meant, &names)?);
    }

    let certain_scripts: &[&str] = if is_debians { &[] } else { &SCRIPTS };
    let evaluated = scripts::evaluate(config_file, &directory, certain_scripts, &names)?;
    flags.certain = properties_in_all(&evaluated.as_saved, &VARIABLES)?;
    flags.certain.retain(|_, value| !value.ends_with('\r'));
    flags.spoilt = properties_in_all(&evaluated.as_meant, &VARIABLES)?;
    flags.spoilt.retain(|key, _| !flags.certain.contains_key(key));
    flags.uncertain.extend(properties_in_all(&evaluated.as_meant, &OTHER_LAUNCHERS_VARIABLES)?);
    Ok(flags)
}

/// Other files have that name too, such as `/etc/environment` or one that only systemd may read.
fn is_debians_script(path: &Path, variables: &[&str]) -> anyhow::Result<bool> {
    let bytes = match std::fs::read(path) {
        Err(error) if !path.is_file() || error.kind() == ErrorKind::PermissionDenied => return Ok(false),
        bytes => bytes.with_context(|| format!("cannot read {}", path.display()))?,
    };
    let text = String::from_utf8_lossy(&bytes);
    Ok(variables.iter().any(|name| text.contains(name)))
}

/// The later variable wins.
fn properties_in_all(variables: &Variables, names: &[&str]) -> anyhow::Result<SystemProperties> {
    let mut properties = SystemProperties::new();
    for name in names {
        properties.extend(properties_in(variables, name)?);
    }
    Ok(properties)
}

fn properties_in(variables: &Variables, name: &str) -> anyhow::Result<SystemProperties> {
    let text = variables.get(name).map_or("", String::as_str);
    // The JVM understands quotes in its own variables. A launcher only splits the others into words.
    let words = if name.ends_with("_OPTIONS") {
        shlex::split(text).with_context(|| format!("a quote in {name} is not closed"))?
    } else {
        text.split([' ', '\t', '\n']).map(str::to_owned).collect()
    };
    if let Some(word) =
        words.iter().find(|word| word.starts_with('@') || word.starts_with("-XX:VMOptionsFile="))
    {
        bail!("{name} has {word:?}, a file of flags that zabra does not read; put its settings in zoo.cfg");
    }
    let properties = words.iter().filter_map(|word| word.strip_prefix("-D"));
    let pairs = properties.map(|property| property.split_once('=').unwrap_or((property, "")));
    Ok(pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect())
}
